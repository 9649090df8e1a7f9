package certificate

import (
	"errors"
	"fmt"

	"github.com/sealhost/sealhost/host/internal/text"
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

// reasonOf returns the reason of the Failure in err's chain, or "".
func reasonOf(err error) Reason {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f.Reason
	}
	return ""
}

// printableName makes a name or value from a document short and safe to print.
func printableName(s string) string { return clipPrintable(s, 300) }

// printableLine makes a whole message short and safe to print.
func printableLine(s string) string { return clipPrintable(s, 1000) }

func clipPrintable(s string, limit int) string {
	if len(s) > limit {
		s = text.Clip(s, limit)
	}
	return interceptor.Printable(s)
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
