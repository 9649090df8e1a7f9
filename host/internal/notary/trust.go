package notary

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Keys say which keys are trusted.
type Keys interface {
	Trusted(ctx context.Context, identity string) (*registry.Keyring, error)
	MayVerify(key *registry.Key, use keys.Use) error
}

// Trust says whose checkpoints count.
type Trust struct {
	Keys Keys
	// Notaries are the only signers that count. If there is none, every key
	// with the usage checkpoint does, but no signature passes as on record.
	Notaries []certificate.TrustedSigner
	// Witnesses must have cosigned the checkpoint of a proof.
	Witnesses cosig.Policy
	// Approvers are those of [Trust.CheckApproved], which a certificate's audit includes.
	Approvers Approvers
}

// Named returns an error of kind Invalid unless a notary is named. Without one, a
// signer could write a chain of its own and vouch for that.
func (t Trust) Named() error {
	if len(t.Notaries) > 0 {
		return nil
	}
	return interceptor.Errorf(interceptor.Invalid, "no notary is named, so nothing says whose record counts").
		WithHint("pass --notary ID, or set identity under [audit]")
}

// identities returns the names on the note that can be ours. Anybody may add a
// signature to a note, under any name.
func identities(c *audit.Checkpoint) []string {
	return slices.DeleteFunc(slices.Clone(c.Signers),
		func(name string) bool { return registry.CheckIdentity(name) != nil })
}

// names reports whether the checkpoint claims a signature by a notary.
func (t Trust) names(c *audit.Checkpoint) bool {
	return slices.ContainsFunc(identities(c), func(name string) bool { return t.admits(name, "") })
}

// admits takes an empty keyID for any of the identity's keys.
func (t Trust) admits(identity, keyID string) bool {
	return len(t.Notaries) == 0 || slices.ContainsFunc(t.Notaries, func(n certificate.TrustedSigner) bool {
		return n.Identity == identity && (n.KeyID == "" || keyID == "" || n.KeyID == keyID)
	})
}

// Signer returns the identity whose trusted key signed c. If that key is retired,
// notAfter is the latest time of an entry that it can vouch for. It does not look
// at cosignatures; [Trust.Cosigned] does.
func (t Trust) Signer(ctx context.Context, c *audit.Checkpoint) (identity string, notAfter time.Time, err error) {
	names := identities(c)
	if len(names) == 0 {
		return "", time.Time{}, keys.Reject(certificate.BadSignature, "the checkpoint has no signature by an identity")
	}
	if !t.names(c) {
		return "", time.Time{}, keys.Reject(certificate.BadSignature,
			"the checkpoint is signed by %.140q, and the notary is %q",
			strings.Join(names, ", "), t.Notaries[0].Identity)
	}
	// The log signs first, so the first rejection is the one that matters.
	var rejection error
	for _, name := range names {
		if !t.admits(name, "") {
			continue
		}
		key, err := t.keyOf(ctx, c, name)
		if err == nil {
			return name, key.ValidUntil, nil
		}
		if !keys.IsRejection(err) {
			return "", time.Time{}, err
		}
		if rejection == nil {
			rejection = err
		}
	}
	return "", time.Time{}, rejection
}

// revocation returns the refusal of a checkpoint whose key is revoked, or else nil.
func (t Trust) revocation(ctx context.Context, c *audit.Checkpoint) *certificate.Failure {
	_, _, err := t.Signer(ctx, c)
	if failure, ok := errors.AsType[*certificate.Failure](err); ok && failure.Reason == certificate.RevokedKey {
		return failure
	}
	return nil
}

// Cosigned returns an error of kind Denied unless c has the cosignatures demanded.
func (t Trust) Cosigned(c *audit.Checkpoint) error {
	if err := t.Witnesses.Check(c.Note); err != nil {
		return fmt.Errorf("the checkpoint at %d lines: %w", c.Size, err)
	}
	return nil
}

func (t Trust) keyOf(ctx context.Context, c *audit.Checkpoint, identity string) (*registry.Key, error) {
	ring, err := t.Keys.Trusted(ctx, identity)
	if err != nil {
		return nil, err
	}
	key, _ := signingKey(c, ring, identity)
	if key == nil {
		return nil, keys.Reject(certificate.BadSignature, "its signature is not by a key of %q", identity)
	}
	if !t.admits(identity, key.ID) {
		return nil, keys.Reject(certificate.BadSignature,
			"the checkpoint is signed by the key %.16s of %q, which is not the notary's", key.ID, identity)
	}
	return key, t.Keys.MayVerify(key, keys.Use{Identity: identity, Purpose: interceptor.Checkpoint})
}

// signingKey returns the identity's key that signed c, or nil.
func signingKey(c *audit.Checkpoint, ring *registry.Keyring, identity string) (_ *registry.Key, verifierKey string) {
	for _, key := range ring.Keys {
		public, _ := key.Public().(ed25519.PublicKey)
		if verifierKey, err := audit.VerifierKey(identity, public); err == nil && c.SignedBy(verifierKey) {
			return key, verifierKey
		}
	}
	return nil, ""
}

// Check checks a proof, and returns its checkpoint. Of two checkpoints only the
// newer needs cosignatures, which then vouch for the older too.
func (t Trust) Check(ctx context.Context, proof *audit.Proof) (*audit.Checkpoint, error) {
	c, err := proof.Check(func(c *audit.Checkpoint) error {
		identity, notAfter, err := t.Signer(ctx, c)
		if err != nil || notAfter.IsZero() || proof.Entry == "" {
			return err
		}
		if e, err := audit.ParseEntry([]byte(proof.Entry)); err != nil || e.Time.After(notAfter) {
			return keys.Reject(certificate.RevokedKey, "the key of %q was retired before the entry was written",
				identity)
		}
		return nil
	})
	if err == nil {
		err = t.Cosigned(c)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Certifies returns the entry in line if it records that the signature was made
// for the run's certificate.
func Certifies(line []byte, runID string, signature []byte) *audit.Entry {
	e, err := audit.ParseEntry(line)
	if err != nil || !e.Records(signature) || e.Purpose != interceptor.Certificate || e.Subject != runID {
		return nil
	}
	return e
}
