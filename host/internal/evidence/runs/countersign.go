package runs

import (
	"context"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/interceptor"
)

// CountersignOptions are those of [CertifyOptions] that apply to a later signature.
type CountersignOptions struct {
	PQC, Prehash bool
	Progress     func(done, total int64)
}

// Countersign verifies a run, and adds the identity's signature to its
// certificate and the copy. A run that fails is an error of kind Denied. If the
// identity has countersigned with its present key, nothing is signed again.
func (s Store) Countersign(
	ctx context.Context, signer Signer, verifier certificate.Verifier, runID, identity string, opts CountersignOptions,
) (_ *certificate.Certificate, err error) {
	defer func() { err = classify(err) }()
	if err := vc.CheckRunID(runID); err != nil {
		return nil, err
	}
	run, err := s.lock(ctx, runID, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer run.close()
	keys, err := resolve(ctx, signer, []string{identity}, opts.PQC, opts.Prehash)
	if err != nil {
		return nil, err
	}
	report, err := s.Verify(ctx, verifier, certificate.VerifyOptions{RunID: runID, Progress: opts.Progress})
	if err != nil {
		return nil, err
	}
	for _, check := range report.Checks {
		if f := check.Failures; len(f) > 0 {
			return nil, denied("run %s does not verify (%s): %s", runID, f[0].Reason, f[0].Detail).
				WithHint("sealhost verify shows every check")
		}
	}
	var fresh []signingKey
	for _, key := range keys {
		signed, err := signedWith(report, key.Key)
		if err != nil {
			return nil, err
		}
		if !signed {
			fresh = append(fresh, key)
		}
	}
	if err := run.prepare(s.Reports); err != nil {
		return nil, err
	}
	run.pending = s.readPending(runID)
	var stored struct {
		Chain []jsontext.Value `json:"provenance_chain"`
	}
	if err := json.Unmarshal(interceptor.DecodeText(report.Certificate.Raw), &stored); err != nil {
		return nil, err
	}
	signed := report.Certificate.Message(certificate.Signature{})
	return run.issue(ctx, signer, fresh, draft{role: "Auditor", signed: signed, chain: stored.Chain})
}

// signedWith reports whether key has countersigned. It refuses a key whose
// signature would add nothing: an issuer's, or one known by another name.
func signedWith(r *certificate.Report, key certificate.Key) (bool, error) {
	signed := false
	namesIssuers := slices.ContainsFunc(r.Signers, func(s certificate.SignerResult) bool { return s.Issuer })
	for i, s := range r.Signers {
		sameName := r.Certificate.Signatures[i].Identity == key.Identity
		if s.KeyID != key.KeyID || key.KeyID == "" && !sameName {
			continue
		}
		// A certificate that names no issuers has its issuer's signature first.
		if !sameName || s.Issuer || i == 0 && !namesIssuers {
			return false, invalid("the key of %s has already signed this certificate, as %s", key.Identity, s.Identity).
				WithHint("countersign with another party's identity")
		}
		signed = true
	}
	return signed, nil
}
