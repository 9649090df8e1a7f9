package keys_test

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// whileBusy runs test with the clock stopped, just after one batch has confirmed
// as many signatures of the identity k.
func whileBusy(t *testing.T, signatures int, test func(t *testing.T, r *hosttest.Process, key *registry.Key)) {
	synctest.Test(t, func(t *testing.T) {
		r := hosttest.Start(t)
		key := r.Generate(t, "k")
		signs(t, r, "k", key) // a key without a purpose is always looked up
		turn := chain.Turn{State: r.Chain.Recent(), Tail: &store.Tail{Batch: -1}}
		for range signatures {
			testkit.OK(t, r.Keys.Confirm(t.Context(), turn, "k", key, interceptor.Blob, &plugin.Route{}))
		}
		test(t, r, key)
	})
}

func TestOnlyABusyKeyIsTakenFromMemory(t *testing.T) {
	t.Parallel()
	for signatures, want := range map[int]bool{1: false, 2: true} {
		whileBusy(t, signatures, func(t *testing.T, r *hosttest.Process, _ *registry.Key) {
			testkit.OK(t, os.RemoveAll(filepath.Join(r.Site.Path("keys"), "k")))
			_, err := r.Keys.ForSigning(t.Context(), "k", interceptor.Blob)
			hosttest.Equal(t, "it is found at once", err == nil, want)
			time.Sleep(20 * time.Millisecond)
			_, err = r.Keys.ForSigning(t.Context(), "k", interceptor.Blob)
			hosttest.WantError(t, err, interceptor.NotFound, "no pinned key")
		})
	}
}

func TestAKeyFromMemoryMeetsEveryChange(t *testing.T) {
	t.Parallel()
	whileBusy(t, 2, func(t *testing.T, r *hosttest.Process, _ *registry.Key) {
		revoke(t, r.Another(t), "k")
		refuses(t, r, "k", "is revoked")
	})
	whileBusy(t, 2, func(t *testing.T, r *hosttest.Process, _ *registry.Key) {
		signs(t, r, "k", r.Another(t).Rotate(t, "k"))
	})
	whileBusy(t, 2, func(t *testing.T, r *hosttest.Process, _ *registry.Key) {
		// An edit of the registry leaves no entry.
		testkit.OK(t, registryIn(r.Site.Path("keys")).Update(t.Context(), "k", func(ring *registry.Keyring) error {
			ring.Active().Usage = []interceptor.Purpose{interceptor.Certificate}
			return nil
		}, nil))
		refuses(t, r, "k", "lacks blob")
	})
}
