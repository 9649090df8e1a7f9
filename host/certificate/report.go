package certificate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// maxFailures is how many failures one check keeps.
const maxFailures = 100

// A Status is the outcome of one check.
type Status string

// The statuses. A report is OK if no check is Failed or Unfinished.
const (
	Passed     Status = "pass"
	Failed     Status = "fail"
	Skipped    Status = "skip"
	Unfinished Status = "error"
)

// A Report is a verdict and its grounds. Its lists are never nil, and its text
// is safe to print.
type Report struct {
	OK    bool   `json:"ok"`
	RunID string `json:"run_id"`
	// Gate is set if a [Policy] was applied.
	Gate bool `json:"gate"`
	// Reasons has each reason once, in the order of the checks.
	Reasons  []Reason       `json:"reasons"`
	Checks   []Check        `json:"checks"`
	Warnings []string       `json:"warnings"`
	Signers  []SignerResult `json:"signers"`
	Registry string         `json:"registry"`
	// At is the time that the certificate was judged for.
	At time.Time `json:"checked_at"`
	// Certificate is nil if there was none to parse.
	Certificate *Certificate `json:"-"`

	files []fileResult
	err   error // the first that kept a check from finishing
}

// A Check is one question about a run, and its answer.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Detail is one line. For a check that failed, it is the first failure.
	Detail string `json:"detail"`
	// Failures are the first hundred, and Omitted counts the rest.
	Failures []Failure `json:"failures"`
	Omitted  int       `json:"omitted"`
}

// A SignerResult is the verdict on the signature that has the same place in
// [Certificate.Signatures].
type SignerResult struct {
	Identity  string `json:"identity"`
	Algorithm string `json:"algorithm"`
	Status    Status `json:"status"`
	// KeyID is that of the trusted key that made the signature, if one did.
	KeyID string `json:"key_id"`
	// Issuer is set if the signed part of the certificate names the signature.
	Issuer bool `json:"issuer"`
	// Opaque is set if an interceptor vouched for it, and no public key.
	Opaque bool `json:"opaque"`
}

type fileResult struct {
	name, hash string
	status     Status
	reason     Reason
}

func newReport(runID string, at time.Time) *Report {
	if at.IsZero() {
		at = time.Now()
	}
	return &Report{
		RunID: text.Name(runID), At: at.UTC(),
		Reasons: []Reason{}, Checks: []Check{}, Warnings: []string{}, Signers: []SignerResult{},
	}
}

// Add records a check, which passes with the given detail if errs are all nil.
func (r *Report) Add(name, detail string, errs ...error) Status {
	c := Check{Name: name, Status: Passed, Detail: printableLine(detail), Failures: []Failure{}}
	for _, err := range errs {
		f, failed := errors.AsType[*Failure](err)
		switch {
		case failed:
			r.fail(&c, cmp.Or(f.Reason, BadSignature), err)
		case err != nil:
			if r.err == nil {
				r.err = err
			}
			if c.Status == Passed {
				c.Status, c.Detail = Unfinished, printableLine(err.Error())
			}
		}
	}
	r.Checks = append(r.Checks, c)
	return c.Status
}

func (r *Report) fail(c *Check, reason Reason, err error) {
	if !slices.Contains(r.Reasons, reason) {
		r.Reasons = append(r.Reasons, reason)
	}
	if len(c.Failures) == maxFailures {
		c.Omitted++
		return
	}
	c.Failures = append(c.Failures, Failure{reason, printableLine(err.Error())})
	c.Status, c.Detail = Failed, c.Failures[0].Detail
}

// Skip records a check that was not made.
func (r *Report) Skip(name, why string) {
	r.Checks = append(r.Checks, Check{Name: name, Status: Skipped, Detail: why, Failures: []Failure{}})
}

// AddFile records the verdict on a file, for the page. One that matches has no reason.
func (r *Report) AddFile(name, hash string, status Status, reason Reason) {
	r.files = append(r.files, fileResult{name, hash, status, reason})
}

// Warnf records a warning.
func (r *Report) Warnf(format string, args ...any) {
	r.Warnings = append(r.Warnings, printableLine(fmt.Sprintf(format, args...)))
}

// finish gives the verdict.
func (r *Report) finish() (*Report, error) {
	r.OK = len(r.Reasons) == 0 && r.err == nil
	if r.err != nil {
		// The kind of the cause is kept, so that bad settings are told from an outage.
		return r, interceptor.Errorf(interceptor.KindOf(r.err), "could not finish verifying: %w", r.err)
	}
	return r, nil
}
