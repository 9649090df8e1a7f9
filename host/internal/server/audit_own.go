package server

import (
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/interceptor"
)

// maxOwnScan is how long a page that has some entries waits for more.
const maxOwnScan = 2 * time.Second

// entries returns up to limit lines in the scope, from start on. It returns none
// only if the chain has no more.
func (c *call) entries(within access.Scope, start int64, limit int) ([][]byte, error) {
	if within == nil || limit == 0 {
		return c.host.Notary.Entries(c.ctx, start, limit)
	}
	var found [][]byte
	for began := time.Now(); len(found) == 0 || time.Since(began) < maxOwnScan; {
		if err := c.ctx.Err(); err != nil {
			return nil, interceptor.Errorf(interceptor.Unavailable, "the caller has no entry before %d, and the time ran out: %w", start, err).
				WithHint("go on with start=%d, or use /v1/audit/log", start)
		}
		lines, err := c.host.Notary.Entries(c.ctx, start, maxPage)
		if err != nil || len(lines) == 0 {
			return found, err
		}
		for _, line := range lines {
			if within.Shows(line) {
				found = append(found, line)
			}
			if len(found) == limit {
				return found, nil
			}
		}
		start += int64(len(lines))
	}
	return found, nil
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
