// Package notary signs checkpoints of the audit chain, proves what they cover,
// and decides whose checkpoints count. It has them cosigned and stamped too.
package notary

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A Chain is the live volume, as its writer knows it.
type Chain interface {
	Head(ctx context.Context) (journal.Head, error)
	Index() *tree.Index
	Matched(ctx context.Context, name string)
}

// A Signer runs the signing sequence.
type Signer interface {
	SigningKey(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) (*registry.Key, error)
	Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error)
}

// An Authority returns time stamps, which it has checked.
type Authority interface {
	Stamp(ctx context.Context, data []byte) ([]byte, error)
}

// A Notary is safe for concurrent use, once its fields are set.
type Notary struct {
	Log    store.Log
	Chain  Chain
	Signer Signer
	// Trust says whose checkpoints proofs should be under.
	Trust Trust
	// Identity signs unless another is named. It may be empty.
	Identity string
	// Stored, if set, is called after each new checkpoint of the live volume.
	Stored func(context.Context) error
	// Panel and Authority may be nil.
	Panel     *witness.Panel
	Authority Authority
	Logger    hclog.Logger

	tending  tending
	cosigned cosignedSizes
}

// Checkpoint signs and stores a checkpoint of the whole chain. An archive that no
// trusted checkpoint covers to its end gets one too. A witness or an authority
// that does not answer is logged, and is no error.
func (n *Notary) Checkpoint(ctx context.Context, identity string) (*audit.Checkpoint, error) {
	identity = cmp.Or(identity, n.Identity)
	if identity == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "no identity signs checkpoints").
			WithHint("set identity under [audit], or pass --identity; it needs an Ed25519 key")
	}
	c, err := api.AcrossRotations(func() (*audit.Checkpoint, error) { return n.signAll(ctx, identity) })
	if store.Differs(err) { // a verdict on the evidence, and no passing failure
		return nil, interceptor.Errorf(interceptor.Denied, "%w", err).WithHint("sealhost audit verify")
	}
	if err != nil {
		return nil, err
	}
	n.stampMissing(ctx, &round{})
	if n.Stored != nil {
		if err := n.Stored(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (n *Notary) signAll(ctx context.Context, identity string) (*audit.Checkpoint, error) {
	pen, err := n.penOf(ctx, identity)
	if err != nil {
		return nil, err
	}
	for _, archive := range store.Read(ctx, n.Log).Archives() {
		whole, err := n.archiveToSign(ctx, archive)
		if err != nil && !errors.Is(err, store.ErrMissing) { // the live chain needs its checkpoint all the more
			n.Logger.Warn("an archived chain gets no checkpoint; run sealhost audit verify", "error", err)
		} else if err == nil && whole.N > 0 {
			if err := n.closeArchive(ctx, pen, archive, whole); err != nil {
				return nil, err
			}
		}
	}
	c, answers, err := n.signLive(ctx, pen)
	if err != nil {
		return nil, err
	}
	if err := addNote(ctx, n.Log.Live(), c); err != nil {
		return nil, err
	}
	n.Chain.Matched(ctx, store.NoteName(c.Size, c.Note))
	n.warnOfRefusals(ctx, c, answers)
	n.catchUpArchives(ctx, &round{}, n.reachable(answers))
	return c, nil
}

func (n *Notary) closeArchive(ctx context.Context, pen *pen, archive store.Part, whole tlog.Tree) error {
	c, err := pen.sign(ctx, archive.Origin, whole)
	if err != nil {
		return err
	}
	c, answers, err := n.cosign(ctx, archive, c, n.witnesses())
	if err != nil {
		return err
	}
	n.warnOfRefusals(ctx, c, answers)
	return addNote(ctx, archive, c)
}

// signLive returns a cosigned checkpoint of the live volume. A witness cannot go
// back, so a checkpoint that loses the race with another process's is signed anew.
func (n *Notary) signLive(ctx context.Context, pen *pen) (*audit.Checkpoint, []witness.Answer, error) {
	const tries = 5
	for try := 1; ; try++ {
		origin, whole, err := n.liveToSign(ctx)
		if err != nil {
			return nil, nil, err
		}
		c, err := pen.sign(ctx, origin, whole)
		if err != nil {
			return nil, nil, err
		}
		began := time.Now()
		c, answers, err := n.cosign(ctx, n.Log.Live(), c, n.witnesses())
		// Each try would wait again for a witness that is slow.
		if err != nil || !overtaken(answers) || try == tries || time.Since(began) >= n.Panel.Patience {
			return c, answers, err
		}
		time.Sleep(rand.N(time.Duration(try) * 50 * time.Millisecond)) //nolint:gosec // it only parts the racers
	}
}

func addNote(ctx context.Context, notes store.Checkpoints, c *audit.Checkpoint) error {
	if err := notes.AddNote(ctx, c.Size, c.Note); err != nil {
		return fmt.Errorf("storing the checkpoint: %w", err)
	}
	return nil
}

// archiveToSign returns the tree of an archive, which is empty if a trusted
// checkpoint covers it already.
func (n *Notary) archiveToSign(ctx context.Context, archive store.Part) (whole tlog.Tree, err error) {
	end := archive.End
	if last, err := n.latestByNotary(ctx, archive); err == nil && last != nil && last.Size >= end.Size {
		if _, _, err := n.Trust.Signer(ctx, last); !keys.IsRejection(err) {
			return whole, err
		}
	}
	view, err := n.Chain.Index().ViewOf(ctx, n.Log, archive)
	if err != nil {
		return whole, err
	}
	defer view.Close()
	if view.Head.Origin != end.Origin || view.Head.Size != end.Size || view.Head.Hash != end.Hash {
		return whole, fmt.Errorf("%s is not the chain that was archived", archive.Name())
	}
	whole.N = end.Size
	whole.Hash, err = tlog.TreeHash(end.Size, view)
	return whole, err
}

// liveToSign returns the tree of the durable lines. It refuses a chain that does
// not extend its last checkpoint.
func (n *Notary) liveToSign(ctx context.Context) (origin string, whole tlog.Tree, err error) {
	last, err := chain.Parse(n.Log.Live().LatestNote(ctx))
	if err != nil {
		return "", whole, err
	}
	head, err := n.Chain.Head(ctx)
	if err != nil {
		return "", whole, err
	}
	view, err := n.Chain.Index().View(ctx)
	if err != nil {
		return "", whole, err
	}
	defer view.Close()
	if view.Head.Origin != head.Origin { // it was rolled over just now
		return n.liveToSign(ctx)
	}
	if last != nil && last.Origin == head.Origin { // the store has vetted any other
		if err := checkExtends(view, last); err != nil {
			return "", whole, err
		}
	}
	whole.N = head.Size
	whole.Hash, err = tlog.TreeHash(head.Size, view)
	return head.Origin, whole, err
}

// checkExtends returns an error unless the view begins with what c covers.
func checkExtends(view *tree.View, c *audit.Checkpoint) error {
	if same, err := chain.Extends(view, c); same || err != nil {
		return err
	}
	return interceptor.Errorf(interceptor.Denied, "the chain does not match the checkpoint of %.80q at %d lines",
		c.Origin, c.Size).
		WithHint("sealhost audit verify")
}
