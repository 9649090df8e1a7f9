package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// mend does what the errors tell a person to do. Everything must work after it.
func (m *model) mend() {
	if err := m.stopped(); err != nil {
		if m.restored == nil {
			m.t.Fatalf("it has stopped without a cause: %v", err)
		}
		if m.rand.IntN(2) == 0 {
			m.t.Log("put back", m.restored.name)
			m.replace(m.restored.before, m.restored.name, false)
		} else {
			m.acceptLoss()
		}
		testkit.OK(m.t, m.stopped())
	}
	// A checkpoint of an archived chain does not belong among the live one's.
	if m.restored != nil && m.chainResumed && strings.HasPrefix(m.restored.name, "audit/checkpoint") {
		m.replace(m.restored.before, m.restored.name, false)
	}
	m.restored = nil
	m.repairKeys()
	m.mendKey("a", func() error { return m.sign("a", interceptor.Blob) })
	m.mendKey("issuer", m.seal)
	m.mendKey("notary", m.checkpoint)
	for _, fault := range testkit.Must(m.host.Auditor().Verify(m.t.Context(), auditor.Options{})).Faults {
		// A notary's key is unknown for good if both the chain and the registry lost it.
		if !m.chainResumed || !strings.Contains(fault, `not by a key of "notary"`) {
			m.t.Fatalf("the audit fails: %s", fault)
		}
	}
}

func (m *model) repairKeys() {
	for _, identity := range modelIdentities {
		_, err := m.host.Keys.Registry().Keyring(m.t.Context(), identity)
		if strings.Contains(interceptor.HintOf(err), "delete the PEM file") {
			testkit.OK(m.t, os.Remove(m.path("keys/"+identity+"/public_key.pem")))
		}
	}
	_, err := m.host.Keys.Repair(m.t.Context())
	testkit.OK(m.t, m.did("repair the keys", err))
}

// stopped returns the loss that stops the chain or the ledger, if any.
func (m *model) stopped() error {
	health := m.host.Watch(m.t.Context())
	for _, err := range []error{health["chain"], health["ledger"]} {
		if store.IsLoss(err) {
			return err
		}
		testkit.OK(m.t, err)
	}
	return nil
}

// mendKey follows the hints for a key that is revoked, or differs from its pin.
func (m *model) mendKey(identity string, use func() error) {
	err := use()
	if err == nil {
		return
	}
	if strings.HasSuffix(interceptor.HintOf(err), "key rotate "+identity) {
		_, err = m.host.Keys.Pin(m.t.Context(), identity, keys.Options{Rotate: true})
		err = m.did("rotate "+identity, err)
	}
	if strings.HasSuffix(interceptor.HintOf(err), "key rotate "+identity+" --generate") {
		err = m.generate(identity, true)
	}
	testkit.OK(m.t, err)
	testkit.OK(m.t, use())
}

// acceptLoss forgets what is lost, once the chain says so.
func (m *model) acceptLoss() {
	remaining := hosttest.Recorded(m.t, m.path("audit"))
	for _, rescued := range testkit.Must(filepath.Glob(m.path(hosttest.ChainFile + ".rescued-*"))) {
		for _, e := range hosttest.EntriesIn(m.t, rescued) {
			remaining[e.SignatureSHA256] = true
		}
	}
	receiptsLost := m.lostReceipts()
	reason := fmt.Sprint("incident ", m.rand.Uint32())
	_, err := m.host.Recovery(m.t.Context()).AcceptLoss(m.t.Context(), reason)
	testkit.OK(m.t, m.did("accept the loss", err))

	admitted := map[string]bool{} // by log
	for _, e := range hosttest.EntriesIn(m.t, m.path(hosttest.ChainFile)) {
		if e.Event == audit.EventResume && e.Reason == reason && e.Lost != nil {
			admitted[e.Log] = true
		}
	}
	m.chainResumed = m.chainResumed || admitted["chain"]
	for _, signature := range m.lostSignatures() {
		if remaining[signature] {
			m.t.Fatalf("accepting the loss has lost %v, which was still there", m.signatures[signature])
		}
		if !admitted["chain"] {
			m.t.Fatalf("no entry admits that the chain has lost %v", m.signatures[signature])
		}
		delete(m.signatures, signature)
	}
	for _, at := range m.lostReceipts() {
		if !slices.Contains(receiptsLost, at) {
			m.t.Fatalf("accepting the loss has lost the receipt %v, which was still there", at)
		}
		if !admitted["ledger"] {
			m.t.Fatalf("no entry admits that the ledger has lost %v", at)
		}
		delete(m.receipts, at)
	}
}
