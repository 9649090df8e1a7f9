package keys

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// keyNamed returns the same key for the same letter, and an opaque one for "o".
func keyNamed(name string) *registry.Key {
	if name == "o" {
		return testkit.Must(registry.NewKey(nil, "OTHER", nil))
	}
	public := ed25519.NewKeyFromSeed([]byte(strings.Repeat(name, ed25519.SeedSize))).Public()
	return testkit.Must(registry.NewKey(testkit.Must(interceptor.NewPublicKey(public)).SPKI, "", nil))
}

// ringOf reads a keyring that is written as "a:retired b:active".
func ringOf(text string) *registry.Keyring {
	ring := &registry.Keyring{Identity: "k"}
	for item := range strings.FieldsSeq(text) {
		key := keyNamed(item[:1])
		key.Status = registry.Status(item[2:])
		ring.Keys = append(ring.Keys, key)
	}
	return ring
}

func textOf(ring *registry.Keyring) string {
	var items []string
	for _, key := range ring.Keys {
		for _, name := range []string{"a", "b", "c", "o"} {
			if keyNamed(name).ID == key.ID {
				items = append(items, name+":"+string(key.Status))
			}
		}
	}
	return strings.Join(items, " ")
}

func TestAdopt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ring, key      string
		rotate         bool
		after, refusal string
	}{
		{ring: "", key: "a", after: "a:active"},
		{ring: "a:active", key: "a", after: "a:active"},
		{ring: "a:active", key: "b", rotate: true, after: "a:retired b:active"},
		{ring: "a:revoked", key: "b", after: "a:revoked b:active"},
		{ring: "o:active", key: "a", rotate: true, after: "o:retired a:active"},
		{ring: "a:active", key: "a", rotate: true, refusal: "still the pinned one"},
		{ring: "a:active", key: "b", refusal: "differs from the pinned key"},
		{ring: "a:retired b:active", key: "a", rotate: true, refusal: "cannot return"},
		{ring: "a:revoked", key: "o", refusal: "outranks an opaque algorithm"},
	} {
		if c.refusal != "" {
			c.after = c.ring
		}
		ring := ringOf(c.ring)
		result, err := adopt(ring, keyNamed(c.key), c.rotate)
		if c.refusal == "" {
			testkit.OK(t, err)
		} else if !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
		if got := textOf(ring); got != c.after {
			t.Errorf("%+v: the keyring is %s", c, got)
		}
		if result.changed != (c.after != c.ring) {
			t.Errorf("%+v: changed is %v", c, result.changed)
		}
	}
}

func TestANewKeysUsage(t *testing.T) {
	t.Parallel()
	narrow := ringOf("a:active")
	narrow.Keys[0].Usage = []interceptor.Purpose{interceptor.Receipt}
	for want, c := range map[string]struct {
		policy Policy
		ring   *registry.Keyring
		usage  []interceptor.Purpose
	}{
		"[blob certificate receipt checkpoint]": {ring: ringOf("")},
		"[checkpoint]":                          {ring: ringOf(""), policy: Policy{Notary: "k"}},
		"[receipt]":                             {ring: narrow},
		"[blob]":                                {ring: narrow, usage: []interceptor.Purpose{"Blob"}},
	} {
		key := testkit.Must(c.policy.newKey(c.ring, &interceptor.PublicKey{SPKI: keyNamed("b").SPKI}, Options{Usage: c.usage}))
		if got := fmt.Sprint(key.Usage); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	_, err := Policy{PQIssuer: "k"}.newKey(ringOf(""), &interceptor.PublicKey{SPKI: keyNamed("b").SPKI}, Options{})
	if !strings.Contains(fmt.Sprint(err), "takes ML-DSA-65") {
		t.Errorf("an Ed25519 key for post-quantum receipts: got %v", err)
	}
}

// stateOf folds entries that are written as "pin:a rotate:ab revoke:b", an hour
// apart. It also returns when each key was pinned, by its ID.
func stateOf(text string) (*audit.State, map[string]time.Time) {
	state, pinned := audit.NewState(), map[string]time.Time{}
	for i, item := range strings.Fields(text) {
		action, names, _ := strings.Cut(item, ":")
		e := keyEntry(context.Background(), "k", action, keyNamed(names[len(names)-1:]))
		e.Seq, e.Time = int64(i+1), time.Date(2030, 1, 1, i, 0, 0, 0, time.UTC)
		if len(names) == 2 {
			e.PreviousKeyID = keyNamed(names[:1]).ID
		}
		if action != audit.ActionRevoke {
			pinned[e.KeyID] = e.Time
		}
		state.Apply(e)
	}
	return state, pinned
}

func TestLevel(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ ring, entries, want string }{
		{"a:active", "pin:a", "a:active"},
		{"a:revoked", "pin:a", "a:revoked"},
		{"a:active", "pin:a revoke:a", "a:revoked"},
		{"o:active", "pin:o revoke:o", "o:revoked"},
		{"a:active", "pin:a rotate:ab rotate:bc", "a:retired b:retired c:active"},
		{"a:active", "pin:a rotate:ab revoke:b", "a:retired b:revoked"},
		{"a:active", "pin:a rotate:ab revoke:a", "a:revoked b:active"},
		{"a:active", "pin:a revoke:a rotate:b rotate:bc", "a:revoked b:retired c:active"},
		{"a:revoked", "pin:a revoke:a rotate:b", "a:revoked b:active"},
		{"a:retired c:active", "pin:a rotate:ab", "a:retired c:active"},
	} {
		ring := ringOf(c.ring)
		had := len(ring.Keys)
		state, pinned := stateOf(c.entries)
		changed := level(ring, state)
		if got := textOf(ring); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		if (len(changed) > 0) != (c.want != c.ring) {
			t.Errorf("%+v: it reports %d changes", c, len(changed))
		}
		for _, key := range ring.Keys[had:] {
			if !key.ValidFrom.Equal(pinned[key.ID]) {
				t.Errorf("%+v: a key that was pinned at %v is valid from %v", c, pinned[key.ID], key.ValidFrom)
			}
		}
		if again := level(ring, state); len(again) > 0 {
			t.Errorf("%+v: a second time, it changes %d keys", c, len(again))
		}
	}
}
