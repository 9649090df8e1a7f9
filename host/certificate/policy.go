package certificate

import (
	"context"
	"fmt"
	"strings"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// A Policy says which authentic runs may ship. The zero policy accepts the
// statuses pass and warning, and a certificate that states no result.
type Policy struct {
	// AllowUnlisted only warns of what the run holds and the ledger leaves out.
	AllowUnlisted bool
	// GitHash is the certificate's commit, or its first 7 digits or more.
	GitHash string
	// MinScore fails a certificate whose score is lower or missing.
	MinScore *float64
	// RequireMetrics fails a certificate that was issued without WSM metrics.
	// Its score is whatever the issuer stated.
	RequireMetrics bool
	// Signers are who counts. If there are none, every trusted identity does.
	Signers []TrustedSigner
	// Quorum is how many parties must have signed. The default is all of
	// Signers, or else one. An identity and its @pqc half are one party, and
	// so are identities that share a key.
	Quorum int
	// RequireAlgorithm counts only the parties that signed with it.
	RequireAlgorithm interceptor.Algorithm
	// Audited, if set, is asked about each valid signature. It returns a
	// [*Failure] with the reason [NotAudited] for one that is not on record.
	Audited func(ctx context.Context, c *Certificate, s Signature) error
}

// A TrustedSigner is an identity that counts towards the quorum. One that is
// given with key IDs counts only with one of those keys.
type TrustedSigner struct {
	Identity, KeyID string
}

// ParseSigner reads "ID" or "ID=KEY_ID".
func ParseSigner(value string) (TrustedSigner, error) {
	identity, keyID, fixed := strings.Cut(value, "=")
	s := TrustedSigner{Identity: strings.TrimSpace(identity), KeyID: strings.ToLower(strings.TrimSpace(keyID))}
	if fixed && s.KeyID == "" { // likely an unset variable, which must not widen the policy
		return TrustedSigner{}, s.badKeyID()
	}
	return s, s.check()
}

func (s TrustedSigner) check() error {
	if !vc.IsPlainName(s.Identity) {
		return invalid("the signer %q is not a valid identity", text.Name(s.Identity)).WithHint("write ID or ID=KEY_ID")
	}
	if s.KeyID != "" && !isHash(s.KeyID) {
		return s.badKeyID()
	}
	return nil
}

func (s TrustedSigner) badKeyID() error {
	return invalid("the key ID of signer %s is not 64 hex digits", text.Name(s.Identity)).
		WithHint("sealhost key show prints the whole key ID")
}

// Validate returns an error of kind Invalid if p is ill-formed, or if no
// certificate could meet it. [Verify] calls it.
func (p *Policy) Validate() error {
	if err := vc.CheckGitHash(p.GitHash); err != nil {
		return err
	}
	if p.MinScore != nil && !vc.IsScore(*p.MinScore) {
		return invalid("the minimum score is %v, not a number from 0 to 1", *p.MinScore)
	}
	if p.RequireAlgorithm != "" {
		if _, err := interceptor.ParseAlgorithm(string(p.RequireAlgorithm)); err != nil {
			return invalid("%w", err)
		}
	}
	if p.Quorum < 0 || p.Quorum > vc.MaxSignatures {
		return invalid("the quorum is %d, not from 1 to %d", p.Quorum, vc.MaxSignatures)
	}
	named := parties{}
	for _, s := range p.Signers {
		if err := s.check(); err != nil {
			return err
		}
		named.join(s.Identity, strings.ToLower(s.KeyID))
	}
	if n := named.count(p.names()); len(p.Signers) > 0 && p.quorum() > n {
		return invalid("the quorum is %d, but the signers make only %d", p.quorum(), n).
			WithHint("lower --quorum or add a --signer; ID and ID@pqc count once, as do two names for one key")
	}
	return nil
}

// FixesKeys reports whether there are signers, and each has a key ID. A changed
// registry then cannot change who counts.
func FixesKeys(signers []TrustedSigner) bool {
	p := Policy{Signers: signers}
	for _, s := range p.Signers {
		if len(p.keysOf(s.Identity)) == 0 {
			return false
		}
	}
	return len(p.Signers) > 0
}

func (p *Policy) apply(ctx context.Context, r *Report) {
	c := r.Certificate
	result := c.Compliance
	switch {
	case result == nil:
		r.Skip("compliance", "the certificate states no result")
	case isCompliant(result.Status):
		r.Add("compliance", result.String())
	default:
		r.Add("compliance", "", failf(NotCompliant, "%s", result))
	}
	if p.MinScore != nil {
		detail, err := p.checkScore(c.Compliance)
		r.Add("score", detail, err)
	}
	if p.RequireMetrics && c.Metrics == nil {
		r.Add("metrics", "", failf(NotCompliant, "the certificate has no WSM metrics; certify the run with --metrics"))
	} else if p.RequireMetrics {
		r.Add("metrics", "the certificate has the seven WSM scores")
	}
	if p.GitHash != "" {
		r.Add("commit", c.GitHash, p.checkCommit(c.GitHash))
	}
	if len(p.Signers) > 0 || p.Quorum > 0 || p.RequireAlgorithm != "" {
		p.checkQuorum(r)
	}
	if p.Audited != nil {
		p.checkAudited(ctx, r)
	}
}

// String returns the result as one line that is safe to print.
func (c *Compliance) String() string {
	line := fmt.Sprintf("status %q", c.Status)
	if c.Score != nil {
		line += fmt.Sprintf(", score %v", *c.Score)
	}
	if c.PolicyRef != "" {
		line += ", policy " + c.PolicyRef
	}
	return text.Name(line)
}

func (p *Policy) checkScore(result *Compliance) (string, error) {
	switch {
	case result == nil || result.Score == nil:
		return "", failf(NotCompliant, "no score was given when the run was certified, and %v is required", *p.MinScore)
	case *result.Score < *p.MinScore:
		return "", failf(NotCompliant, "the score %v is below %v", *result.Score, *p.MinScore)
	}
	return fmt.Sprintf("%v is at least %v", *result.Score, *p.MinScore), nil
}

func (p *Policy) checkCommit(certified string) error {
	have, want := strings.ToLower(certified), strings.ToLower(p.GitHash)
	switch {
	case have == "":
		return failf(CommitMismatch, "the certificate names no commit, and %s is required", want)
	case have == want, strings.HasPrefix(have, want) && vc.CheckGitHash(have) == nil: // not "<hash>-dirty"
		return nil
	case strings.HasPrefix(want, have):
		return failf(CommitMismatch, "the certificate names only %s, which other commits than %s can start with",
			have, want)
	}
	return failf(CommitMismatch, "the certificate is for commit %s, not %s", text.Name(certified), want)
}

func (p *Policy) checkAudited(ctx context.Context, r *Report) {
	var errs []error
	asked := 0
	for i, s := range r.Certificate.Signatures {
		if r.Signers[i].Status != Passed {
			continue
		}
		asked++
		s.KeyID = r.Signers[i].KeyID
		if err := p.Audited(ctx, r.Certificate, s); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", text.Name(s.Identity), err))
		}
	}
	if asked == 0 {
		r.Skip("audit", "there is no valid signature to look for")
		return
	}
	r.Add("audit", text.Plural(asked, "signature")+" on record", errs...)
}

func isCompliant(status string) bool {
	return strings.EqualFold(status, "pass") || strings.EqualFold(status, "warning")
}
