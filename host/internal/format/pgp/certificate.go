package pgp

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// The limits that let a certificate fit an entry.
const (
	maxUsers  = 8
	maxUserID = 256
)

// Plan returns the certificate that the key is to have. The user IDs that need signing have no signature.
//
// No date in it comes from the clock. So a second try signs the same bytes, which keeps its
// approval, and the new signatures also cover the time of all that the key has signed since its pin.
func Plan(identity string, key *registry.Key, wish api.PGPChange) (*registry.PGP, error) {
	if _, err := Algorithm(identity, key, 0); err != nil {
		return nil, err
	}
	// The hour is for verifiers whose clocks are slow.
	start := cmp.Or(key.ValidFrom, time.Now().Truncate(24*time.Hour)).Add(-time.Hour).Truncate(time.Second).UTC()
	c := registry.PGP{Created: start}
	if key.PGP != nil {
		c = *key.PGP
		c.Users, start = slices.Clone(c.Users), c.Signed.Add(time.Second) // the later signature counts
	}
	if created := wish.Created.Truncate(time.Second).UTC(); !created.IsZero() && !created.Equal(c.Created) {
		if key.PGP != nil && !wish.Replace {
			return nil, invalid("%q has the fingerprint %v, and another --created would change it",
				identity, c.Fingerprint).WithHint("leave it out; or start over, with --replace")
		}
		c.Created = created
	}
	if wish.Replace {
		c.Users, c.Expires = nil, time.Time{}
	}
	if wish.Expires != nil && !wish.Expires.Truncate(time.Second).Equal(c.Expires) {
		c.Expires = wish.Expires.Truncate(time.Second).UTC()
		for i := range c.Users {
			c.Users[i].Signature = nil
		}
	}
	for _, id := range wish.UserIDs {
		if id = strings.TrimSpace(id); !slices.Contains(c.UserIDs(), id) {
			c.Users = append(c.Users, registry.PGPUser{ID: id})
		}
	}
	if slices.ContainsFunc(c.Users, isUnsigned) {
		c.Signed = slices.MaxFunc([]time.Time{start, c.Created}, time.Time.Compare)
	}
	c.Fingerprint = fingerprint(key, c.Created)
	return &c, check(&c)
}

func isUnsigned(user registry.PGPUser) bool { return user.Signature == nil }

// CheckUserIDs refuses one that is too long, or would not be shown as it is.
func CheckUserIDs(ids []string) error {
	joiners := strings.NewReplacer("\u200c", "", "\u200d", "") // some scripts need them
	for _, id := range ids {
		shown := joiners.Replace(strings.TrimSpace(id))
		if shown == "" || len(id) > maxUserID || interceptor.Printable(shown) != shown ||
			strings.Count(id, "<") != strings.Count(id, ">") {
			return invalid("%.300q is no user ID", id).
				WithHint("write 'Name <mail>', in up to 256 bytes of UTF-8 without control characters")
		}
	}
	return nil
}

func check(c *registry.PGP) error {
	if err := CheckUserIDs(c.UserIDs()); err != nil {
		return err
	}
	switch now := time.Now(); {
	case len(c.Users) == 0:
		return invalid("an OpenPGP certificate needs a user ID").WithHint("give --user-id 'Name <mail>'")
	case len(c.Users) > maxUsers:
		return invalid("that is more than the limit of %d user IDs", maxUsers).WithHint("start over, with --replace")
	case c.Created.Unix() < 1 || c.Created.After(now):
		return invalid("--created must be from 1970 to now")
	case !c.Expires.IsZero() && (c.Expires.Before(now) || c.Expires.Unix() > math.MaxUint32):
		return invalid("the expiry %s is not from now to 2106", c.Expiry()).WithHint("give another --expires, or never")
	}
	return nil
}

// Certify has the key sign each user ID in a plan that needs it.
func Certify(ctx context.Context, service api.Signing, identity string, key *registry.Key, plan *registry.PGP) error {
	var first error
	for i, user := range plan.Users {
		if !isUnsigned(user) {
			continue
		}
		more := subpacket(subKeyFlags, 0x03) // it certifies and signs
		if !plan.Expires.IsZero() {
			more = append(more, subpacket(subKeyExpires, seconds(plan.Expires.Unix()-plan.Created.Unix())...)...)
		}
		if i == 0 {
			more = append(more, subpacket(subPrimary, 1)...)
		}
		named := slices.Concat([]byte{0xb4}, seconds(int64(len(user.ID))), []byte(user.ID))
		req := &api.SignRequest{Identity: identity, Subject: subject.PGPUser(user.ID, plan.Expiry())}
		dates := []registry.PGP{*plan}
		// A key from gpg has signed before its pin, and Sequoia wants a self-signature of that time too.
		if i == 0 && plan.Signed.Sub(plan.Created) > time.Hour {
			dates = append(dates, *plan)
			dates[1].Signed = plan.Created
		}
		for _, dated := range dates {
			signature, err := signKey(ctx, service, req, key, &dated, ofUserID, named, more)
			// After a refusal it goes on, so that all the approvals that it needs are asked for at once.
			if err != nil && interceptor.ProofOf(err)[interceptor.ProofApprovalID] == "" {
				return err
			}
			plan.Users[i].Signature, first = append(plan.Users[i].Signature, signature...), cmp.Or(first, err)
		}
	}
	return first
}

// Revocation returns a revocation certificate. It gives no reason, which voids all that the key has signed.
func Revocation(ctx context.Context, service api.Signing, identity string, key *registry.Key) ([]byte, error) {
	if err := CheckHas(identity, key); err != nil {
		return nil, err
	}
	req := &api.SignRequest{Identity: identity, Subject: "openpgp revocation of " + key.PGP.Fingerprint.String()}
	signature, err := signKey(ctx, service, req, key, key.PGP, ofRevocation, nil, subpacket(subReason, 0))
	return armour(keyBlock, signature), err
}

// signKey returns the packet in which a key signs itself, and what follows it.
func signKey(
	ctx context.Context, service api.Signing, req *api.SignRequest,
	key *registry.Key, c *registry.PGP, of byte, following, more []byte,
) (_ []byte, err error) {
	if req.Algorithm, err = Algorithm(req.Identity, key, 0); err != nil {
		return nil, err
	}
	suffix, h := newSuffix(of, req.Algorithm, c.Fingerprint, c.Signed, more...), api.OpenPGPHash(req.Algorithm).New()
	h.Write(slices.Concat(keyPacket(key, c.Created), following, suffix))
	req.KeyID, req.Payload = key.ID, api.OpenPGPPayload(req.Algorithm, h.Sum(nil))
	sig, err := service.Sign(ctx, req)
	if err != nil {
		return nil, err
	}
	return signaturePacket(req.Algorithm, suffix, h.Sum(nil), sig.Bytes), nil
}

// Certificate returns the key's, armoured.
func Certificate(identity string, key *registry.Key) ([]byte, error) {
	if err := CheckHas(identity, key); err != nil {
		return nil, err
	}
	packets := keyPacket(key, key.PGP.Created)
	for _, user := range key.PGP.Users {
		packets = slices.Concat(packets, packet(tagUserID, []byte(user.ID)), user.Signature)
	}
	return armour(keyBlock, packets), nil
}

// CheckHas returns an error of kind NotFound for a key without a certificate.
func CheckHas(identity string, key *registry.Key) error {
	if key.PGP != nil {
		return nil
	}
	return interceptor.Errorf(interceptor.NotFound, "the key of %q has no OpenPGP certificate", identity).
		WithHint("where the key is: sealhost key pgp %s --user-id 'Name <mail>'", identity)
}
