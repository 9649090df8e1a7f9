package psi

import (
	"fmt"
	"slices"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// maxProblems bounds the problems that a report lists.
const maxProblems = 100

// A Reason is the stable code of a problem.
type Reason string

// What can be wrong with a run's records.
const (
	altered       Reason = "altered"
	leftOut       Reason = "left_out"
	moved         Reason = "moved"
	inserted      Reason = "inserted"
	brokenChain   Reason = "broken_chain" // altered or left out: the receipts cannot tell which
	Uncovered     Reason = "uncovered"
	finalMismatch Reason = "final_mismatch"
)

// What a run can lack that [VerifyOptions] demand.
const (
	notClosed  Reason = "not_closed"
	sealedLate Reason = "sealed_late"
	notSalted  Reason = "not_salted"
)

// What can be wrong with a receipt. A record can be malformed too.
const (
	malformed      Reason = "malformed"
	badSignature   Reason = "bad_signature"
	badProof       Reason = "bad_proof"
	unknownKey     Reason = "unknown_key"
	revokedKey     Reason = "revoked_key"
	keyNotValid    Reason = "key_not_valid"
	notYetValid    Reason = "not_yet_valid"
	notHybrid      Reason = "not_hybrid"
	ledgerConflict Reason = "ledger_conflict"
)

// A Problem is one way in which the evidence fails. The errors of
// [TrustAnchor.Check] and [Proof.Check] wrap one.
type Problem struct {
	Reason Reason `json:"reason"`
	// Record counts from 1, and Line is where that record starts. Where a record
	// was left out, they name the one after the gap.
	Record int `json:"record,omitzero"`
	Line   int `json:"line,omitzero"`
	// ReceiptLine is a line of the receipts file.
	ReceiptLine int    `json:"receipt_line,omitzero"`
	Message     string `json:"message"`
}

func (p *Problem) Error() string { return p.Message }

func failed(reason Reason, format string, args ...any) error {
	return interceptor.Errorf(interceptor.Denied, "%w", &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)})
}

// A Report is the verdict on a run.
type Report struct {
	OK     bool   `json:"ok"`
	Issuer string `json:"issuer"`
	// Records and Receipts count what was read, and Hybrid the valid receipts
	// that have an ML-DSA signature too.
	Records  int `json:"records"`
	Receipts int `json:"receipts"`
	Hybrid   int `json:"hybrid"`
	// Chained is true if the records are linked by prev, or there is only one.
	Chained bool `json:"chained"`
	// Closed is true if a chained run ends with a closing record that is sealed.
	Closed bool `json:"closed"`
	// EndShown is true if that record, or the final digest that was given, shows
	// that nothing was cut from the end.
	EndShown bool `json:"end_shown"`
	// Markers counts the records that hold text which was no valid record.
	Markers int `json:"markers,omitzero"`
	// Each record was first sealed by the earliest receipt that covers it.
	// FirstSealed and LastSealed are the first and the last of those times.
	FirstSealed time.Time `json:"first_sealed,omitzero"`
	LastSealed  time.Time `json:"last_sealed,omitzero"`
	FinalDigest string    `json:"final_digest,omitzero"`
	Reasons     []Reason  `json:"reasons"`
	// Problems has the first hundred, and Omitted counts the rest.
	Problems []Problem `json:"problems"`
	Omitted  int       `json:"omitted,omitzero"`
	// Warnings say what this check could not have seen.
	Warnings []string `json:"warnings"`

	timeline *timeline
}

func (r *Report) add(p Problem) {
	first := !slices.Contains(r.Reasons, p.Reason)
	if first {
		r.Reasons = append(r.Reasons, p.Reason)
	}
	if first || len(r.Problems) < maxProblems {
		r.Problems = append(r.Problems, p)
	} else {
		r.Omitted++
	}
}
