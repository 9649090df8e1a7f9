package keys

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A job is what a key signs, under every name. It is zero while that is open.
type job struct {
	purposes []interceptor.Purpose
	// cause ends a sentence with what has fixed them.
	cause string
}

func (j job) allows(purposes ...interceptor.Purpose) bool {
	return j.purposes == nil || within(purposes, j.purposes)
}

func (j job) String() string {
	names := strings.ReplaceAll(strings.Trim(fmt.Sprint(j.purposes), "[]"), " ", " or ")
	return "has the purpose " + names + ", " + j.cause
}

func within(some, all []interceptor.Purpose) bool { return len(common(some, all)) == len(some) }

func common(a, b []interceptor.Purpose) []interceptor.Purpose {
	return slices.DeleteFunc(slices.Clone(a), func(p interceptor.Purpose) bool { return !slices.Contains(b, p) })
}

// jobOf is the one answer to "what does this key sign for?": the usage that it was
// given, or what the configuration implies, or else what it first signed.
func (k *Keys) jobOf(ctx context.Context, state *audit.State, identity string, key *registry.Key) (job, error) {
	use := state.Use(identity, key.ID)
	if lost := k.lostUse(use, key.ID); lost != nil {
		return job{lost, "for which it signed in lines that are lost"}, nil
	}
	byEntry := func(purposes []interceptor.Purpose) job {
		return job{purposes, fmt.Sprintf("fixed by entry %d of %s", use.Fixed.Seq, use.Fixed.Origin)}
	}
	if len(use.Given) > 0 {
		return byEntry(use.Given), nil
	}
	if len(use.Signed) == 1 {
		return byEntry(use.Signed), nil
	}
	// It has signed nothing, or for several purposes in a release that allowed that.
	names, err := k.names(ctx, state, identity, key.ID)
	if err != nil {
		return job{}, err
	}
	for _, name := range names {
		if only := k.ReservedFor(name); only != "" && (use.Signed == nil || slices.Contains(use.Signed, only)) {
			return job{[]interceptor.Purpose{only}, fmt.Sprintf("which the configuration gives %q", name)}, nil
		}
		if ring, err := k.registry.Keyring(ctx, name); unreached(err) {
			return job{}, err
		} else if err == nil && use.Signed == nil {
			if pinned := ring.Find(key.ID); pinned != nil && len(pinned.Usage) > 0 && audit.Limits(pinned.Usage) {
				return job{pinned.Usage, fmt.Sprintf("which its pin as %q gives it", name)}, nil
			}
		}
	}
	if use.Signed == nil {
		return job{}, nil
	}
	return byEntry(use.Signed[:1]), nil
}

// lostUse returns what a key is remembered to have signed, if the chain has no
// signature of it.
func (k *Keys) lostUse(use audit.Use, keyID string) []interceptor.Purpose {
	for i, purpose := range storedPurposes {
		if use.Signed == nil && k.remembers(keyID, purpose) {
			return storedPurposes[i : i+1]
		}
	}
	return nil
}

// Purposes returns what an identity's key may sign from now on. That is nothing
// before its first signature, unless it was given a usage.
func (k *Keys) Purposes(ctx context.Context, identity string, key *registry.Key) ([]interceptor.Purpose, error) {
	state, err := k.durableState(ctx)
	if err != nil {
		return nil, err
	}
	has, err := k.jobOf(ctx, state, identity, key)
	if has.purposes != nil || !audit.Limits(key.Usage) {
		return common(has.purposes, key.Usage), err
	}
	return key.Usage, err
}

// Names returns the identity, and each other that has or had its key. Without a
// keyID, that is its active key.
func (k *Keys) Names(ctx context.Context, state *audit.State, identity, keyID string) ([]string, error) {
	if keyID == "" {
		if ring, err := k.registry.Keyring(ctx, identity); unreached(err) {
			return nil, err
		} else if err == nil && ring.Active() != nil {
			keyID = ring.Active().ID
		}
	}
	return k.names(ctx, state, identity, keyID)
}

func (k *Keys) names(ctx context.Context, state *audit.State, identity, keyID string) ([]string, error) {
	names := []string{identity}
	if pinned, err := k.registry.survey(ctx, nil); unreached(err) {
		return nil, err
	} else if err == nil { // a damaged keyring stops every signature
		names = append(names, pinned.Names[keyID]...)
	}
	return slices.Compact(append(names, state.Names(keyID)...)), nil
}

// unreached reports whether a keyring may be there and sound, although it was not read.
func unreached(err error) bool {
	return err != nil && interceptor.KindOf(err) == interceptor.Unavailable
}

// secondKey is the hint for a key that is asked to sign for another purpose.
func secondKey(identity string, purpose interceptor.Purpose) string {
	name, _, _ := strings.Cut(identity, "@")
	return fmt.Sprintf("a key signs for one purpose; make another with: sealhost key generate %s-%s --usage %[2]s",
		name, purpose)
}

// fitUsage gives a key that is being pinned the purpose that it has under any name,
// or else that of the key before it. It refuses a usage that would give it another.
func (k *Keys) fitUsage(
	ctx context.Context, state *audit.State, ring *registry.Keyring, key *registry.Key, given bool,
) error {
	has, err := k.jobOf(ctx, state, ring.Identity, key)
	if err != nil {
		return err
	}
	pinned := ring.Find(key.ID)
	if key.Opaque() {
		pinned = ring.Active()
	}
	if pinned != nil && slices.Equal(pinned.Usage, key.Usage) {
		return nil
	}
	inherits := has
	if has.purposes == nil && len(ring.Keys) > 0 {
		if inherits, err = k.jobOf(ctx, state, ring.Identity, ring.Keys[len(ring.Keys)-1]); err != nil {
			return err
		}
	}
	if narrower := common(key.Usage, inherits.purposes); !given && len(narrower) > 0 {
		key.Usage = narrower
	}
	// A key's first name can change its usage, but for what it has signed. A pin for
	// blobs that this chain knows nothing of may have signed some in another.
	use := state.Use(ring.Identity, key.ID)
	firstName := pinned != nil &&
		(use.Identity == ring.Identity || (use.Identity == "" && !slices.Contains(has.purposes, interceptor.Blob)))
	signed := slices.Concat(use.Signed, k.lostUse(use, key.ID))
	if has.allows(key.Usage...) || (given && firstName && within(signed, key.Usage)) {
		return nil
	}
	wanted := slices.IndexFunc(key.Usage, func(p interceptor.Purpose) bool { return !has.allows(p) })
	return interceptor.Errorf(interceptor.Denied, "the key %.16s %v", key.ID, has).
		WithHint("%s", secondKey(ring.Identity, key.Usage[wanted]))
}

// trustedUsage returns what a key vouches for. A pin that allows everything counts
// only for what the chain has the key for, or a blob could pass for a certificate.
func trustedUsage(state *audit.State, identity string, key *registry.Key) []interceptor.Purpose {
	if audit.Limits(key.Usage) {
		return key.Usage
	}
	use := state.Use(identity, key.ID)
	if use.Fixed.IsZero() {
		return key.Usage
	}
	return common(key.Usage, slices.Concat(use.Given, use.Signed))
}

// CheckBlob guards a key that an earlier release let sign blobs and other things,
// which still verify. It refuses a blob that could pass for one of those.
func (k *Keys) CheckBlob(identity string, key *registry.Key, p interceptor.Payload) error {
	signed := k.chain.Recent().Use(identity, key.ID).Signed
	if len(signed) < 2 {
		return nil
	}
	_, noCertificate := certificate.RunOf(key.Algorithm, p)
	resembles := map[interceptor.Purpose]bool{
		interceptor.Certificate: noCertificate == nil,
		interceptor.Checkpoint:  bytes.HasPrefix(p.Message, []byte("sealhost")),
		interceptor.Receipt:     bytes.Contains(p.Message, []byte(`"receipt_id"`)),
	}
	for _, purpose := range common(signed, key.Usage) {
		if resembles[purpose] {
			return interceptor.Errorf(interceptor.Denied,
				"the key of %q is still trusted for each %s, and this blob could be one", identity, purpose).
				WithHint("a new key signs any blob, and what the old one signed still verifies: "+
					"sealhost key rotate %s --generate", identity)
		}
	}
	return nil
}

// narrow gives each key its [trustedUsage], and reports whether that changed any.
func narrow(ring *registry.Keyring, state *audit.State) (changed bool) {
	for _, key := range ring.Keys {
		usage := trustedUsage(state, ring.Identity, key)
		key.Usage, changed = usage, changed || len(usage) != len(key.Usage)
	}
	return changed
}

// PinPurpose is called after a signature. If that was the key's first, it remembers the
// purpose, and writes it into each keyring of the key, for verifiers who get only the pins.
func (k *Keys) PinPurpose(ctx context.Context, identity string, key *registry.Key) {
	state := k.chain.Recent()
	if use := state.Use(identity, key.ID); len(use.Signed) == 1 && len(use.Given) < 2 && !key.Opaque() &&
		!k.remembers(key.ID, use.Signed[0]) {
		k.keep(ctx, use.Signed[0], key.ID)
	}
	if len(trustedUsage(state, identity, key)) == len(key.Usage) {
		return
	}
	if _, failed := k.unpinnable.Load(identity); failed {
		return
	}
	ctx, cancel := store.Outlast(ctx)
	defer cancel()
	names, _ := k.names(ctx, state, identity, key.ID) // or else after the next signature
	for _, name := range names {
		// The chain has the purpose, so a registry that is read-only stops nothing.
		if err := k.narrowStored(ctx, name, state); err != nil && ctx.Err() == nil {
			k.unpinnable.Store(identity, true)
			k.log.Warn("cannot write a key's purpose to its pin", "identity", name, "error", err, "hint", repairCommand)
		}
	}
}

func (k *Keys) narrowStored(ctx context.Context, identity string, state *audit.State) error {
	ring, err := k.registry.Keyring(ctx, identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return nil
	} else if err != nil || !narrow(clone(ring), state) {
		return err
	}
	return k.update(ctx, identity, repairCommand, func(*registry.Keyring, *audit.State) (*audit.Entry, error) {
		return nil, nil // every update narrows
	})
}
