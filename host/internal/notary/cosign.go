package notary

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// witnesses returns all that checkpoints go to.
func (n *Notary) witnesses() []*witness.Witness {
	if n.Panel == nil {
		return nil
	}
	return n.Panel.Witnesses
}

// cosign returns c with the cosignatures that it gets from the witnesses, and
// their answers. The only error is that of a chain which a witness has stopped.
func (n *Notary) cosign(
	ctx context.Context, volume store.Volume, c *audit.Checkpoint, witnesses []*witness.Witness,
) (*audit.Checkpoint, []witness.Answer, error) {
	if len(witnesses) == 0 {
		return c, nil, nil
	}
	answers, err := n.Panel.Cosign(ctx, volume, c, witnesses)
	if err != nil {
		return nil, nil, err
	}
	cosigned := *c
	for _, a := range answers {
		if a.Err == nil && !a.Witness.Key.Signed(cosigned.Note) {
			cosigned.Note = a.Witness.Key.Put(cosigned.Note, a.Line)
		}
	}
	return &cosigned, answers, nil
}

func overtaken(answers []witness.Answer) bool {
	return slices.ContainsFunc(answers, func(a witness.Answer) bool { return errors.Is(a.Err, witness.ErrOvertaken) })
}

// warnOfRefusals logs each witness that has not cosigned c.
func (n *Notary) warnOfRefusals(ctx context.Context, c *audit.Checkpoint, answers []witness.Answer) {
	for _, a := range answers {
		if a.Err != nil && ctx.Err() == nil {
			n.Logger.Warn("a witness lags: it has not cosigned the checkpoint", "witness", a.Witness.Key.Name(),
				"origin", c.Origin, "size", c.Size, "error", a.Err, "hint", n.hintFor(ctx, c, a.Err))
		}
	}
}

// hintFor says what to do about a witness's error.
func (n *Notary) hintFor(ctx context.Context, c *audit.Checkpoint, err error) string {
	if !errors.Is(err, witness.ErrUnregistered) {
		return "if this lasts, check its url and key under [[audit.witness]]; " +
			"a server, or the next sealhost audit checkpoint, tries again"
	}
	key := "that sealhost key show prints"
	for _, identity := range identities(c) {
		if ring, err := n.Trust.Keys.Trusted(ctx, identity); err == nil {
			if signer, verifierKey := signingKey(c, ring, identity); signer != nil {
				key = verifierKey
				break
			}
		}
	}
	return fmt.Sprintf("ask its operator to register the origin %s with the key %s", c.Origin, key)
}

// probe returns the checkpoint to ask the witnesses with: the newest by a notary,
// or else the newest by anybody, or nil.
func (n *Notary) probe(ctx context.Context, notes store.Checkpoints) (*audit.Checkpoint, error) {
	c, err := n.latestByNotary(ctx, notes)
	if c == nil && err == nil {
		return chain.Parse(notes.LatestNote(ctx))
	}
	return c, err
}

// Hold holds the chain against the witnesses, for [chain.Options.Hold].
func (n *Notary) Hold(ctx context.Context) error {
	if n.Panel == nil {
		return nil
	}
	latest, err := n.probe(ctx, n.Log.Live())
	if err != nil {
		// An older note that cannot be read is for the auditor, and stops nothing.
		latest, _ = chain.Parse(n.Log.Live().LatestNote(ctx))
	}
	return n.Panel.Hold(ctx, latest)
}

// Recall returns the error that stops the chain, if a witness has objected to it
// in any process. It asks no witness.
func (n *Notary) Recall(ctx context.Context) error {
	if n.Panel == nil {
		return nil
	}
	return n.Panel.Recall(ctx)
}

// Listen stops the chain if a witness has objected to it in another process.
func (n *Notary) Listen(ctx context.Context) {
	if store.IsLoss(n.Recall(ctx)) {
		n.Panel.Chain.Doubt()
	}
}

// CheckWitnesses asks each witness about the latest checkpoint, and stores nothing.
// It returns, by name, why a witness does not cosign it. If the chain is behind a
// witness or differs, err wraps a [*store.Loss].
func (n *Notary) CheckWitnesses(ctx context.Context) (refusals map[string]error, err error) {
	if n.Panel == nil {
		return nil, nil
	}
	latest, err := n.probe(ctx, store.ReadLive(ctx, n.Log))
	if err != nil {
		return nil, err
	}
	answers, err := n.Panel.Check(ctx, latest)
	refusals = map[string]error{}
	for _, a := range answers {
		if a.Err != nil {
			refusals[a.Witness.Key.Name()] = interceptor.Errorf(interceptor.Unavailable, "%w", a.Err).
				WithHint("%s", n.hintFor(ctx, latest, a.Err))
		}
	}
	return refusals, err
}

// Objection returns the loss of a volume that fails what the witnesses are known
// to have cosigned, or nil. It asks no witness.
func (n *Notary) Objection(ctx context.Context, volume store.Volume) (*store.Loss, error) {
	if n.Panel == nil {
		return nil, nil
	}
	return n.Panel.Against(ctx, volume)
}

// wanted returns the cosignatures that a proof should have: those that this host's
// gate demands, or else those of all its witnesses.
func (n *Notary) wanted() cosig.Policy {
	if n.Trust.Witnesses.Quorum() > 0 {
		return n.Trust.Witnesses
	}
	var keys []*cosig.Key
	for _, w := range n.witnesses() {
		keys = append(keys, w.Key)
	}
	return cosig.AllOf(keys)
}
