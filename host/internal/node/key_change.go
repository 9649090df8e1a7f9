package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

const maxReason = 1024

// A keyPlan is a change that is ready to be made.
type keyPlan struct {
	// text tells approvers all that would change.
	text string
	// of is the ID of the key that it changes or ends.
	of string
	// generates is true if the back end acts before the change is on record.
	generates bool
	run       func(context.Context) (*registry.Key, error)
}

// ChangeKey implements [api.Service], for the operator at the host.
func (h *Host) ChangeKey(ctx context.Context, c *api.KeyChange) (*api.Key, error) {
	plan, err := h.planChange(ctx, c)
	if err != nil {
		return nil, err
	}
	return h.runChange(ctx, c.Identity, plan)
}

func (h *Host) runChange(ctx context.Context, identity string, plan *keyPlan) (*api.Key, error) {
	key, err := plan.run(ctx)
	if err != nil {
		return nil, err
	}
	// The change is made, so a failure to name the key's place must not hide that.
	backend, _ := h.Keys.Holder(ctx, identity, key)
	return &api.Key{Identity: identity, Key: key, Backend: backend, X509Expires: key.X509Expiry()}, nil
}

// Administer is ChangeKey for an administrator from afar. Permit judges all the names of the
// key. Under a rule, the change needs approval.
func (h *Host) Administer(ctx context.Context, c *api.KeyChange, permit func(names ...string) error) (*api.Key, error) {
	plan, err := h.planChange(ctx, c)
	if err != nil {
		return nil, err
	}
	o, err := h.oversee(ctx, c, plan, permit)
	if err != nil {
		return nil, err
	}
	asked := &audit.Entry{
		Identity: c.Identity, KeyID: plan.of, Caller: caller.Of(ctx), Auth: caller.AuthOf(ctx),
		Subject: "key " + c.Action,
	}
	asked.Change = plan.text
	id, leave, err := h.Desk.Admit(ctx, asked, "change: "+plan.text)
	if err != nil {
		return nil, err
	}
	defer leave()
	// A key that the back end has made is pinned, even if the caller hangs up.
	ctx = context.WithoutCancel(ctx)
	o.Confirm = func(turn chain.Turn, e *audit.Entry) error {
		asked.ApprovalID = id
		confirm := h.Desk.Confirm
		if plan.generates {
			confirm = h.Desk.ConfirmMade
		}
		err := confirm(ctx, turn, asked)
		e.ApprovalID, e.Approvers = id, asked.Approvers
		return err
	}
	return h.runChange(keys.Overseen(caller.Under(ctx, id), o), c.Identity, plan)
}

// oversee refuses what no administrator may do, and completes the plan for approvers.
func (h *Host) oversee(
	ctx context.Context, c *api.KeyChange, plan *keyPlan, permit func(names ...string) error,
) (*keys.Oversight, error) {
	state, err := h.Chain.State(ctx)
	if err != nil {
		return nil, err
	}
	ring, err := h.Keyring(ctx, c.Identity)
	mayBeFirst := c.Action == "generate" || c.Action == "pin"
	if err != nil && (interceptor.KindOf(err) != interceptor.NotFound || !mayBeFirst) {
		return nil, err
	}
	o := &keys.Oversight{From: keys.ActiveID(ring)}
	plan.of = cmp.Or(plan.of, o.From)
	names, err := h.Keys.Names(ctx, state, c.Identity, plan.of)
	if err != nil {
		return nil, err
	}
	if slices.Contains(names, h.Config.Audit.Identity) {
		return nil, interceptor.Errorf(interceptor.Denied, "the notary's key cannot be changed from afar").
			WithHint("run the command on the server")
	}
	if err := permit(names...); err != nil {
		return nil, err
	}
	if c.Action == "generate" && ring != nil {
		return nil, keys.HasKey(c.Identity)
	}
	if c.Action == "pin" || (c.Action == "rotate" && !c.Generate) {
		_, public, err := h.Router.CurrentKey(ctx, caller.Request(ctx, c.Identity, "", ""))
		if err != nil {
			return nil, err
		}
		o.To = interceptor.KeyID(public.SPKI)
		if o.To != o.From {
			err = h.Keys.CheckUnshared(ctx, state, c.Identity, o.To)
		} else if c.Action == "rotate" {
			err = keys.StillPinned(c.Identity)
		}
		if plan.text += "; the back end has the key " + o.To; err != nil {
			return nil, err
		}
	}
	plan.text += "; the active key is now " + cmp.Or(o.From, "none")
	return o, nil
}

func (h *Host) planChange(ctx context.Context, c *api.KeyChange) (*keyPlan, error) {
	if err := registry.CheckIdentity(c.Identity); err != nil {
		return nil, err
	}
	switch c.Action {
	case "generate", "pin", "rotate":
		return h.planPin(c)
	case "revoke":
		return h.planRevocation(ctx, c)
	case "x509":
		return h.planX509(ctx, c)
	case "pgp":
		return h.planPGP(ctx, c)
	}
	return nil, interceptor.Errorf(interceptor.Invalid, "the action must be generate, pin, rotate, revoke, x509 or pgp")
}

func (h *Host) planPin(c *api.KeyChange) (*keyPlan, error) {
	opts := keys.OptionsOf(c)
	pin, what := h.Keys.Pin, "the back end's key"
	generates := c.Action == "generate" || (opts.Rotate && c.Generate)
	if generates {
		pin, what = h.Keys.Generate, "a new key"
	}
	if err := opts.Check(generates); err != nil {
		return nil, err
	}
	plan := &keyPlan{text: fmt.Sprintf("pin %s as %s%v", what, c.Identity, &opts), generates: generates}
	if opts.Rotate {
		plan.text = fmt.Sprintf("rotate %s to %s%v, and retire the old one", c.Identity, what, &opts)
	}
	plan.run = func(ctx context.Context) (*registry.Key, error) { return pin(ctx, c.Identity, opts) }
	return plan, nil
}

func (h *Host) planRevocation(ctx context.Context, c *api.KeyChange) (*keyPlan, error) {
	if len(c.Reason) > maxReason || !utf8.ValidString(c.Reason) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the reason is not text within the limit of 1,024 bytes")
	}
	plan := &keyPlan{of: strings.ToLower(c.KeyID)}
	// The operator's revocation needs no chain. An approver must see the key.
	if caller.AuthOf(ctx) != nil {
		ring, err := h.Keyring(ctx, c.Identity)
		if err != nil {
			return nil, err
		}
		plan.of = cmp.Or(plan.of, keys.ActiveID(ring), ring.Keys[len(ring.Keys)-1].ID)
		if ring.Find(plan.of) == nil && plan.of != "" {
			return nil, interceptor.Errorf(interceptor.NotFound, "%q has no key %.64q", c.Identity, c.KeyID)
		}
	}
	plan.text = fmt.Sprintf("revoke the key %s of %s, and all that it has signed, with the reason %q",
		plan.of, c.Identity, c.Reason)
	plan.run = func(ctx context.Context) (*registry.Key, error) {
		return h.RevokeKey(ctx, c.Identity, plan.of, c.Reason)
	}
	return plan, nil
}

func (h *Host) planX509(ctx context.Context, c *api.KeyChange) (*keyPlan, error) {
	key, err := api.ActiveKey(ctx, h, c.Identity)
	if err != nil {
		return nil, err
	}
	var attached *format.X509Chain
	plan := &keyPlan{text: fmt.Sprintf("give %s a self-signed X.509 chain for %q, of %d days",
		c.Identity, c.SelfSign, c.Days)}
	if len(c.X509) == 0 {
		err = format.CheckSelfSign(c.SelfSign, c.Days)
	} else if attached, err = format.ReadX509Chain(c.X509, key); err == nil {
		plan.text = fmt.Sprintf("give %s the X.509 chain %v", c.Identity, attached)
	}
	plan.run = func(ctx context.Context) (_ *registry.Key, err error) {
		if attached == nil {
			attached, err = format.SelfSign(c.SelfSign, c.Days, func(subject string) (*api.Signer, error) {
				return api.NewSigner(ctx, h, c.Identity, subject)
			})
		}
		if err != nil {
			return nil, err
		}
		return h.Keys.AttachX509(ctx, c.Identity, key.ID, attached)
	}
	return plan, err
}

func (h *Host) planPGP(ctx context.Context, c *api.KeyChange) (*keyPlan, error) {
	key, err := api.ActiveKey(ctx, h, c.Identity)
	if err != nil {
		return nil, err
	}
	next, err := pgp.Plan(c.Identity, key, c.PGPChange)
	if err != nil {
		return nil, err
	}
	plan := &keyPlan{text: fmt.Sprintf("give %s the OpenPGP certificate %v for %q, which expires %s",
		c.Identity, next.Fingerprint, next.UserIDs(), next.Expiry())}
	plan.run = func(ctx context.Context) (*registry.Key, error) {
		if err := pgp.Certify(ctx, h, c.Identity, key, next); err != nil {
			return nil, err
		}
		return h.Keys.AttachPGP(ctx, c.Identity, key, next)
	}
	return plan, nil
}
