package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	who "github.com/sealhost/sealhost/host/internal/caller"
	"github.com/sealhost/sealhost/interceptor"
)

// statusCallerLeft is counted, as in nginx, for a caller who hung up. That is no
// failure of the server's.
const statusCallerLeft = 499

// A route is one row of the API.
type route struct {
	method, path string
	// private routes need a known caller. Their handlers check what it may do.
	private bool
	// ofRuns routes are private too, but for the runs that are public.
	ofRuns bool
	// agentV routes also answer under /api.
	agentV bool
	// hashes marks the routes that read a whole run.
	hashes bool
	// pool is where it waits its turn: nil for signing and for what costs nothing.
	pool   *pool
	handle func(*call) error
}

func (s *Server) routes() []route {
	const get, post = http.MethodGet, http.MethodPost
	l := &s.load
	return []route{
		{
			method: get, path: "/v1/certificates", agentV: true, ofRuns: true,
			pool: l.downloading, handle: listCertificates,
		},
		{
			method: get, path: "/v1/certificates/{run_id}", agentV: true, ofRuns: true,
			pool: l.downloading, handle: getCertificate,
		},
		{
			method: get, path: "/v1/verify/{run_id}", agentV: true, ofRuns: true, hashes: true,
			pool: l.verifying, handle: verifyRun,
		},
		{method: get, path: "/v1/identity/{id}/public_key", agentV: true, handle: getPublicKey},
		{method: get, path: "/v1/identity/{id}/jwks.json", handle: getKeySet},
		{method: post, path: "/v1/keys/statement", private: true, handle: stateKeys},
		{method: post, path: "/v1/certify", agentV: true, private: true, hashes: true, handle: certify},
		{method: post, path: "/v1/sign", private: true, handle: sign},
		{method: post, path: "/v1/psi/seal", private: true, handle: seal},
		{method: post, path: "/v1/psi/seal-batch", private: true, handle: sealBatch},
		{method: get, path: "/v1/psi/proof", pool: l.reading, handle: getReceiptProof},
		{method: get, path: "/.well-known/apex-psi-trust-anchor.json", handle: getTrustAnchor},
		{method: get, path: "/v1/audit/checkpoint", pool: l.reading, handle: getCheckpoint},
		{method: get, path: "/v1/audit/entries", private: true, pool: l.auditing, handle: getEntries},
		{method: get, path: "/v1/audit/log", private: true, pool: l.auditing, handle: getLog},
		{method: get, path: "/v1/audit/proof", private: true, pool: l.auditing, handle: getAuditProof},
		{method: get, path: "/v1/approvals", private: true, pool: l.reading, handle: listApprovals},
		{method: get, path: "/v1/approvals/{id}", private: true, pool: l.reading, handle: getApproval},
		{method: post, path: "/v1/approvals/{id}", private: true, handle: decideApproval},
		{method: get, path: "/healthz", handle: getHealth},
		{method: get, path: "/readyz", handle: getReadiness},
		{method: get, path: "/metrics", handle: getMetrics},
		{method: get, path: "/openapi.yaml", handle: getOpenAPI},
	}
}

func (s *Server) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	taken := map[string]bool{}
	for _, rt := range s.routes() {
		// The first route of a path also answers the methods that none has.
		if taken[rt.path] {
			mux.Handle(rt.method+" "+rt.path, s.handler(rt))
			continue
		}
		taken[rt.path] = true
		mux.Handle(rt.path, s.handler(rt))
		if rt.agentV {
			mux.Handle("/api"+rt.path, s.handler(rt))
		}
	}
	mux.Handle("/", s.handler(route{path: "other", handle: func(*call) error {
		// Not of kind NotFound, which a client with a wrong URL would take for a missing key.
		return &statusError{http.StatusNotFound, interceptor.Errorf(interceptor.Unsupported, "no such route").
			WithHint("check the server's URL; /openapi.yaml lists the routes")}
	}}))
	return mux
}

func (s *Server) handler(rt route) http.HandlerFunc {
	count := s.metrics.requestCounter(rt.path)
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

// run takes a request through the checks that every route shares.
func (c *call) run(rt *route) (err error) {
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

	method := c.r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if rt.method != "" && method != rt.method {
		c.w.Header().Set("Allow", rt.method)
		return &statusError{http.StatusMethodNotAllowed, interceptor.Errorf(interceptor.Invalid, "this route takes %s", rt.method)}
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), timeout)
	defer cancel()
	c.ctx = ctx
	if rt.private || (rt.ofRuns && !c.asksForPublicRuns()) {
		if err := c.authenticate(); err != nil {
			return err
		}
		if method == http.MethodPost {
			if err := c.recordConfig(ctx); err != nil {
				return err
			}
		}
	}
	defer c.endTurn()
	if rt.pool != nil {
		if err := c.hold(rt.pool.enter(ctx)); err != nil {
			return err
		}
	}
	return rt.handle(c)
}

func (c *call) authenticate() (err error) {
	var auth *audit.Auth
	if c.tls != nil {
		c.caller, auth, err = c.callers.identify(c.r, c.tls.ClientCAs)
	} else {
		c.caller, auth, err = c.callers.identify(c.r, nil)
	}
	if errors.Is(err, errStranger) {
		c.metrics.strangers.Inc()
		c.w.Header().Set("WWW-Authenticate", `Bearer realm="sealhost"`)
	}
	if refusal, ok := errors.AsType[*tokenRefusal](err); ok && c.callers.logBudget.Allow() {
		c.log.Warn("refused an OIDC token", "issuer", forLog(refusal.issuer), "cause", forLog(refusal.cause))
	}
	if err != nil {
		return err
	}
	if limiter := c.caller.limiter; limiter != nil && !limiter.Allow() {
		c.retryAfter = time.Duration(float64(time.Second) / max(float64(limiter.Limit()), 1e-6))
		return interceptor.Errorf(interceptor.Throttled, "the caller %s is over its rate of %g a second", c.caller.Name, limiter.Limit())
	}
	auth.Peer = c.r.RemoteAddr
	if c.cfg.Server.BehindProxy {
		auth.ProxyForwardedFor = forwardedFor(c.r)
	}
	c.ctx = who.WithAuth(c.ctx, c.caller.Name, auth)
	return nil
}

// authorize records a refusal before it is returned.
func (c *call) authorize(action string, req *host.SignRequest, identities ...string) error {
	return c.refuse(action, req, c.caller.permit(action, identities...))
}

func (c *call) refuse(action string, req *host.SignRequest, reason error) error {
	if reason == nil {
		return nil
	}
	if err := c.host.RecordRefusal(c.ctx, action, req, reason); err != nil {
		return err
	}
	return reason
}
