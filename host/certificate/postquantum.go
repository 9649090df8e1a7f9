package certificate

import (
	"slices"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

// checkPostQuantum demands an ML-DSA signature from each party that issued the
// certificate. Where the certificate names its issuers, the signature must be one
// of theirs: whoever can add a key to the registry could add another afterwards.
// AgentV's certificates name none, so there every signer needs one.
func (r *Report) checkPostQuantum() {
	c := r.Certificate
	var identities []string
	covered := map[string]bool{}
	for i, s := range c.Signatures {
		result := r.Signers[i]
		if result.Status != Passed {
			r.Skip("pqc", "not every signature is valid")
			return
		}
		if len(c.issuers) > 0 && !result.Issuer {
			continue
		}
		if !slices.Contains(identities, s.Identity) {
			identities = append(identities, s.Identity)
		}
		if vc.PostQuantum(s.Algorithm) && !result.Opaque {
			covered[partyName(s.Identity)] = true
		}
	}
	if len(identities) == 0 {
		r.Skip("pqc", "there is no issuing signature")
		return
	}
	var errs []error
	for _, identity := range identities {
		if !covered[partyName(identity)] {
			errs = append(errs, failf(MissingSigner,
				"%s issued the certificate with no ML-DSA signature; certify the run with --pqc", text.Name(identity)))
		}
	}
	r.Add("pqc", "each issuer signed with ML-DSA", errs...)
}
