package chain

import (
	"cmp"
	"context"
	"sync"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// Ready returns nil if the chain can take an entry. It costs nothing while the
// last commit stands as a success.
func (c *Chain) Ready(ctx context.Context) error {
	if err := c.admit(ctx); err != nil {
		return err
	}
	if err := c.log.Ready(ctx); err != nil {
		return c.noteLoss(err)
	}
	return c.forgetFailed(ctx)
}

// forgetFailed takes out of [Chain.Recent] what a failed commit did not write.
// A pin that was lost would otherwise count as recorded.
func (c *Chain) forgetFailed(ctx context.Context) error {
	if !c.ahead.Load() {
		return nil
	}
	_, err := c.writing.readLive(ctx)
	if err == nil {
		c.ahead.Store(false)
	}
	return err
}

// Head checks the chain, and returns its head. Every line up to it is durable.
func (c *Chain) Head(ctx context.Context) (journal.Head, error) {
	if err := c.admit(ctx); err != nil {
		return journal.Head{}, err
	}
	head, err := c.log.Head(ctx)
	return head, c.noteLoss(err)
}

// Doubt has the chain held against all that is known again, before its next entry.
func (c *Chain) Doubt() { c.admitted.Store(false) }

func (c *Chain) noteLoss(err error) error {
	if err != nil && store.IsLoss(err) {
		c.Doubt()
	}
	return err
}

// admit runs the checks that come before a process's first entry. Callers who
// wait together share one run, which goes on if they leave.
func (c *Chain) admit(ctx context.Context) error {
	if c.admitted.Load() {
		return nil
	}
	select {
	case result := <-c.admission.DoChan("", func() (any, error) { return nil, c.runAdmission() }):
		if result.Err == nil && c.opts.Admitted != nil {
			c.opts.Admitted(ctx)
		}
		return result.Err
	case <-ctx.Done():
		return store.GaveUp(ctx)
	}
}

func (c *Chain) runAdmission() error {
	if c.admitted.Load() {
		return nil
	}
	if c.opts.Meanwhile != nil {
		var beside sync.WaitGroup
		beside.Go(func() { c.opts.Meanwhile(c.ctx) })
		defer beside.Wait()
	}
	// The store holds the chain against its own marks in every commit, so Head is the
	// last source. It ends a torn write, and so is kept from a chain that another has
	// stopped, unless the marks fail too: the store may then have lines to rescue.
	err := c.Check(c.ctx)
	if err == nil || c.holdMarks(c.ctx) != nil {
		_, headErr := c.log.Head(c.ctx)
		err = cmp.Or(headErr, err)
	}
	if err != nil {
		return err
	}
	c.cacheDurable()
	c.admitted.Store(true)
	return nil
}
