package storetest

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Set returns the change to a keyring with these parts. An empty pem is absent.
func Set(json, pem string) store.KeyringChange {
	return func(*store.Keyring) (*store.Keyring, error) {
		next := &store.Keyring{JSON: []byte(json)}
		if pem != "" {
			next.PEM = []byte(pem)
		}
		return next, nil
	}
}

// Recording returns a recorder whose entry has the text.
func Recording(ctx context.Context, text string) store.Recorder {
	return func(chain store.Appender, apply func() error) error {
		_, err := chain.Append(ctx, func(tail *store.Tail) ([]byte, error) {
			if err := apply(); err != nil {
				return nil, err
			}
			return Entry(text)(tail)
		})
		return err
	}
}

func testKeyrings(t *testing.T, place Place) {
	ctx, s, other := t.Context(), place.Open(), place.Open()
	rings := s.Keyrings()
	Equal(t, "it has a name", rings.Name() != "", true)
	Equal(t, "identities", len(testkit.Must(rings.Identities(ctx))), 0)
	Equal(t, "an unknown identity is absent", testkit.Must(rings.Read(ctx, "k")).JSON == nil, true)

	for _, identity := range []string{"k", "a-b", "B", "a"} {
		testkit.OK(t, other.Keyrings().Update(ctx, identity, Set("of "+identity, "pem"), nil))
		Equal(t, "a new identity shows at once", string(testkit.Must(rings.Read(ctx, identity)).JSON), "of "+identity)
	}
	Equal(t, "identities", strings.Join(testkit.Must(rings.Identities(ctx)), " "), "B a a-b k")
	ring, updates := testkit.Must(rings.Read(ctx, "k")), rings.Updates()
	Equal(t, "the PEM", string(ring.PEM), "pem")
	Equal(t, "its parts have two names", ring.JSONName != ring.PEMName, true)

	stamp := testkit.Must(rings.Stamp(ctx))
	Equal(t, "another process's stamp", testkit.Must(other.Keyrings().Stamp(ctx)), stamp)
	testkit.OK(t, rings.Update(ctx, "a", Set("revoked", ""), nil))
	Equal(t, "the stamp has changed", testkit.Must(other.Keyrings().Stamp(ctx)) != stamp, true)
	Equal(t, "Updates has grown", rings.Updates() > updates, true)
	Equal(t, "the PEM is gone", testkit.Must(rings.Read(ctx, "a")).PEM == nil, true)
	Equal(t, "the pointer to an unchanged keyring", testkit.Must(rings.Read(ctx, "k")), ring)

	for name, look := range map[string]func(){
		"an append":         func() { Add(t, s.Chain(), "entry") },
		"opening the chain": func() { Bytes(t, s.Chain().Live()) },
		"Claimed":           func() { rings.Claimed(ctx, "k") },
	} {
		testkit.OK(t, other.Keyrings().Update(ctx, "k", Set(name, ""), Recording(ctx, name)))
		look()
		Equal(t, "another's change shows after", string(testkit.Must(rings.Read(ctx, "k")).JSON), name)
	}
}

func testKeyringEntries(t *testing.T, place Place) {
	ctx, s := t.Context(), place.Open()
	grow := func(old *store.Keyring) (*store.Keyring, error) { return Set(string(old.JSON)+"x", "")(old) }
	var wg sync.WaitGroup
	for _, rings := range []store.Keyrings{s.Keyrings(), place.Open().Keyrings()} {
		for range 4 {
			wg.Go(func() { Equal(t, "the error", rings.Update(ctx, "k", grow, Recording(ctx, "grown")), nil) })
		}
	}
	wg.Wait()

	refuse := func(*store.Keyring) (*store.Keyring, error) { return nil, errRefused }
	Equal(t, "the error of a change", s.Keyrings().Update(ctx, "k", refuse, Recording(ctx, "grown")), errRefused)
	err := s.Keyrings().Update(ctx, "k", grow, func(chain store.Appender, apply func() error) error {
		_, err := chain.Append(ctx, func(*store.Tail) ([]byte, error) { return nil, errors.Join(apply(), errRefused) })
		Add(t, chain, "it failed")
		return err
	})
	Equal(t, "a recorder's error is returned", errors.Is(err, errRefused), true)

	Equal(t, "entries", Count(t, s.Chain().Live(), "grown"), 8)
	Equal(t, "the keyring", string(testkit.Must(s.Keyrings().Read(ctx, "k")).JSON), "xxxxxxxx")
}

func testClaims(t *testing.T, place Place) {
	ctx, s, other := t.Context(), place.Open(), place.Open().Keyrings()
	rings := s.Keyrings()
	for _, identity := range []string{"k", "other"} {
		testkit.OK(t, rings.Update(ctx, identity, Set("old", ""), nil))
	}
	Equal(t, "claimed at first", other.Claimed(ctx, "k"), false)
	release := testkit.Must(rings.Claim(ctx, "k"))
	defer release()
	Equal(t, "claimed, to its holder", rings.Claimed(ctx, "k"), true)
	Equal(t, "claimed, to another", other.Claimed(ctx, "k"), true)
	Equal(t, "another identity is claimed", other.Claimed(ctx, "other"), false)
	testkit.Must(other.Claim(ctx, "other"))()
	testkit.OK(t, other.Update(ctx, "k", Set("new", ""), Recording(ctx, "under a claim")))

	brief, cancel := context.WithTimeout(ctx, 60*time.Millisecond)
	defer cancel()
	_, err := other.Claim(brief, "k")
	Equal(t, "a second claim waits", errors.Is(err, context.DeadlineExceeded), true)
	time.AfterFunc(10*time.Millisecond, release)
	testkit.Must(other.Claim(ctx, "k"))()
	Equal(t, "claimed in the end", rings.Claimed(ctx, "k"), false)
}
