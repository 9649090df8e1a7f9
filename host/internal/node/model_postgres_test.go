package node_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// TestModelOfReplicas has machines sign and change keys in a database that goes back:
// to a dump, or to a standby that lags. No key that was revoked signs again, and none
// signs for two purposes, although losses are accepted on a machine that saw nothing.
func TestModelOfReplicas(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	for seed := range max(*modelSeeds/12, 3) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			m := newReplicas(t, uint64(seed))
			for step := range 2 * modelSteps {
				switch step {
				case modelSteps / 2:
					m.standby.Kill() // it lags from here on
				case modelSteps:
					m.goBack("fail over", m.failOver)
				}
				m.step()
			}
			m.acceptLoss()
			for i, r := range m.machines {
				identity := fmt.Sprint("last-", i)
				testkit.Must(r.Keys.Generate(t.Context(), identity, keys.Options{}))
				testkit.OK(t, m.sign(r, identity))
			}
			if len(m.keys.revoked) == 0 || len(m.keys.purposes) <= len(m.machines) {
				t.Errorf("only %d keys were revoked, and %d signed", len(m.keys.revoked), len(m.keys.purposes))
			}
		})
	}
}

type replicas struct {
	t       *testing.T
	rand    *rand.Rand
	backend *hosttest.Backend
	keys    *keyModel
	names   []string

	db      *pgtest.Database
	standby *pgtest.Server
	// addresses are those of both servers.
	addresses string
	dumps     []func()

	machines []*replica
	// still is held while the database goes back, to keep the machines from looking.
	still sync.RWMutex
}

// A replica watches the record as a server does.
type replica struct {
	*node.Host
	root string
	stop func()
}

func newReplicas(t *testing.T, seed uint64) *replicas {
	m := &replicas{t: t, rand: rand.New(rand.NewPCG(seed, 1)), backend: hosttest.NewBackend(), keys: newKeyModel(t)}
	m.db = pgtest.Start(t).NewDatabase()
	m.standby = m.db.Server.Standby()
	m.addresses = m.db.Server.Address() + "," + m.standby.Address()
	owner := m.open(t.TempDir(), pgtest.Owner)
	testkit.Must(owner.InitStore(t.Context(), pgtest.Signer))
	m.names = []string{"a", "b", "c"}
	for _, identity := range m.names {
		testkit.Must(owner.Keys.Generate(t.Context(), identity, keys.Options{}))
	}
	m.dumps = []func(){m.db.Dump()}
	m.machines = []*replica{m.start(t.TempDir()), m.start(t.TempDir())}
	return m
}

func (m *replicas) open(root, role string) *node.Host {
	url, source := strings.Replace(m.db.URL(role), m.db.Server.Address(), m.addresses, 1), filepath.Join(root, "url")
	testkit.WriteFile(m.t, source, url+"&target_session_attrs=read-write")
	h := testkit.Must(node.New(node.Options{Root: root, Config: &config.Config{
		Registry: config.Registry{AllowPEM: new(false)}, Store: config.Store{Postgres: "file:" + source},
	}}))
	m.t.Cleanup(func() { h.Close() })
	testkit.OK(m.t, h.Router.Register("hsm", m.backend, []string{"*"}))
	return h
}

func (m *replicas) start(root string) *replica {
	r := &replica{Host: m.open(root, pgtest.Signer), root: root}
	r.Watch(m.t.Context())
	ctx, cancel := context.WithCancel(m.t.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(40 * time.Millisecond) {
			m.still.RLock()
			r.Watch(m.t.Context())
			m.still.RUnlock()
		}
	})
	r.stop = func() { cancel(); watching.Wait(); r.Close() }
	m.t.Cleanup(r.stop)
	return r
}

func (m *replicas) step() {
	ctx, i := m.t.Context(), m.rand.IntN(len(m.machines))
	r, identity := m.machines[i], m.names[m.rand.IntN(len(m.names))]
	switch n := m.rand.IntN(100); {
	case n < 50:
		m.t.Logf("%d signs as %s: %v", i, identity, m.sign(r, identity))
	case n < 56:
		alias, err := pinAlias(ctx, r.Host, m.backend, m.rand, identity)
		m.t.Logf("%d pins %s as %s: %v", i, identity, alias, err)
		m.names = append(m.names, alias)
	case n < 64:
		_, err := r.Keys.Generate(ctx, identity, keys.Options{Rotate: true})
		m.t.Logf("%d rotates %s: %v", i, identity, err)
	case n < 70:
		key, err := r.RevokeKey(ctx, identity, "", "")
		m.t.Logf("%d revokes %s: %v", i, identity, err)
		if err == nil {
			m.keys.revoked[key.ID] = true
		}
	case n < 76:
		m.t.Log("restart", i)
		r.stop()
		m.machines[i] = m.start(r.root)
	case n < 78 && len(m.machines) < 4:
		m.t.Log("a new machine")
		m.machines = append(m.machines, m.start(m.t.TempDir()))
	case n < 81:
		m.t.Log("dump", len(m.dumps))
		m.dumps = append(m.dumps, m.db.Dump())
	case n < 85 && len(m.dumps) > 0:
		dump := m.rand.IntN(len(m.dumps))
		m.goBack(fmt.Sprint("restore dump ", dump), m.dumps[dump])
	case store.IsLoss(r.Watch(ctx)["chain"]):
		m.acceptLoss()
	}
}

func (m *replicas) sign(r *replica, identity string) error {
	purpose := anyPurpose(m.rand)
	sig, err := r.Sign(m.t.Context(), &api.SignRequest{
		Identity: identity, Purpose: purpose, Payload: interceptor.Payload{Message: fmt.Append(nil, m.rand.Uint64())},
	})
	if err == nil {
		m.keys.signed(sig.KeyID, purpose)
	}
	return err
}

// goBack ends with the look that each server takes within a second.
func (m *replicas) goBack(what string, lose func()) {
	m.t.Log(what)
	m.still.Lock()
	defer m.still.Unlock()
	lose()
	for _, r := range m.machines {
		r.Watch(m.t.Context())
	}
}

func (m *replicas) failOver() {
	m.db.Server.Kill()
	m.standby.Restart()
	m.standby.Promote()
	m.db, m.dumps = &pgtest.Database{Server: m.standby, Name: m.db.Name}, nil
}

func (m *replicas) acceptLoss() {
	owner := m.open(m.t.TempDir(), pgtest.Owner)
	defer owner.Close()
	_, err := owner.Recovery(m.t.Context()).AcceptLoss(m.t.Context(), "the database went back")
	m.t.Log("accept the loss:", err)
	for i, r := range m.machines {
		if err := r.Watch(m.t.Context())["chain"]; store.IsLoss(err) {
			m.t.Fatalf("machine %d is still stopped: %v", i, err)
		}
	}
}
