package server

import (
	"path"
	"slices"
)

// publicRuns returns the patterns of the runs that strangers may see.
func (c *call) publicRuns() []string {
	settings := &c.cfg.Server
	if settings.PublicRuns == nil && c.onLoopback.Load() && !settings.BehindProxy {
		return []string{"*"}
	}
	return settings.PublicRuns
}

// maySee reports whether a run exists for whoever asks.
func (c *call) maySee(runID string) bool {
	return c.caller != nil || slices.ContainsFunc(c.publicRuns(), func(pattern string) bool {
		matches, _ := path.Match(pattern, runID)
		return matches
	})
}

// asksForPublicRuns reports whether a request about runs needs no caller. It goes
// by the name alone, so that a stranger cannot tell which other runs exist.
func (c *call) asksForPublicRuns() bool {
	if slices.Contains(c.publicRuns(), "*") {
		return true
	}
	if runID := c.r.PathValue("run_id"); runID != "" {
		return c.maySee(runID)
	}
	// A known caller's list is longer, so whoever claims to be one is checked.
	claims := c.r.Header["Authorization"] != nil || (c.r.TLS != nil && len(c.r.TLS.PeerCertificates) > 0)
	return len(c.publicRuns()) > 0 && !claims
}
