package certificate

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

// maxSkew is how far ahead of the clock a certificate may be dated.
const maxSkew = 5 * time.Minute

// VerifyOptions say what to verify, and against which policy.
type VerifyOptions struct {
	RunID string
	// Certificate, if not nil, is used in place of the stored one.
	Certificate []byte
	// At is the time to judge expiry at. The default is now.
	At time.Time
	// Registry names, for the report, where the Verifier's keys come from.
	Registry string
	// RegistryInWorkspace brings a warning, unless the policy fixes the keys.
	RegistryInWorkspace bool
	// RequirePQC demands an ML-DSA signature from each party that issued the
	// certificate. Without it, those that are present are still checked.
	RequirePQC bool
	// HideUnlisted keeps the names of files that the certificate does not list out
	// of the report's failures and warnings.
	HideUnlisted bool
	// Policy is nil to ask only if the run is authentic, whole and unexpired.
	Policy *Policy
	// Progress, if set, is told of the bytes hashed, one call at a time.
	Progress func(done, total int64)
}

// A Run is the folder that [Verify] asks about. It answers with [Report.Add],
// [Report.Skip], [Report.Warnf] and [Report.AddFile].
type Run interface {
	// Load returns the run's certificate, or nil once it has reported why there is none.
	Load(r *Report) *Certificate
	// Compare holds the run's files to the report's certificate.
	Compare(ctx context.Context, r *Report)
}

// Verify runs every check that it can on a run.
//
// A run that fails is a report that is not OK, and no error. If a check could
// not finish, there is both a report, which is not OK, and an error. Bad
// options are an error of kind Invalid, with no report.
func Verify(ctx context.Context, run Run, verifier Verifier, opts VerifyOptions) (*Report, error) {
	if opts.RunID == "" {
		return nil, vc.CheckRunID(opts.RunID)
	}
	policy := opts.Policy
	if policy == nil {
		policy = new(Policy)
	}
	if err := policy.Validate(); err != nil {
		return nil, err
	}
	r := newReport(opts.RunID, opts.At)
	r.Gate, r.Registry = opts.Policy != nil, printableLine(opts.Registry)
	c := run.Load(r)
	if r.Certificate = c; c == nil {
		return r.finish()
	}
	if opts.RegistryInWorkspace && !FixesKeys(policy.Signers) {
		r.Warnf("the registry is inside the workspace, so whoever can change the run can change the keys; " +
			"use --trust-root, or gate with --signer ID=KEY_ID")
	}
	var wrongRun error
	if c.RunID != opts.RunID {
		wrongRun = failf(RunIDMismatch, "the certificate is for run %s, not %s", text.Name(c.RunID), opts.RunID)
	}
	r.Add("run", c.RunID, wrongRun)
	r.checkSignatures(ctx, verifier)
	if opts.RequirePQC {
		r.checkPostQuantum()
	}
	r.checkAge()
	run.Compare(ctx, r)
	if r.Gate {
		policy.apply(ctx, r)
	}
	return r.finish()
}

// Authenticate checks c's signatures as of the given time, or now if it is
// zero, and nothing else: not c's age, and none of the run's files. The results
// are as for [Verify].
func (c *Certificate) Authenticate(ctx context.Context, verifier Verifier, at time.Time) (*Report, error) {
	r := newReport(c.RunID, at)
	r.Certificate = c
	r.checkSignatures(ctx, verifier)
	return r.finish()
}

func (r *Report) checkSignatures(ctx context.Context, verifier Verifier) {
	c := r.Certificate
	if len(c.Signatures) == 0 {
		r.Add("signature", "", failf(Unsigned, "the certificate has no signature"))
	}
	messages := map[string][]byte{}
	for _, s := range c.Signatures {
		if messages[s.Label] == nil {
			messages[s.Label] = vc.Message(s.Label, c.signed)
		}
		result := SignerResult{Identity: text.Name(s.Identity), Algorithm: text.Name(s.Label)}
		key, err := verifySignature(ctx, verifier, &Claim{
			Identity: s.Identity, RunID: c.RunID, Algorithm: s.Algorithm,
			Message: messages[s.Label], Signature: s.Bytes, SignedAt: c.Time, At: r.At,
		})
		how := ""
		if err != nil {
			err = fmt.Errorf("%s: %w", result.Identity, err)
		} else {
			result.KeyID, result.Opaque = strings.ToLower(key.KeyID), key.KeyID == ""
			result.Issuer = slices.ContainsFunc(c.issuers, func(i vc.Issuer) bool {
				return s.isBy(i) && strings.EqualFold(i.KeyID, key.KeyID)
			})
			how = "key " + vc.Abbreviate(result.KeyID)
		}
		if result.Opaque {
			how = "opaque"
			r.Warnf("the signature of %s is opaque: its interceptor vouched for it, and no public key was checked",
				result.Identity)
		}
		result.Status = r.Add("signature", fmt.Sprintf("%s (%s, %s)", result.Identity, result.Algorithm, how), err)
		r.Signers = append(r.Signers, result)
	}
	if len(c.issuers) > 0 {
		r.checkIssuers()
	}
}

func verifySignature(ctx context.Context, verifier Verifier, claim *Claim) (Key, error) {
	if len(claim.Signature) == 0 {
		return Key{}, failf(BadSignature, "the signature is empty or not hex")
	}
	key, err := verifier.Verify(ctx, claim)
	if err == nil && !strings.EqualFold(string(key.Algorithm), string(claim.Algorithm)) {
		err = failf(BadSignature, "the signature is labelled %q, but the key is for %s",
			text.Name(string(claim.Algorithm)), key.Algorithm)
	}
	return key, err
}

// checkIssuers finds a signature that was stripped, or swapped for another's.
func (r *Report) checkIssuers() {
	c := r.Certificate
	var errs []error
	for _, want := range c.issuers {
		present := false
		for i, s := range c.Signatures {
			// One that did not verify has already kept the report from being OK.
			result := r.Signers[i]
			present = present ||
				s.isBy(want) && (result.Status != Passed || strings.EqualFold(result.KeyID, want.KeyID))
		}
		if !present {
			errs = append(errs, failf(MissingSigner, "the %s signature that %s issued the certificate with is gone",
				text.Name(want.Label), text.Name(want.Identity)))
		}
	}
	r.Add("issuers", "no issuing signature is missing", errs...)
}

func (r *Report) checkAge() {
	const day = 24 * 60 * 60
	c := r.Certificate
	issued := c.Time.UTC().Format(time.RFC3339)
	seconds := r.At.Unix() - c.Time.Unix() // a Duration ends at 292 years
	if r.At.Nanosecond() < c.Time.Nanosecond() {
		seconds--
	}
	age := max(0, math.Floor(float64(seconds)/day))
	detail := fmt.Sprintf("issued %s, %s old, TTL %v", issued, text.Plural(int(age), "day"), c.ttl)
	var err error
	switch {
	case c.Time.After(r.At.Add(maxSkew)):
		err = failf(NotYetValid, "issued %s, which is later than %s", issued, r.At.Format(time.RFC3339))
	case age > c.ttl:
		err = failf(Expired, "%s", detail)
	}
	r.Add("validity", detail, err)
}
