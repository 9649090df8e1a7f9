package server

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/interceptor"
)

// A route is one row of the API.
type route struct {
	api.Route
	// needs has the actions of which a caller must have one, or else one of
	// [access.Public], [access.PublicRuns] and [access.Known].
	needs []api.Action
	// writes marks the routes that add to the record.
	writes bool
	handle func(*call) error

	// params are the names that its query may have.
	params []string
	// about, if set, describes the request for the entry of a caller who lacks the action.
	about func(*call) (*api.SignRequest, error)
	// agentV routes also answer under /api, and hashes marks those that read a whole run.
	agentV, hashes bool
	// pool is where it waits its turn: nil for signing and for what costs nothing.
	pool *pool
	// page marks the console's rows. They go by a session, and answer in HTML.
	page bool
}

func needs(actions ...api.Action) []api.Action { return actions }

// Who may do the same in the API and in the console.
var (
	auditors = needs(api.ActionAudit, api.ActionAuditOwn)
	// parties are those who can make a request for approval, or decide one.
	parties        = needs(api.ActionApprove, api.ActionSign, api.ActionCertify, api.ActionAdmin)
	passkeyKeepers = needs(api.ActionAdmin, api.ActionApprove)
	passkeyReaders = needs(api.ActionAdmin, api.ActionApprove, api.ActionAudit)
)

func (s *Server) routes() []route {
	var (
		public, runs, known = needs(access.Public), needs(access.PublicRuns), needs(access.Known)
		approver, sealer    = needs(api.ActionApprove), needs(api.ActionSeal)
		signer, exporter    = needs(api.ActionSign, api.ActionCertify), needs(api.ActionAudit)
		l                   = &s.load
	)
	return []route{
		{Route: api.Sign, needs: signer, writes: true, handle: sign, about: toSign},

		{Route: api.SignBatch, needs: signer, writes: true, handle: signBatch, about: toSignBatch},
		{Route: api.ListKeys, needs: known, handle: listKeys, pool: l.reading},
		{Route: api.ChangeKey, needs: needs(api.ActionAdmin), writes: true, handle: changeKey, about: toChange},
		{Route: api.GetKeyring, needs: known, handle: getKeyring},
		{Route: api.StateKeys, needs: known, writes: true, handle: stateKeys},
		{Route: api.GetPublicKey, needs: public, handle: getPublicKey, agentV: true},
		{Route: api.GetKeySet, needs: public, handle: getKeySet},

		{
			Route: api.Certify, needs: needs(api.ActionCertify), writes: true, handle: certify,
			about: toCertify, agentV: true, hashes: true,
		},
		{
			Route: api.ListCertificates, needs: runs, handle: listCertificates,
			params: []string{"after", "limit"}, agentV: true, pool: l.downloading,
		},
		{Route: api.GetCertificate, needs: runs, handle: getCertificate, agentV: true, pool: l.downloading},
		{Route: api.VerifyRun, needs: runs, handle: verifyRun, agentV: true, hashes: true, pool: l.verifying},

		{Route: api.Seal, needs: sealer, writes: true, handle: seal, about: toSeal},
		{Route: api.SealBatch, needs: sealer, writes: true, handle: sealBatch, about: toSeal},
		{Route: api.GetReceiptProof, needs: public, handle: getReceiptProof, params: receiptParams, pool: l.reading},
		{Route: api.GetTrustAnchor, needs: public, handle: getTrustAnchor},

		{Route: api.GetHead, needs: needs(api.ActionCertify, api.ActionAudit), handle: getHead},
		{Route: api.GetCheckpoint, needs: public, handle: getCheckpoint, pool: l.reading},
		{Route: api.GetEntries, needs: auditors, handle: getEntries, params: entriesParams, pool: l.auditing},
		{Route: api.GetLog, needs: auditors, handle: getLog, params: logParams, pool: l.auditing},
		{Route: api.GetProof, needs: auditors, handle: getAuditProof, params: proofParams, pool: l.proving},
		{Route: api.GetExport, needs: exporter, handle: getExport, params: pieceParams[:1], pool: l.auditing},
		{Route: api.GetExportLines, needs: exporter, handle: getExportLines, params: pieceParams, pool: l.auditing},
		{Route: api.GetExportNotes, needs: exporter, handle: getExportNotes, params: notesParams, pool: l.auditing},

		{Route: api.ListApprovals, needs: approver, handle: listApprovals, pool: l.reading},
		{Route: api.GetApproval, needs: parties, handle: getApproval, about: toDecide, pool: l.reading},
		{Route: api.RequestWindow, needs: signer, writes: true, handle: requestWindow},
		{Route: api.Withdraw, needs: parties, writes: true, handle: withdraw, about: toDecide},
		{Route: api.Decide, needs: approver, writes: true, handle: decideApproval, about: toDecide},
		{Route: api.ListPasskeys, needs: passkeyReaders, handle: listPasskeys, pool: l.reading},
		{Route: api.ChangePasskey, needs: passkeyKeepers, writes: true, handle: changePasskey},

		{Route: api.GetCaller, needs: known, handle: getCaller},
		{Route: api.GetHealth, needs: public, handle: getHealth},
		{Route: api.GetReadiness, needs: public, handle: getReadiness},
		{Route: api.GetMetrics, needs: public, handle: getMetrics},
		{Route: api.GetOpenAPI, needs: public, handle: getOpenAPI},
	}
}

// newMux refuses a row that does not say who may use it.
func (s *Server) newMux(routes []route) (*http.ServeMux, error) {
	mux, methods := http.NewServeMux(), map[string][]string{}
	for _, rt := range routes {
		if len(rt.needs) == 0 {
			return nil, fmt.Errorf("the route %s %s names no action", rt.Method, rt.Path)
		}
		paths := []string{rt.Path}
		if rt.agentV {
			paths = append(paths, "/api"+rt.Path)
		}
		for _, path := range paths {
			mux.Handle(rt.Method+" "+path, s.handler(rt))
			if !rt.page {
				methods[path] = append(methods[path], rt.Method)
			}
		}
	}
	for path, allowed := range methods {
		mux.Handle(path, s.handler(noRoute(strings.TrimPrefix(path, "/api"), func(c *call) error {
			c.w.Header().Set("Allow", strings.Join(allowed, ", "))
			return &statusError{
				http.StatusMethodNotAllowed, invalid("this route takes %s", strings.Join(allowed, " or ")),
			}
		})))
	}
	mux.Handle("GET /{$}", http.RedirectHandler(console.Root, http.StatusSeeOther))
	noPage := noRoute("other", func(*call) error { return interceptor.Errorf(interceptor.NotFound, "no such page") })
	noPage.page = true
	mux.Handle(console.Root, s.handler(noPage))
	mux.Handle("/", s.handler(noRoute("other", func(*call) error {
		// Not of kind NotFound, which a client with a wrong URL would take for a missing key.
		return &statusError{http.StatusNotFound, interceptor.Errorf(interceptor.Unsupported, "no such route").
			WithHint("check the server's URL; /openapi.yaml lists the routes")}
	})))
	return mux, nil
}

// noRoute returns the row, without a method, for requests that no other has.
func noRoute(path string, handle func(*call) error) route {
	return route{Route: api.Route{Path: path}, needs: needs(access.Public), handle: handle}
}
