// Package api declares each request and answer of the HTTP API once, for the
// server, its client and the commands. /openapi.yaml specifies them.
package api

import "github.com/sealhost/sealhost/interceptor"

// A Route is a method and a path. A part of the path in braces is a variable.
type Route struct{ Method, Path string }

// The routes.
var (
	Sign      = Route{"POST", "/v1/sign"}
	SignBatch = Route{"POST", "/v1/sign-batch"}

	ListKeys     = Route{"GET", "/v1/keys"}
	StateKeys    = Route{"POST", "/v1/keys/statement"}
	ChangeKey    = Route{"POST", "/v1/keys"}
	GetKeyring   = Route{"GET", "/v1/identity/{id}/keys"}
	GetPublicKey = Route{"GET", "/v1/identity/{id}/public_key"}
	GetKeySet    = Route{"GET", "/v1/identity/{id}/jwks.json"}

	Certify          = Route{"POST", "/v1/certify"}
	ListCertificates = Route{"GET", "/v1/certificates"}
	GetCertificate   = Route{"GET", "/v1/certificates/{run_id}"}
	VerifyRun        = Route{"GET", "/v1/verify/{run_id}"}

	Seal            = Route{"POST", "/v1/psi/seal"}
	SealBatch       = Route{"POST", "/v1/psi/seal-batch"}
	GetReceiptProof = Route{"GET", "/v1/psi/proof"}
	GetTrustAnchor  = Route{"GET", "/.well-known/apex-psi-trust-anchor.json"}

	GetHead       = Route{"GET", "/v1/audit/head"}
	GetCheckpoint = Route{"GET", "/v1/audit/checkpoint"}
	GetEntries    = Route{"GET", "/v1/audit/entries"}
	GetLog        = Route{"GET", "/v1/audit/log"}
	GetProof      = Route{"GET", "/v1/audit/proof"}

	GetExport      = Route{"GET", "/v1/audit/export"}
	GetExportLines = Route{"GET", "/v1/audit/export/lines"}
	GetExportNotes = Route{"GET", "/v1/audit/export/checkpoints"}

	ListApprovals = Route{"GET", "/v1/approvals"}
	GetApproval   = Route{"GET", "/v1/approvals/{id}"}
	RequestWindow = Route{"POST", "/v1/approvals"}
	Withdraw      = Route{"POST", "/v1/approvals/{id}/withdraw"}
	Decide        = Route{"POST", "/v1/approvals/{id}"}

	ListPasskeys  = Route{"GET", "/v1/passkeys"}
	ChangePasskey = Route{"POST", "/v1/passkeys/{id}"}

	GetCaller    = Route{"GET", "/v1/caller"}
	GetHealth    = Route{"GET", "/healthz"}
	GetReadiness = Route{"GET", "/readyz"}
	GetMetrics   = Route{"GET", "/metrics"}
	GetOpenAPI   = Route{"GET", "/openapi.yaml"}
)

// An Error is the body of every answer whose status is not 200.
type Error struct {
	Error string           `json:"error"`
	Kind  interceptor.Kind `json:"kind"`
	Hint  string           `json:"hint,omitzero"`
	// ApprovalID and ApprovalState are set if a signature needs approval.
	ApprovalID    string `json:"approval_id,omitzero"`
	ApprovalState string `json:"approval_state,omitzero"`
	// ApprovalURL is the request's page, if the server knows its own address.
	ApprovalURL string `json:"approval_url,omitzero"`
}

// Readiness is the answer of [GetReadiness].
type Readiness struct {
	Ready  bool            `json:"ready"`
	Checks map[string]bool `json:"checks"`
	// Error and Kind are as in an [Error], if it is not ready.
	Error string           `json:"error,omitzero"`
	Kind  interceptor.Kind `json:"kind,omitzero"`
}
