package approval

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxPasskeys = 8 // of one person
	// maxCredential is WebAuthn's limit on an ID, and maxAssertion bounds all the parts of one.
	maxCredential = 1023
	maxAssertion  = 4 << 10
	maxName       = 100
)

func denied(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Denied, format, args...)
}

// checkAssertion demands one of an approval that a rule wants it of.
func (rs rules) checkAssertion(state *audit.State, e *audit.Entry) error {
	a := e.Assertion
	switch {
	case a == nil && e.Action == audit.ActionApprove && rs.needsPasskey(e.Caller):
		return denied("the rule demands a passkey, so a token alone approves nothing").
			WithHint("approve it in the console, at %s", api.ApprovalPath(e.ApprovalID))
	case a == nil:
		return nil
	case e.Action != audit.ActionApprove || len(a.AuthenticatorData)+len(a.ClientData)+len(a.Signature) > maxAssertion:
		return interceptor.Errorf(interceptor.Invalid, "an assertion goes with an approval, and has up to 4 KiB")
	}
	if err := state.CheckAssertion(e); err != nil {
		return denied("the approval does not count: %w", err).WithHint("the console lists your passkeys")
	}
	return nil
}

// Passkeys returns all, oldest first.
func (d *Desk) Passkeys(ctx context.Context) ([]audit.Passkey, error) {
	state, err := d.chain.State(ctx)
	if err != nil {
		return nil, err
	}
	return state.Passkeys(), nil
}

// OwnerOf returns the context's person.
func OwnerOf(ctx context.Context) audit.Owner { return passkeyEntry(ctx, "").Owner() }

func passkeyEntry(ctx context.Context, action string) *audit.Entry {
	return &audit.Entry{
		Event: audit.EventPasskey, Outcome: audit.OK, Action: action, Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
	}
}

// AddPasskey records one for the context's person. It counts for nothing until it is confirmed.
func (d *Desk) AddPasskey(ctx context.Context, name, site string, credential, publicKey []byte) error {
	e := passkeyEntry(ctx, audit.ActionAdd)
	p := &audit.Passkey{
		ID: interceptor.KeyID(publicKey)[:16], PublicKey: publicKey, Credential: credential, Site: site,
		Name: strings.TrimSpace(name), Owner: e.Owner(), Added: time.Now().UTC().Truncate(time.Millisecond),
	}
	if p.Name == "" || len(p.Name) > maxName || !utf8.ValidString(p.Name) {
		return interceptor.Errorf(interceptor.Invalid, "a passkey needs a name, of up to 100 bytes")
	}
	if _, _, err := p.Key(); err != nil || len(credential) == 0 || len(credential) > maxCredential {
		return interceptor.Errorf(interceptor.Invalid, "the browser gave no passkey of P-256, Ed25519 or RSA").
			WithHint("this page needs JavaScript, and a browser that has passkeys")
	}
	e.Passkey = p
	_, err := d.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		own := 0
		for _, other := range turn.State.Passkeys() {
			if other.ID == p.ID {
				return nil, interceptor.Errorf(interceptor.Invalid, "that passkey has been added already")
			} else if other.Owner == p.Owner {
				own++
			}
		}
		if own >= maxPasskeys {
			return nil, interceptor.Errorf(interceptor.Invalid, "you have %d passkeys, which is the limit", own).
				WithHint("remove one")
		}
		return e, nil
	})
	return err
}

// ChangePasskey confirms or removes one. Only an admin, or the operator, acts on another's.
func (d *Desk) ChangePasskey(ctx context.Context, id, action string, isAdmin bool) (*audit.Passkey, error) {
	if action != audit.ActionConfirm && action != audit.ActionRemove {
		return nil, interceptor.Errorf(interceptor.Invalid, "the action must be confirm or remove")
	}
	e := passkeyEntry(ctx, action)
	_, err := d.chain.Append(ctx, func(turn chain.Turn) (*audit.Entry, error) {
		all := turn.State.Passkeys()
		i := slices.IndexFunc(all, func(p audit.Passkey) bool { return strings.EqualFold(p.ID, id) })
		if i < 0 || (!isAdmin && all[i].Owner != e.Owner()) {
			return nil, interceptor.Errorf(interceptor.NotFound, "there is no passkey %.40q that you may change", id).
				WithHint("sealhost approval passkeys list")
		}
		switch e.Passkey = &all[i]; {
		case action == audit.ActionRemove:
		case e.Passkey.MayBe(e.Owner()):
			return nil, denied("nobody confirms their own passkey").WithHint("ask an admin, or the server's operator")
		case e.Passkey.ConfirmedBy != "":
			return nil, nil
		default:
			e.Passkey.ConfirmedBy = e.Owner().String()
		}
		return e, nil
	})
	if err != nil {
		return nil, err
	}
	return e.Passkey, nil
}
