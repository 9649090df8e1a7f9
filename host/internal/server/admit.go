package server

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/record/caller"
)

// statusCallerLeft is counted, as in nginx, for a caller who hung up. That is no
// failure of the server's.
const statusCallerLeft = 499

func (s *Server) handler(rt route) http.HandlerFunc {
	count := s.metrics.requestCounter(rt.Path)
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{Server: s, generation: s.acquire(), w: w, r: r, ctx: r.Context(), status: http.StatusOK}
		defer c.release()
		if err := c.run(&rt); err != nil {
			c.fail(&rt, err)
		}
		if c.status >= http.StatusInternalServerError && r.Context().Err() != nil {
			c.status = statusCallerLeft
		}
		count(c.status)
	}
}

// run takes a request through all that its row says, and then to its handler.
func (c *call) run(rt *route) error {
	timeout := c.timeout
	if rt.hashes {
		timeout = max(timeout, hashingTimeout)
	}
	// The server has no such deadlines of its own, as they depend on the route.
	now, control := time.Now(), http.NewResponseController(c.w)
	_ = control.SetWriteDeadline(now.Add(timeout + headerTimeout))
	if c.r.ContentLength != 0 {
		_ = control.SetReadDeadline(now.Add(c.timeout))
	}
	c.w.Header()["X-Content-Type-Options"] = noSniff
	ctx, cancel := context.WithTimeout(c.r.Context(), timeout)
	defer cancel()
	c.ctx = ctx
	defer c.endTurn()

	if rt.page {
		if err := c.guardPage(); err != nil {
			return err
		}
	}
	if err := c.admit(rt); err != nil {
		return err
	}
	if err := c.readQuery(rt); err != nil {
		return err
	}
	if rt.pool != nil {
		if err := c.hold(rt.pool.enter(ctx)); err != nil {
			return err
		}
	}
	return rt.handle(c)
}

// admit lets in only a caller who has an action that the row needs.
func (c *call) admit(rt *route) error {
	if rt.needs[0] == access.Public || (rt.needs[0] == access.PublicRuns && c.asksForPublicRuns()) {
		return nil
	}
	anonymous := c.ctx
	if err := c.authenticate(rt); err != nil {
		return err
	}
	if rt.writes {
		if err := c.recordConfig(anonymous); err != nil {
			return err
		}
	}
	reason := c.caller.Permit(rt.needs...)
	if reason == nil {
		return nil
	}
	refused := &api.SignRequest{}
	if rt.about != nil {
		if req, err := rt.about(c); err == nil {
			refused = req
		}
	}
	return c.refuse(rt.needs[0], refused, reason)
}

func (c *call) authenticate(rt *route) (err error) {
	var who *access.Caller
	var auth *audit.Auth
	if rt.page {
		who, auth, err = c.resume()
	} else {
		who, auth, err = c.callers.Identify(c.r)
	}
	if errors.Is(err, access.ErrStranger) {
		if !rt.page {
			c.metrics.strangers.Inc()
			c.w.Header().Set("WWW-Authenticate", `Bearer realm="sealhost"`)
		}
		return &statusError{http.StatusUnauthorized, err}
	} else if err != nil {
		return err
	}
	c.caller = who
	if who.Spend(1) == 0 {
		c.retryAfter, err = who.OverRate()
		return err
	}
	c.ctx = caller.WithAuth(c.ctx, who.Name, auth)
	return nil
}

// readQuery refuses what the route would have to ignore, since the answer would then
// be to another question.
func (c *call) readQuery(rt *route) (err error) {
	if c.r.URL.RawQuery == "" || rt.Method == "" {
		return nil
	}
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("the query cannot be read: %.200v", err)
	}
	for name, values := range c.query {
		switch {
		case rt.page: // a provider adds its own, and the record's page judges its filters
		case !slices.Contains(rt.params, name) && len(rt.params) == 0:
			return invalid("unknown parameter %.40q: this route takes none", name)
		case !slices.Contains(rt.params, name):
			return invalid("unknown parameter %.40q", name).
				WithHint("this route takes %s", strings.Join(rt.params, ", "))
		case len(values) > 1 && name != "identity":
			return invalid("%.40q needs one value", name)
		}
	}
	return nil
}

// use is how a handler says which identity is meant, and what for.
func (c *call) use(req *api.SignRequest) error {
	action := access.ActionFor(req.Purpose)
	return c.refuse(action, req, c.caller.PermitFor(action, req.Identity))
}

// refuse records the reason, unless it is nil, before it is returned.
func (c *call) refuse(action api.Action, req *api.SignRequest, reason error) error {
	if reason == nil {
		return nil
	}
	if err := c.host.RecordRefusal(c.ctx, action, req, reason); err != nil {
		return err
	}
	return reason
}

func getCaller(c *call) error { return reply(c, c.caller.Caller) }
