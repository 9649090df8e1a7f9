package keys_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const keyringName, pemName = "keyring.json", "public_key.pem"

func registryIn(dir string) *keys.Registry { return keys.NewRegistry(file.NewKeyrings(dir, nil)) }

func newKey() *registry.Key {
	public, _, _ := ed25519.GenerateKey(nil)
	return testkit.Must(registry.NewKey(testkit.Must(interceptor.NewPublicKey(public)).SPKI, "", nil))
}

func pinNew(t testing.TB, r *keys.Registry, identity string) *registry.Key {
	k := newKey()
	err := r.Update(t.Context(), identity, func(ring *registry.Keyring) error {
		if old := ring.Active(); old != nil {
			old.Status, old.ValidUntil = registry.Retired, k.ValidFrom
		}
		ring.Keys = append(ring.Keys, k)
		return nil
	}, nil)
	if err != nil {
		t.Error(err)
	}
	return k
}

func TestRotationsAreSeenAtOnceAndNoneIsLost(t *testing.T) {
	dir := t.TempDir()
	reader := registryIn(dir)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 5 {
				k := pinNew(t, registryIn(dir), "a")
				if ring, err := reader.Keyring(t.Context(), "a"); err != nil || ring.Find(k.ID) == nil {
					t.Errorf("a new key is not seen: %v", err)
				}
			}
		})
	}
	wg.Wait()
	if ring := testkit.Must(reader.Keyring(t.Context(), "a")); len(ring.Keys) != 20 || ring.Active() != ring.Keys[19] {
		t.Errorf("%d keys", len(ring.Keys))
	}
}

func TestABarePEMFileIsKeptThroughRotation(t *testing.T) {
	r, old := registryIn(t.TempDir()), newKey()
	testkit.WriteFile(t, filepath.Join(r.Dir(), "a", pemName), "\ufeff"+strings.ReplaceAll(string(old.PEM()), "\n", "\r\n"))
	if k := testkit.Must(r.Keyring(t.Context(), "a")).Active(); k.ID != old.ID || !k.Allows(interceptor.Receipt) {
		t.Fatalf("%+v", k)
	}
	next := pinNew(t, r, "a")
	if ring := testkit.Must(r.Keyring(t.Context(), "a")); ring.Find(old.ID).Status != registry.Retired || ring.Active().ID != next.ID {
		t.Errorf("%+v", ring)
	}
}

func TestARevocationCopiedInHoldsUnderEveryName(t *testing.T) {
	r := registryIn(t.TempDir())
	k := pinNew(t, r, "a")
	text := string(testkit.Must(os.ReadFile(filepath.Join(r.Dir(), "a", keyringName))))
	testkit.WriteFile(t, filepath.Join(r.Dir(), "b", keyringName), strings.Replace(text, "active", "Revoked", 1))
	if !testkit.Must(registryIn(r.Dir()).Revoked(t.Context(), k.ID)) {
		t.Error("it is not revoked")
	}
	testkit.WriteFile(t, filepath.Join(r.Dir(), "b", keyringName), text[:40])
	if _, err := registryIn(r.Dir()).Revoked(t.Context(), k.ID); err == nil {
		t.Error("a damaged keyring can hide a revocation")
	}
}

func TestDamagedKeyrings(t *testing.T) {
	r := registryIn(t.TempDir())
	first, path := pinNew(t, r, "a"), filepath.Join(r.Dir(), "a", keyringName)
	pinNew(t, r, "a")
	text := string(testkit.Must(os.ReadFile(path)))
	for want, change := range map[string][2]string{
		"newer sealhost":     {`"version": 1`, `"version": 2`},
		`"usages"`:           {`"usage"`, `"usages"`},
		"second active":      {"retired", "active"},
		"not the SHA-256":    {first.ID, strings.Repeat("0", 64)},
		"is for ED25519":     {"ED25519", "ML-DSA-65"},
		"is not the active":  {`"active"`, `"revoked"`},
		"not active, retire": {"retired", "paused"},
	} {
		testkit.WriteFile(t, path, strings.Replace(text, change[0], change[1], 1))
		if _, err := registryIn(r.Dir()).Keyring(t.Context(), "a"); interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnUnknownUsageIsKeptAndAllowsNothing(t *testing.T) {
	r := registryIn(t.TempDir())
	pinNew(t, r, "a")
	path := filepath.Join(r.Dir(), "a", keyringName)
	testkit.WriteFile(t, path, strings.Replace(string(testkit.Must(os.ReadFile(path))), `"blob"`, `"all"`, 1))
	r = registryIn(r.Dir())
	key := testkit.Must(r.Keyring(t.Context(), "a")).Active()
	if key.Allows(interceptor.Blob) {
		t.Error("the unknown usage allows a blob")
	}
	if !key.Allows(interceptor.Receipt) {
		t.Error("a known usage is lost")
	}
	pinNew(t, r, "a")
	if !strings.Contains(string(testkit.Must(os.ReadFile(path))), `"all"`) {
		t.Error("a rotation dropped the unknown usage")
	}
	if _, err := registry.NewKey(key.SPKI, "", []interceptor.Purpose{"all"}); !strings.Contains(fmt.Sprint(err), "unknown usage") {
		t.Errorf("a new key with that usage: got %v", err)
	}
}

func TestNoNameOrLinkLeavesTheRegistry(t *testing.T) {
	outside, r := registryIn(t.TempDir()), registryIn(t.TempDir())
	pinNew(t, outside, "a")
	testkit.OK(t, os.Symlink(filepath.Join(outside.Dir(), "a"), filepath.Join(r.Dir(), "link")))
	for _, name := range []string{"link", "", ".", "..", "../x", "a/b", `a\b`, ".hidden", "-x", "a\x00", "é", strings.Repeat("a", 129)} {
		if _, err := r.Keyring(t.Context(), name); interceptor.KindOf(err) != interceptor.Invalid {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if err := outside.Update(t.Context(), "A", nil, nil); !strings.Contains(fmt.Sprint(err), "letter case") {
		t.Errorf("got %v", err)
	}
}

// countingKeyrings counts the keyrings that are read.
type countingKeyrings struct {
	store.Keyrings
	reads int
}

func (c *countingKeyrings) Read(ctx context.Context, identity string) (*store.Keyring, error) {
	c.reads++
	return c.Keyrings.Read(ctx, identity)
}

func TestANewProcessReadsNoOtherKeyringUnlessOneHasChanged(t *testing.T) {
	t.Parallel()
	const identities = 20
	r := hosttest.Start(t)
	key := r.Generate(t, "k")
	for i := range identities - 1 {
		pinNew(t, registryIn(r.Site.Path("keys")), fmt.Sprint("other-", i))
	}
	text := string(testkit.Must(os.ReadFile(filepath.Join(r.Site.Path("keys"), "k", keyringName))))
	alias := filepath.Join(r.Site.Path("keys"), "alias", keyringName)
	writeAlias := func(status string) {
		testkit.WriteFile(t, alias, strings.Replace(text, `"active"`, status, 1))
		testkit.OK(t, os.Chtimes(alias, time.Time{}, time.Unix(1, 0)))
	}
	process := func() (reads int, err error) {
		stored := &countingKeyrings{Keyrings: file.NewKeyrings(r.Site.Path("keys"), nil)}
		k := keys.New(stored, r.Chain, r.Router, keys.Policy{}, hclog.NewNullLogger())
		k.Cache = r.Log.Live()
		if _, err = k.Remember(t.Context()); err == nil {
			_, err = k.ForSigning(t.Context(), "k", interceptor.Blob)
		}
		return stored.reads, err
	}
	writeAlias(`"active" `)
	hosttest.Equal(t, "the first reads all", testkit.Must(process()) > identities, true)
	hosttest.Equal(t, "the next reads only its key's", testkit.Must(process()) <= 4, true)

	writeAlias(`"revoked"`) // of the same size and date
	_, err := process()
	hosttest.WantError(t, err, interceptor.Denied, "is revoked")
	hosttest.Equal(t, "a verifier agrees", testkit.Must(registryIn(r.Site.Path("keys")).Revoked(t.Context(), key.ID)), true)
	writeAlias(`"damaged"`)
	_, err = process()
	hosttest.WantError(t, err, interceptor.Invalid, "cannot tell which keys are revoked")
}
