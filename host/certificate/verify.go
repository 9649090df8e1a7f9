package certificate

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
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

// Verify runs every check that it can on a run, and writes nothing.
//
// A run that fails is a report that is not OK, and no error. If a check could
// not finish, there is both a report, which is not OK, and an error. Bad
// options are an error of kind Invalid, with no report.
func (s Store) Verify(ctx context.Context, verifier Verifier, opts VerifyOptions) (*Report, error) {
	if opts.RunID == "" {
		return nil, checkRunID(opts.RunID)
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
	if !s.load(r, opts) {
		return r.finish()
	}
	c := r.Certificate
	if opts.RegistryInWorkspace && !FixesKeys(policy.Signers) {
		r.warnf("the registry is inside the workspace, so whoever can change the run can change the keys; " +
			"use --trust-root, or gate with --signer ID=KEY_ID")
	}
	var wrongRun error
	if c.RunID != opts.RunID {
		wrongRun = failf(RunIDMismatch, "the certificate is for run %s, not %s", printableName(c.RunID), opts.RunID)
	}
	r.check("run", c.RunID, wrongRun)
	r.checkSignatures(ctx, verifier)
	if opts.RequirePQC {
		r.checkPostQuantum()
	}
	r.checkAge()
	s.checkFiles(ctx, r, opts)
	if r.Gate {
		policy.apply(ctx, r)
	}
	return r.finish()
}

// Authenticate checks c's signatures as of the given time, or now if it is
// zero, and nothing else: not c's age, and none of the run's files. The results
// are as for [Store.Verify].
func (c *Certificate) Authenticate(ctx context.Context, verifier Verifier, at time.Time) (*Report, error) {
	r := newReport(c.RunID, at)
	r.Certificate = c
	r.checkSignatures(ctx, verifier)
	return r.finish()
}

// load finds and parses the certificate, and reports whether there is one.
func (s Store) load(r *Report, opts VerifyOptions) bool {
	data, source := opts.Certificate, "as given"
	var err error
	if !isPlainName(opts.RunID) {
		err = failf(PathEscape, "the run ID %s is not the name of a folder inside %s", printableName(opts.RunID), s.Runs)
	} else if data == nil {
		data, source, err = s.read(opts.RunID)
	}
	if err == nil {
		r.Certificate, err = Parse(data)
	}
	if r.check("certificate", source, err) != Passed {
		return false
	}
	if source == s.manifestPath(opts.RunID) {
		duplicate, err := s.readCopy(opts.RunID)
		if reasonOf(err) != NotFound && !bytes.Equal(duplicate, data) {
			r.warnf("the copy %s differs from %s, which is the one that was checked", s.copyPath(opts.RunID), manifestName)
		}
	}
	return true
}

func (r *Report) checkSignatures(ctx context.Context, verifier Verifier) {
	c := r.Certificate
	if len(c.Signatures) == 0 {
		r.check("signature", "", failf(Unsigned, "the certificate has no signature"))
	}
	messages := map[string][]byte{}
	for _, s := range c.Signatures {
		if messages[s.Label] == nil {
			messages[s.Label] = message(s.Label, c.signed)
		}
		result := SignerResult{Identity: printableName(s.Identity), Algorithm: printableName(s.Label)}
		key, err := verifySignature(ctx, verifier, &Claim{
			Identity: s.Identity, RunID: c.RunID, Algorithm: s.Algorithm,
			Message: messages[s.Label], Signature: s.Bytes, SignedAt: c.Time, At: r.At,
		})
		how := ""
		if err != nil {
			err = fmt.Errorf("%s: %w", result.Identity, err)
		} else {
			result.KeyID, result.Opaque = strings.ToLower(key.KeyID), key.KeyID == ""
			result.Issuer = slices.ContainsFunc(c.issuers, func(i issuer) bool {
				return i.made(s) && strings.EqualFold(i.KeyID, key.KeyID)
			})
			how = "key " + abbreviate(result.KeyID)
		}
		if result.Opaque {
			how = "opaque"
			r.warnf("the signature of %s is opaque: its interceptor vouched for it, and no public key was checked", result.Identity)
		}
		result.Status = r.check("signature", fmt.Sprintf("%s (%s, %s)", result.Identity, result.Algorithm, how), err)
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
		err = failf(BadSignature, "the signature is labelled %q, but the key is for %s", printableName(string(claim.Algorithm)), key.Algorithm)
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
			present = present || want.made(s) && (result.Status != Passed || strings.EqualFold(result.KeyID, want.KeyID))
		}
		if !present {
			errs = append(errs, failf(MissingSigner, "the %s signature that %s issued the certificate with is gone",
				printableName(want.Label), printableName(want.Identity)))
		}
	}
	r.check("issuers", "no issuing signature is missing", errs...)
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
	detail := fmt.Sprintf("issued %s, %s old, TTL %v", issued, plural(int(age), "day"), c.ttl)
	var err error
	switch {
	case c.Time.After(r.At.Add(maxSkew)):
		err = failf(NotYetValid, "issued %s, which is later than %s", issued, r.At.Format(time.RFC3339))
	case age > c.ttl:
		err = failf(Expired, "%s", detail)
	}
	r.check("validity", detail, err)
}

// abbreviate shortens a hash for people to read.
func abbreviate(hash string) string { return printableName(hash[:min(len(hash), 16)]) }
