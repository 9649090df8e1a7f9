package chain

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// A commit reads only the chain's ends, so damage in its middle shows only to a check
// that reads there. That check leaves a finding, which stops every process.

// Examine is for a check that has failed. Unless damage is known already, it reads
// all lines, and reports whether it has left a finding.
func (c *Chain) Examine(ctx context.Context) bool {
	if c.opts.ReadOnly || c.holdDamage(ctx) != nil {
		return false
	}
	lines, err := c.log.Live().Open(ctx)
	if err != nil {
		return false
	}
	defer lines.Close()
	summary, err := journal.Scan(store.Stream(ctx, lines), journal.Head{}, nil)
	sound := summary.Head
	if _, broken := errors.AsType[*journal.Fault](err); !broken || sound.Size == 0 {
		return false // a commit finds a bad genesis itself
	}
	defer c.Doubt()
	err = c.log.Share(ctx,
		store.Finding{Kind: store.ChainDamaged, Origin: sound.Origin, Size: sound.Size, Hash: sound.Hash})
	if err != nil {
		c.opts.Logger.Debug("cannot tell other processes that the chain is damaged", "error", err)
	}
	return err == nil
}

// Listen stops the chain if another process has found damage in it.
func (c *Chain) Listen(ctx context.Context) {
	if store.IsLoss(c.holdDamage(ctx)) {
		c.Doubt()
	}
}

// holdDamage reads again where damage was found. So putting the lines back is enough.
func (c *Chain) holdDamage(ctx context.Context) error {
	findings, err := c.log.Findings(ctx)
	findings = slices.DeleteFunc(findings, func(f store.Finding) bool { return f.Kind != store.ChainDamaged })
	if err != nil || len(findings) == 0 {
		return err
	}
	lines, err := c.log.Live().Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return nil // for the marks to judge
	} else if err != nil {
		return err
	}
	defer lines.Close()
	genesis, _ := journal.ReadGenesis(lines)
	for _, f := range findings {
		if genesis == nil || genesis.Origin != f.Origin {
			continue
		}
		err := scanAround(lines, f.Origin, f.Size)
		if fault, ok := errors.AsType[*journal.Fault](err); ok {
			return store.Chain.Stopped(c.log.Live().Name(),
				&store.Loss{Problem: "is damaged: " + fault.Error(), Differs: true})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// scanAround checks the links on both sides of the last of the first size lines.
func scanAround(lines store.Snapshot, origin string, size int64) error {
	var from journal.Head
	line, end, err := journal.Seek(lines, lines.Size(), size-2)
	if err != nil {
		return err
	} else if line != nil {
		from = journal.Head{Origin: origin, Size: size - 1, Hash: sha256.Sum256(line), Offset: end}
	}
	_, err = journal.Scan(io.NewSectionReader(lines, from.Offset, lines.Size()-from.Offset), from,
		func(l *journal.Line) error {
			if l.Entry && l.Head.Size > size {
				return io.EOF
			}
			return nil
		})
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
