package keys_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func signs(t *testing.T, r *hosttest.Process, identity string, key *registry.Key) {
	t.Helper()
	signature, err := r.SignAs(t, identity)
	testkit.OK(t, err)
	hosttest.Equal(t, "the key that signed", signature.KeyID, key.ID)
}

func refuses(t *testing.T, r *hosttest.Process, identity, want string) {
	t.Helper()
	_, err := r.SignAs(t, identity)
	hosttest.WantError(t, err, interceptor.Denied, want)
	hosttest.Equal(t, "the last entry's outcome", r.Last(t).Outcome, audit.Refused)
}

func revoke(t *testing.T, r *hosttest.Process, identity string) {
	t.Helper()
	_, err := r.Keys.Revoke(t.Context(), identity, "", "")
	testkit.OK(t, err)
}

// repair checks that one repair is needed, and that it is enough.
func repair(t *testing.T, r *hosttest.Process) {
	t.Helper()
	if len(testkit.Must(r.Keys.Repair(t.Context()))) == 0 {
		t.Error("nothing was repaired")
	}
	testkit.OK(t, r.Keys.Conflict(t.Context(), "k"))
	hosttest.Equal(t, "repairs the second time", len(testkit.Must(r.Keys.Repair(t.Context()))), 0)
}

func TestARestoredRegistryBringsNoRevokedKeyBack(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	key := r.Generate(t, "k")
	restore := r.Site.Backup("keys")
	revoke(t, r, "k")
	restore()
	for _, process := range []*hosttest.Process{r, r.Another(t)} {
		refuses(t, process, "k", "sealhost key repair")
		hosttest.WantError(t, process.Keys.Conflict(t.Context(), "k"), interceptor.Denied, "is revoked, by entry 2")
		hosttest.Equal(t, "the status", testkit.Must(process.Keys.Keyring(t.Context(), "k")).Keys[0].Status, registry.Revoked)
		hosttest.Equal(t, "broken identities", len(testkit.Must(process.Keys.Broken(t.Context(), process.Signer.FailsPin))), 1)
		_, err := process.Keys.Import(t.Context(), "alias", key.SPKI, keys.Options{})
		hosttest.WantError(t, err, interceptor.Denied, "is revoked")
	}
	repair(t, r)
	hosttest.Equal(t, "the stored status", testkit.Must(r.Keys.Registry().Keyring(t.Context(), "k")).Keys[0].Status, registry.Revoked)
	refuses(t, r, "k", "rotate k --generate")
}

func TestRepairBringsBackTheKeysThatFollowed(t *testing.T) {
	t.Parallel()
	for _, revokeFirst := range []bool{false, true} {
		r := hosttest.Start(t)
		r.Generate(t, "k")
		restore := r.Site.Backup("keys")
		if revokeFirst {
			revoke(t, r, "k")
		}
		r.Rotate(t, "k")
		last := r.Rotate(t, "k")
		restore()
		refuses(t, r, "k", "sealhost key repair")
		repair(t, r)
		hosttest.Equal(t, "keys", len(testkit.Must(r.Keys.Registry().Keyring(t.Context(), "k")).Keys), 3)
		signs(t, r, "k", last)
	}
}

func TestRepairRecordsARevocationThatOnlyTheRegistryHas(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	testkit.OK(t, r.Keys.Registry().Update(t.Context(), "k", func(ring *registry.Keyring) error {
		ring.Active().Status = registry.Revoked
		return nil
	}, nil))
	refuses(t, r, "k", "is revoked")
	repair(t, r)
	hosttest.Equal(t, "the last entry's action", r.Last(t).Action, "revoke")
}

func TestRepairRecordsTheRotationsThatOnlyTheRegistryHas(t *testing.T) {
	t.Parallel()
	for name, rotateFirst := range map[string]bool{"all": false, "all but the last": true} {
		t.Run(name, func(t *testing.T) {
			before := hosttest.Start(t)
			before.Generate(t, "k")
			restore := before.Site.Backup("keys")
			before.Rotate(t, "k")
			last := before.Rotate(t, "k")
			before.Close()
			testkit.OK(t, os.RemoveAll(before.Site.Path("audit")))
			testkit.OK(t, os.RemoveAll(before.Site.Path("audit")+".mark"))

			r := before.Another(t)
			if rotateFirst {
				last = r.Rotate(t, "k")
			}
			repair(t, r)
			current, _ := testkit.Must(r.Chain.State(t.Context())).Current("k")
			hosttest.Equal(t, "the chain's current key", current, last.ID)
			restore()
			refuses(t, r, "k", "is retired")
			repair(t, r)
			signs(t, r, "k", last)
		})
	}
}

func TestARevocationHoldsUnderEveryName(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	r.Backend.Put("alias", testkit.Must(r.Backend.Key("k")))
	signs(t, r, "alias", testkit.Must(r.Keys.Pin(t.Context(), "alias", keys.Options{})))
	revoke(t, r, "k")
	refuses(t, r, "alias", "is revoked")
	hosttest.Equal(t, "the alias's status", testkit.Must(r.Keys.Registry().Keyring(t.Context(), "alias")).Keys[0].Status, registry.Revoked)
}

// failAfterTheEntry takes the staged files away while the next entry is flushed.
func failAfterTheEntry(r *hosttest.Process) {
	r.Syncs.Set(func() error {
		r.Syncs.Fail(nil)
		for _, staged := range testkit.Must(filepath.Glob(filepath.Join(r.Site.Path("keys"), "*", ".sealhost-tmp-*"))) {
			os.Remove(staged)
		}
		return nil
	})
}

func TestARevocationWhoseRegistryWriteFails(t *testing.T) {
	t.Parallel()
	for name, finish := range map[string]func(*testing.T, *hosttest.Process){
		"repair":       repair,
		"revoke again": func(t *testing.T, r *hosttest.Process) { revoke(t, r, "k") },
	} {
		t.Run(name, func(t *testing.T) {
			r := hosttest.Start(t)
			r.Generate(t, "k")
			failAfterTheEntry(r)
			_, err := r.Keys.Revoke(t.Context(), "k", "", "")
			hosttest.WantError(t, err, interceptor.Unavailable, "finish with: sealhost key repair")
			refuses(t, r.Another(t), "k", "sealhost key repair")
			finish(t, r)
			testkit.OK(t, r.Keys.Conflict(t.Context(), "k"))
			refuses(t, r, "k", "is revoked")
		})
	}
}

func TestARotationWhoseRegistryWriteFails(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	failAfterTheEntry(r)
	_, err := r.Keys.Generate(t.Context(), "k", keys.Options{Rotate: true})
	hosttest.WantError(t, err, interceptor.Unavailable, "finish with: sealhost key repair")
	next := r.Last(t).KeyID
	refuses(t, r, "k", "sealhost key repair")
	repair(t, r)
	signs(t, r, "k", &registry.Key{ID: next})
}

func TestAFirstKeyWhoseRegistryWriteFails(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	testkit.OK(t, r.Chain.Ready(t.Context()))
	failAfterTheEntry(r)
	_, err := r.Keys.Generate(t.Context(), "k", keys.Options{})
	hosttest.WantError(t, err, interceptor.Unavailable, "finish with: sealhost key pin k")
	made := r.Last(t).KeyID
	testkit.Must(r.Keys.Pin(t.Context(), "k", keys.Options{}))
	signs(t, r, "k", &registry.Key{ID: made})
}

func TestARotationWhoseEntryFails(t *testing.T) {
	t.Parallel()
	for name, hook := range map[string]func(*hosttest.Process) *hosttest.Hook{
		"lost":    func(r *hosttest.Process) *hosttest.Hook { return &r.Writes },
		"written": func(r *hosttest.Process) *hosttest.Hook { return &r.Syncs },
	} {
		t.Run(name, func(t *testing.T) {
			r := hosttest.Start(t)
			old := r.Generate(t, "k")
			hook(r).Fail(syscall.ENOSPC)
			_, err := r.Keys.Generate(t.Context(), "k", keys.Options{Rotate: true})
			hosttest.WantError(t, err, interceptor.Unavailable, "finish with: sealhost key rotate k")
			hook(r).Fail(nil)
			hosttest.Equal(t, "the pinned key", testkit.Must(r.Keys.Registry().Keyring(t.Context(), "k")).Active().ID, old.ID)
			if _, err := r.SignAs(t, "k"); !strings.Contains(interceptor.HintOf(err), "sealhost key r") {
				t.Errorf("signing does not say how to finish: %v", err)
			}
			signs(t, r, "k", testkit.Must(r.Keys.Pin(t.Context(), "k", keys.Options{Rotate: true})))
		})
	}
}

func TestNoLockIsHeldWhileABackEndMakesAKey(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	old := r.Generate(t, "slow")
	r.Generate(t, "k")
	reached, release := r.Backend.Generates.Stall(t)
	wait := hosttest.Go(func() (*registry.Key, error) { return r.Keys.Generate(t.Context(), "slow", keys.Options{Rotate: true}) })
	<-reached
	other := r.Another(t)
	revoke(t, other, "k")
	other.Rotate(t, "k")
	signs(t, other, "slow", old)
	revoke(t, other, "slow")
	release()
	signs(t, r, "slow", testkit.Must(wait()))
}

func TestAnUnknownUsageStopsNothingElse(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	key, later := r.Generate(t, "k"), r.Generate(t, "later")
	path := filepath.Join(r.Site.Path("keys"), "later", "keyring.json")
	testkit.WriteFile(t, path, strings.Replace(string(testkit.Must(os.ReadFile(path))), `"receipt"`, `"teleport"`, 1))
	r = r.Another(t)
	testkit.OK(t, r.Keys.Ready(t.Context()))
	signs(t, r, "k", key)
	_, err := r.Keys.ForSigning(t.Context(), "later", interceptor.Receipt)
	hosttest.WantError(t, err, interceptor.Denied, "lacks receipt")
	signs(t, r, "later", later)
	signs(t, r, "later", r.Rotate(t, "later"))
}

func TestAnEmptyKeyringShowsInReadiness(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	r.Generate(t, "k")
	testkit.WriteFile(t, filepath.Join(r.Site.Path("keys"), "k", "keyring.json"), "")
	hosttest.WantError(t, r.Another(t).Keys.Ready(t.Context()), interceptor.Unavailable, "keyring.json")
}

// withPEMOnly returns a process in root whose configuration was left out.
func withPEMOnly(t *testing.T, root string) *hosttest.Process {
	pem := hosttest.NewBackend()
	pem.Put("k", hosttest.NewKey())
	return hosttest.StartOn(t, hosttest.Site{Dir: root, Backend: pem, Router: plugin.New(nil, pem.Fallback())})
}

func writeBarePEM(t *testing.T, r *hosttest.Process) {
	public := testkit.Must(r.Backend.PublicKey(t.Context(), &interceptor.KeyRequest{Identity: "k"}))
	testkit.WriteFile(t, filepath.Join(r.Site.Path("keys"), "k", "public_key.pem"), string(testkit.Must(registry.NewKey(public.SPKI, "", nil)).PEM()))
}

func TestAPinOnFirstUseIsAnEntry(t *testing.T) {
	t.Parallel()
	for _, bare := range []bool{false, true} {
		r := withPEMOnly(t, "")
		if bare {
			writeBarePEM(t, r)
		}
		// The first attempt at that entry is lost.
		testkit.OK(t, r.Chain.Ready(t.Context()))
		r.Writes.Fail(syscall.ENOSPC)
		_, err := r.SignAs(t, "k")
		hosttest.WantError(t, err, interceptor.Unavailable, "no space left")
		r.Writes.Fail(nil)

		signature := testkit.Must(r.SignAs(t, "k"))
		testkit.Must(r.SignAs(t, "k"))
		// The failure's own entry comes whenever the chain takes it.
		entries := slices.DeleteFunc(r.Verified(t), func(e *audit.Entry) bool { return e.Outcome == audit.Failed })
		hosttest.Equal(t, "entries", len(entries), 4)
		hosttest.Equal(t, "the first action", entries[1].Action, "pin")
		hosttest.Equal(t, "the pinned key", entries[1].KeyID, signature.KeyID)
	}
}

func TestAPEMKeyDoesNotTakeOverAKnownIdentity(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sameKey, lostRegistry, bare bool
		want                        string
	}{
		"another key":                {lostRegistry: true, want: "nobody has pinned"},
		"another key, with its file": {lostRegistry: true, bare: true, want: "nobody has pinned"},
		"a copy":                     {sameKey: true, want: "has signed in the interceptor hsm"},
		"a copy, with no registry":   {sameKey: true, lostRegistry: true, want: "has signed in the interceptor hsm"},
		"a copy, with its file":      {sameKey: true, lostRegistry: true, bare: true, want: "has signed in the interceptor hsm"},
	} {
		t.Run(name, func(t *testing.T) {
			hsm := hosttest.Start(t)
			signs(t, hsm, "k", hsm.Generate(t, "k"))
			r := withPEMOnly(t, hsm.Site.Dir)
			if c.sameKey {
				r.Backend.Put("k", testkit.Must(hsm.Backend.Key("k")))
			}
			if c.lostRegistry {
				testkit.OK(t, os.RemoveAll(r.Site.Path("keys")))
			}
			if c.bare {
				writeBarePEM(t, r)
			}
			refuses(t, r, "k", c.want)
			refuses(t, r, "k", "sealhost key pin k")
			key := testkit.Must(r.Keys.Pin(t.Context(), "k", keys.Options{}))
			hosttest.Equal(t, "the last action", r.Last(t).Action, "pin")
			signs(t, r, "k", key)
		})
	}
}

func TestAReservedIdentitySignsNothingElse(t *testing.T) {
	t.Parallel()
	r := hosttest.StartOn(t, hosttest.Site{Config: &config.Config{Audit: config.Audit{Identity: "k"}}})
	_, err := r.Keys.Generate(t.Context(), "k", keys.Options{Algorithm: interceptor.ECDSAP256})
	hosttest.WantError(t, err, interceptor.Invalid, "takes ED25519")
	r.Generate(t, "k")
	refuses(t, r, "k", "and nothing else")
}

func TestAPEMCopyIsRefusedThoughTheProcessHasNotSeenTheKeySign(t *testing.T) {
	t.Parallel()
	hsm := hosttest.Start(t)
	key := hsm.Generate(t, "k")
	r := withPEMOnly(t, hsm.Site.Dir)
	r.Backend.Put("k", testkit.Must(hsm.Backend.Key("k")))
	testkit.OK(t, r.Chain.Ready(t.Context()))
	signs(t, hsm, "k", key)
	refuses(t, r, "k", "has signed in the interceptor hsm")
}
