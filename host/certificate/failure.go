package certificate

import (
	"fmt"

	"github.com/sealhost/sealhost/interceptor"
)

// A Reason is the code for one way in which a run can fail.
type Reason string

// The reasons.
const (
	NotFound         Reason = "not_found"
	Malformed        Reason = "malformed"
	Unsigned         Reason = "unsigned"
	BadSignature     Reason = "bad_signature"
	UnknownIdentity  Reason = "unknown_identity"
	RevokedKey       Reason = "revoked_key"
	MissingSigner    Reason = "missing_signer"
	RunIDMismatch    Reason = "run_id_mismatch"
	TraceMismatch    Reason = "trace_mismatch"
	SealMismatch     Reason = "seal_mismatch"
	EvidenceMissing  Reason = "evidence_missing"
	EvidenceMismatch Reason = "evidence_mismatch"
	EvidenceUnlisted Reason = "evidence_unlisted"
	PathEscape       Reason = "path_escape"
	Expired          Reason = "expired"
	NotYetValid      Reason = "not_yet_valid"
	NotCompliant     Reason = "not_compliant"
	CommitMismatch   Reason = "commit_mismatch"
	Quorum           Reason = "quorum"
	NotAudited       Reason = "not_audited"
	NotApproved      Reason = "not_approved"
)

// A Failure is a negative verdict. Any other error means that there is none.
type Failure struct {
	Reason Reason `json:"reason"`
	Detail string `json:"detail"`
}

// Error returns the detail.
func (f *Failure) Error() string { return f.Detail }

func failf(reason Reason, format string, args ...any) *Failure {
	return &Failure{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// printableLine makes a whole message short and safe to print.
func printableLine(s string) string { return interceptor.Excerpt(s, 1000) }
