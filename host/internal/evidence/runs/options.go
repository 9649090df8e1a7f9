package runs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
	"github.com/sealhost/sealhost/host/internal/text"
)

// maxTTL is a thousand years, which keeps the day of expiry a printable date.
const maxTTL = 365_000

// CertifyOptions say what to certify, and as whom.
type CertifyOptions struct {
	RunID string
	// Identities sign in this order. The default is system_id.
	Identities []string
	// PQC adds an ML-DSA signature by <id>@pqc for each identity.
	PQC bool
	// Prehash has Ed25519 keys sign a hash, for back ends with a size limit.
	Prehash bool

	// Metrics give the status and the score, and exclude the next two.
	Metrics *certificate.Metrics
	// Status is pass, warning, fail or error. By default it follows from Score.
	Status string
	// Score is from 0 to 1. Without it the certificate states none.
	Score *float64
	// PolicyRef is NIST-AI-100-1 by default.
	PolicyRef string
	// TTL is the greatest age in whole days at which the certificate is valid.
	// Zero is one day of life, not [certificate.DefaultTTL].
	TTL int

	// Fingerprint is default_v1 by default.
	Fingerprint string
	// GitHash is the commit under test, as 7 to 64 hex digits.
	GitHash string
	// Metadata cannot set sealhost, seal_hash, timestamp or git_hash.
	Metadata       map[string]string
	HarnessVersion string

	// MayReplace, if set, is told who signed the certificate that the run has, while
	// nobody else can certify it. Its error keeps that certificate in place.
	MayReplace func(signers []string) error
	// AuditHead, if set, is called just before signing.
	AuditHead func(ctx context.Context) (audit.Head, error)
	// Progress, if set, is told of the bytes hashed, one call at a time.
	Progress func(done, total int64)
}

// members checks the options, and returns what they decide of the manifest.
func (o *CertifyOptions) members() (*vc.Manifest, *vc.Extension, error) {
	if err := cmp.Or(vc.CheckRunID(o.RunID), vc.CheckGitHash(o.GitHash), o.checkText()); err != nil {
		return nil, nil, err
	}
	if o.TTL < 0 || o.TTL > maxTTL {
		return nil, nil, invalid("the TTL is %d, not from 0 to %d days", o.TTL, maxTTL)
	}
	status, score, err := o.result()
	if err != nil {
		return nil, nil, err
	}
	m := &vc.Manifest{
		Version:        vc.Version,
		HarnessVersion: quote(cmp.Or(o.HarnessVersion, "sealhost")),
		RunID:          o.RunID,
		TraceFile:      traceName,
		HashAlgorithm:  vc.HashAlgorithm,
		TTL:            new(float64(o.TTL)),
		Metadata:       map[string]jsontext.Value{},
		Fingerprint:    quote(cmp.Or(o.Fingerprint, "default_v1")),
	}
	for key, value := range o.Metadata {
		m.Metadata[key] = quote(value)
	}
	if o.GitHash != "" {
		m.Metadata["git_hash"] = quote(strings.ToLower(o.GitHash))
	}
	m.Compliance, err = pythonJSON(struct {
		Status    string        `json:"status"`
		Score     *pyjson.Float `json:"score,omitzero"`
		PolicyRef string        `json:"policy_ref"`
	}{status, (*pyjson.Float)(score), cmp.Or(o.PolicyRef, "NIST-AI-100-1")})

	ext := &vc.Extension{Version: vc.ExtensionVersion}
	if err == nil && o.Metrics != nil {
		ext.WSM, err = o.Metrics.MarshalJSON()
	}
	return m, ext, err
}

func (o *CertifyOptions) checkText() error {
	texts := []string{o.PolicyRef, o.Fingerprint, o.HarnessVersion}
	for _, key := range slices.Sorted(maps.Keys(o.Metadata)) {
		switch key {
		case "":
			return invalid("a metadata key is empty").WithHint("write --metadata KEY=VALUE")
		case "git_hash":
			return invalid("the metadata key git_hash is reserved").WithHint("use --git-hash")
		case "sealhost", "seal_hash", "timestamp":
			return invalid("the metadata key %s is reserved", key).WithHint("choose another key")
		}
		texts = append(texts, key, o.Metadata[key])
	}
	for _, s := range texts {
		if !utf8.ValidString(s) {
			return invalid("the text %s is not UTF-8", text.Name(s))
		}
	}
	return nil
}

func (o *CertifyOptions) result() (status string, score *float64, err error) {
	status, score = strings.ToLower(o.Status), o.Score
	switch {
	case o.Metrics != nil && (status != "" || o.Score != nil):
		return "", nil, invalid("the metrics decide the status and the score").
			WithHint("give --metrics, or --status and --score")
	case status != "" && !slices.Contains([]string{"pass", "warning", "fail", "error"}, status):
		return "", nil, invalid("unknown status %q", text.Name(o.Status)).
			WithHint("use pass, warning, fail or error")
	case o.Metrics != nil:
		score = new(o.Metrics.Score())
	case score != nil && !vc.IsScore(*score):
		err = invalid("the score is %v, not a number from 0 to 1", *score)
	}
	switch {
	case status != "":
		return status, score, err
	case score == nil || *score >= vc.PassMark:
		return "pass", score, err
	default:
		return "fail", score, err
	}
}
