// Package parttest wires the host's parts together for their tests: a file store
// in a temporary folder, and an interceptor in the test's own process.
package parttest

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Options describe a rig. The zero value has a new workspace and a new back end.
type Options struct {
	Root    string
	Backend *Backend
	// Router replaces the default, which asks Backend about every identity under
	// the name "hsm".
	Router *plugin.Router
	Policy keys.Policy
	Chain  chain.Options
	// Timeout bounds each append.
	Timeout time.Duration
}

// A Rig is the parts of one process.
type Rig struct {
	Root    string
	Folders file.Folders
	Backend *Backend
	// Writes and Syncs run before each write and each fsync of the chain's file.
	Writes, Syncs Hook

	Log      *file.Log
	Keyrings *file.Keyrings
	Chain    *chain.Chain
	Router   *plugin.Router
	Keys     *keys.Keys
	Signer   *signer.Signer
	Verifier *verifier.Verifier

	closed sync.Once
}

// New returns a rig, which is closed when the test ends.
func New(t testing.TB, opts Options) *Rig {
	r := &Rig{Root: opts.Root, Backend: cmp.Or(opts.Backend, NewBackend()), Router: opts.Router}
	if r.Root == "" {
		r.Root = t.TempDir()
	}
	if r.Router == nil {
		r.Router = plugin.New([]*plugin.Route{r.Backend.Route("hsm", "*")}, nil)
	}
	r.Folders = file.Folders{Chain: filepath.Join(r.Root, "audit"), Ledger: filepath.Join(r.Root, "psi"), Keys: filepath.Join(r.Root, "keys")}
	r.Log = file.NewLog(file.Options{
		Dir: r.Folders.Chain, Kind: store.Chain, Timeout: opts.Timeout,
		Wrap: func(h file.Handle) file.Handle { return hookedFile{h, r} },
	})
	r.Keyrings = file.NewKeyrings(r.Folders.Keys, r.Log)
	r.Chain = chain.New(r.Log, opts.Chain)
	r.Keys = keys.New(r.Keyrings, r.Chain, r.Router, opts.Policy, hclog.NewNullLogger())
	r.Signer = &signer.Signer{Chain: r.Chain, Keys: r.Keys, Router: r.Router}
	r.Verifier = &verifier.Verifier{Keys: r.Keys, Router: r.Router}
	t.Cleanup(r.Close)
	return r
}

// Another returns a rig that shares r's folders and back end and none of its
// memory, as a second process would.
func (r *Rig) Another(t testing.TB) *Rig { return New(t, Options{Root: r.Root, Backend: r.Backend}) }

// Close ends the rig as a process ends in good order.
func (r *Rig) Close() {
	r.closed.Do(func() {
		r.Chain.Close()
		r.Log.Close()
	})
}

type hookedFile struct {
	file.Handle
	rig *Rig
}

func (f hookedFile) Write(p []byte) (int, error) {
	if err := f.rig.Writes.run(); err != nil {
		return 0, err
	}
	return f.Handle.Write(p)
}

func (f hookedFile) Sync() error {
	if err := f.rig.Syncs.run(); err != nil {
		return err
	}
	return f.Handle.Sync()
}

// Generate makes and pins the first key of an identity.
func (r *Rig) Generate(t testing.TB, identity string) *registry.Key {
	t.Helper()
	key, err := r.Keys.Generate(t.Context(), identity, keys.Options{})
	testkit.OK(t, err)
	return key
}

// Rotate makes and pins the next key of an identity.
func (r *Rig) Rotate(t testing.TB, identity string) *registry.Key {
	t.Helper()
	key, err := r.Keys.Generate(t.Context(), identity, keys.Options{Rotate: true})
	testkit.OK(t, err)
	return key
}

// Message is what [Rig.Sign] signs.
const Message = "a message"

// Sign signs [Message] as a blob.
func (r *Rig) Sign(t testing.TB, identity string) (*api.Signature, error) {
	return r.Signer.Sign(t.Context(), &api.SignRequest{Identity: identity, Payload: interceptor.Payload{Message: []byte(Message)}})
}

// Entries checks the live chain as it is in its file, and returns its entries.
func (r *Rig) Entries(t testing.TB) (entries []*audit.Entry) {
	t.Helper()
	data, err := os.ReadFile(r.Log.Live().Name())
	testkit.OK(t, err)
	report, err := chain.Verify(bytes.NewReader(data), nil, nil)
	testkit.OK(t, err)
	if report.Fault != "" {
		t.Fatalf("the chain does not verify: %s", report.Fault)
	}
	for line := range bytes.Lines(data) {
		if e, err := audit.ParseEntry(line); err == nil {
			entries = append(entries, e)
		}
	}
	return entries
}

// Last returns the chain's last entry.
func (r *Rig) Last(t testing.TB) *audit.Entry {
	t.Helper()
	entries := r.Entries(t)
	return entries[len(entries)-1]
}
