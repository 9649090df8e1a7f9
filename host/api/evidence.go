package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/psi"
)

// A CertifyRequest has a server certify a run in its own workspace.
type CertifyRequest struct {
	RunID     string            `json:"run_id"`
	Identity  string            `json:"identity"`
	Status    string            `json:"status"`
	Score     *float64          `json:"score"`
	Metrics   jsontext.Value    `json:"metrics"`
	PolicyRef string            `json:"policy_ref"`
	TTL       *int              `json:"ttl"`
	GitHash   string            `json:"git_hash"`
	PQC       bool              `json:"pqc"`
	Prehash   bool              `json:"prehash"`
	Metadata  map[string]string `json:"metadata"`
}

// Certified is the answer of [Certify].
type Certified struct {
	Status   string         `json:"status"`
	RunID    string         `json:"run_id"`
	Manifest jsontext.Value `json:"manifest"`
}

// A CertificatePage is the answer of [ListCertificates].
type CertificatePage struct {
	Certificates []Run `json:"certificates"`
	// Next, if there are more, is what to ask for the runs after.
	Next string `json:"next,omitzero"`
}

// A Run is one that has a certificate.
type Run struct {
	RunID string `json:"run_id"`
}

// A Verdict is the answer of [VerifyRun].
type Verdict struct {
	RunID     string         `json:"run_id"`
	Verified  bool           `json:"verified"`
	Timestamp time.Time      `json:"timestamp"`
	Method    string         `json:"method"`
	Manifest  jsontext.Value `json:"manifest"`
	Reasons   []string       `json:"reasons"`
}

// A SealRequest asks for the receipt of a digest, which is written as sha256:HEX.
type SealRequest struct {
	Digest string `json:"digest"`
}

// A SealBatchRequest asks for up to [psi.MaxBatch] receipts.
type SealBatchRequest struct {
	Digests []string `json:"digests"`
}

// A SealedBatch is the answer of [SealBatch], for the first of the digests.
type SealedBatch struct {
	Sealed []psi.Sealed `json:"sealed"`
}
