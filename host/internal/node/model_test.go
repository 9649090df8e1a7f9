package node_test

import (
	"cmp"
	"context"
	"encoding/hex"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var modelSeeds = flag.Int("seeds", 12, "how many seeds TestModel runs")

const modelSteps = 60

// TestModel gives a host an operator's bad days, in an order that a seed decides.
// After every step:
//
//   - each released signature and receipt is on record, or no process can make
//     another, or its loss was accepted in an entry;
//   - no seq and no receipt's number was given twice;
//   - no revoked key has signed, and no key for two purposes.
//
// And once a person has followed the hints, everything works again.
func TestModel(t *testing.T) {
	t.Parallel()
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			m := newModel(t, uint64(seed))
			for range modelSteps {
				m.step()
				m.check()
			}
			m.mend()
			m.check()
		})
	}
}

// A keyModel is what the world outside knows of the keys, by ID.
type keyModel struct {
	t        *testing.T
	revoked  map[string]bool
	purposes map[string]interceptor.Purpose
}

func newKeyModel(t *testing.T) *keyModel {
	return &keyModel{t, map[string]bool{}, map[string]interceptor.Purpose{}}
}

func (k *keyModel) signed(keyID string, purpose interceptor.Purpose) {
	if k.revoked[keyID] {
		k.t.Fatalf("the revoked key %.8s has signed", keyID)
	}
	if first := cmp.Or(k.purposes[keyID], purpose); first != purpose {
		k.t.Fatalf("the key %.8s has signed a %s and a %s", keyID, first, purpose)
	}
	k.purposes[keyID] = purpose
}

// pinAlias pins an identity's key under a new name, which it returns.
func pinAlias(ctx context.Context, h *node.Host, backend *hosttest.Backend, r *rand.Rand, identity string) (string, error) {
	key, err := backend.Key(identity)
	if err != nil {
		return identity, err
	}
	alias, opts := fmt.Sprint("alias-", r.IntN(1e9)), keys.Options{}
	if r.IntN(2) == 0 {
		opts.Usage = []interceptor.Purpose{anyPurpose(r)}
	}
	backend.Put(alias, key)
	_, err = h.Keys.Pin(ctx, alias, opts)
	return alias, err
}

func anyPurpose(r *rand.Rand) interceptor.Purpose {
	return interceptor.Purposes()[r.IntN(len(interceptor.Purposes()))]
}

// A place is a line of a chain, or a number of a ledger.
type place struct {
	origin string
	number int64
}

// A model is a workspace and its host, and what the world outside has been given.
type model struct {
	t       *testing.T
	rand    *rand.Rand
	backend *hosttest.Backend
	closing sync.WaitGroup // the hosts that were killed

	root string
	host *node.Host
	disk *faultyStore
	// backups are copies of .aes, and restored is nil unless a part of one has been
	// put in place since the last mending.
	backups  []string
	restored *restoredPart

	// names are the identities that are asked to sign for any purpose.
	names []string
	given map[place]bool
	// signatures, by their hashes, and receipts are those whose loss has not been accepted.
	signatures map[string]place
	receipts   map[place]*psi.Receipt
	keys       *keyModel
	// away has the signatures in the archives that were moved away.
	away map[string]bool
	// chainResumed is true once the chain has lost lines for good.
	chainResumed bool
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{
		t: t, rand: rand.New(rand.NewPCG(seed, 0)), backend: &hosttest.Backend{}, root: t.TempDir(),
		given: map[place]bool{}, signatures: map[string]place{}, receipts: map[place]*psi.Receipt{},
		keys: newKeyModel(t), away: map[string]bool{},
	}
	m.host, m.disk = m.start(m.root)
	t.Cleanup(func() {
		m.host.Close()
		m.closing.Wait()
	})
	for _, identity := range []string{"a", "c", "notary", "issuer"} { // "b" gets its key later
		testkit.Must(m.host.Keys.Generate(t.Context(), identity, keys.Options{}))
	}
	m.names = []string{"b", "c"}
	m.backUp()
	return m
}

func modelOptions(root string) node.Options {
	return node.Options{Root: root, Config: &config.Config{
		Registry: config.Registry{AllowPEM: new(false)}, Audit: config.Audit{Identity: "notary"}, PSI: config.PSI{Identity: "issuer"},
	}}
}

// start returns a new process's host.
func (m *model) start(root string) (*node.Host, *faultyStore) {
	disk := newFaultyStore(root)
	h := testkit.Must(node.NewOn(disk, modelOptions(root)))
	testkit.OK(m.t, h.Router.Register("hsm", m.backend, []string{"*"}))
	return h, disk
}

func (m *model) path(name string) string { return filepath.Join(m.root, ".aes", name) }

// did logs a step, which shows when the test fails.
func (m *model) did(what string, err error) error {
	m.t.Helper()
	if err == nil {
		m.t.Log(what)
	} else {
		m.t.Logf("%s: %s", what, strings.ReplaceAll(err.Error(), m.root, ""))
	}
	return err
}

func (m *model) give(at place) {
	if m.given[at] {
		m.t.Fatalf("number %d of %s was given twice", at.number, at.origin)
	}
	m.given[at] = true
}

// released notes a signature that has just left the host, and returns its entry.
func (m *model) released(signature string) *audit.Entry {
	signature = audit.HashSignature(testkit.Must(hex.DecodeString(signature)))
	entries := hosttest.EntriesIn(m.t, m.path(hosttest.ChainFile))
	for _, e := range slices.Backward(entries) {
		if e.SignatureSHA256 != signature || e.Outcome != audit.OK {
			continue
		}
		m.keys.signed(e.KeyID, e.Purpose)
		if lost := m.lostSignatures(); len(lost) > 0 {
			m.t.Fatalf("it signs on, though the chain has lost %v", m.signatures[lost[0]])
		}
		at := place{entries[0].Origin, e.Seq}
		m.give(at)
		m.signatures[signature] = at
		return e
	}
	m.t.Fatal("a signature was released without an entry")
	return nil
}

func (m *model) releasedSignature(sig *api.Signature) {
	if e := m.released(hex.EncodeToString(sig.Bytes)); e.Seq != sig.AuditSeq {
		m.t.Fatalf("the signature names entry %d, and is in entry %d", sig.AuditSeq, e.Seq)
	}
}

func (m *model) releasedReceipt(r *psi.Receipt) {
	m.released(r.Signature)
	at := place{r.LedgerID, r.SequenceNumber}
	m.give(at)
	m.receipts[at] = r
	if lost := m.lostReceipts(); len(lost) > 0 {
		m.t.Fatalf("it seals on, though the ledger has lost %v", lost[0])
	}
}

func (m *model) lostSignatures() []string {
	recorded := hosttest.Recorded(m.t, m.path("audit"))
	maps.Copy(recorded, m.away)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.signatures)), func(signature string) bool { return recorded[signature] })
}

func (m *model) lostReceipts() (lost []place) {
	for at, r := range m.receipts {
		proof, err := m.host.ReceiptProof(m.t.Context(), r.ID)
		if interceptor.KindOf(err) == interceptor.NotFound {
			lost = append(lost, at)
			continue
		}
		testkit.OK(m.t, err)
		testkit.OK(m.t, proof.Check(r))
	}
	return lost
}

// check holds the files to the rules. It asks a new process on a copy of them,
// since asking the host would tell it of the loss.
func (m *model) check() {
	m.checkRevocations()
	chainLost, ledgerLost := len(m.lostSignatures()) > 0, len(m.lostReceipts()) > 0
	if !chainLost && !ledgerLost {
		return
	}
	if m.restored == nil {
		m.t.Fatalf("lines are lost without a cause: of the chain %v, of the ledger %v", chainLost, ledgerLost)
	}
	other, _ := m.start(m.copyWorkspace())
	defer other.Close()
	health := other.Watch(m.t.Context())
	if chainLost && health["chain"] == nil {
		m.t.Fatal("a new process takes the chain, which has lost a signature")
	}
	if ledgerLost && health["ledger"] == nil {
		m.t.Fatal("a new process takes the ledger, which has lost a receipt")
	}
}

// checkRevocations covers the revocations whose callers got an error, too.
func (m *model) checkRevocations() {
	revoked := map[string]bool{}
	for _, volume := range store.Read(m.t.Context(), m.host.Finder().Log) {
		for _, e := range hosttest.EntriesIn(m.t, volume.Name()) {
			if e.Event == audit.EventKey && e.Action == "revoke" {
				revoked[e.KeyID] = true
			}
			if e.Event == audit.EventSign && e.Outcome == audit.OK && revoked[e.KeyID] {
				m.t.Fatalf("entry %d is a signature that follows its key's revocation", e.Seq)
			}
		}
	}
}
