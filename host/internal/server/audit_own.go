package server

import (
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/interceptor"
)

// entries returns up to limit lines in the scope, from start on. It returns none
// only if the chain has no more.
func (c *call) entries(within access.Scope, start int64, limit int) ([][]byte, error) {
	if within == nil {
		return c.host.Notary.Entries(c.ctx, start, limit)
	}
	return c.host.Finder().Within(c.ctx, start, limit, within)
}

// proveEntry looks at the entry first, since the reasons for which a proof can
// fail would tell of one that is outside the scope.
func (c *call) proveEntry(within access.Scope, seq int64) (*audit.Proof, error) {
	if within == nil {
		return c.host.ProveEntry(c.ctx, seq, nil)
	}
	absent := interceptor.Errorf(interceptor.NotFound, "the chain has no entry %d of this caller's identities", seq)
	lines, err := c.host.Notary.Entries(c.ctx, seq, 1)
	if err != nil {
		return nil, err
	}
	if len(lines) == 0 || !within.Shows(lines[0]) {
		return nil, absent
	}
	proof, err := c.host.ProveEntry(c.ctx, seq, nil)
	if err == nil && !within.Shows([]byte(proof.Entry)) { // the chain was rolled over meanwhile
		return nil, absent
	}
	return proof, err
}
