package certificate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

// parties groups identities that must be counted once. It is a union-find
// over names and whatever else shows two identities to be one, such as a key ID.
type parties map[string]string

// partyName is the same for an identity, its post-quantum half, and spellings
// that some file systems do not tell apart.
func partyName(identity string) string {
	name := strings.ToLower(identity)
	for strings.HasSuffix(name, text.PQSuffix) {
		name = strings.TrimSuffix(name, text.PQSuffix)
	}
	return name
}

func (p parties) find(node string) string {
	for p[node] != "" {
		node = p[node]
	}
	return node
}

// join makes one party of all identities that are joined to the same mark.
func (p parties) join(identity, mark string) {
	if a, b := p.find("name "+partyName(identity)), p.find("mark "+mark); mark != "" && a != b {
		p[a] = b
	}
}

// count returns the number of parties among the identities.
func (p parties) count(identities []string) int {
	seen := map[string]bool{}
	for _, identity := range identities {
		seen[p.find("name "+partyName(identity))] = true
	}
	return len(seen)
}

// names returns the policy's identities, each once.
func (p *Policy) names() []string {
	var names []string
	for _, s := range p.Signers {
		if !slices.Contains(names, s.Identity) {
			names = append(names, s.Identity)
		}
	}
	return names
}

// keysOf returns the key IDs that the policy gives for an identity.
func (p *Policy) keysOf(identity string) (keyIDs []string) {
	for _, s := range p.Signers {
		if s.Identity == identity && s.KeyID != "" {
			keyIDs = append(keyIDs, strings.ToLower(s.KeyID))
		}
	}
	return keyIDs
}

func (p *Policy) quorum() int {
	if p.Quorum > 0 {
		return p.Quorum
	}
	return max(1, parties{}.count(p.names()))
}

// A vote is a signature that verified.
type vote struct {
	Signature // with the verified key ID
	issuer    bool
}

func (p *Policy) checkQuorum(r *Report) {
	var votes []vote
	candidates, same, unfinished := p.names(), parties{}, false
	for i, s := range r.Certificate.Signatures {
		result := r.Signers[i]
		unfinished = unfinished || result.Status == Unfinished
		if result.Status != Passed {
			continue
		}
		s.KeyID = result.KeyID
		votes = append(votes, vote{s, result.Issuer})
		same.join(s.Identity, s.KeyID)
		same.join(s.Identity, string(s.Bytes)) // all that shows two opaque names to have one key
		if len(p.Signers) == 0 && !slices.Contains(candidates, s.Identity) {
			candidates = append(candidates, s.Identity)
		}
	}

	var objections []error
	var counted []string
	barred := map[string]bool{}
	for _, identity := range candidates {
		if objection := p.checkVoter(identity, votes); objection != nil {
			objections = append(objections, objection)
			barred[partyName(identity)] = true
		} else {
			counted = append(counted, identity)
		}
	}
	if len(p.Signers) > 0 { // a party needs each of its identities that is named
		counted = slices.DeleteFunc(counted, func(identity string) bool { return barred[partyName(identity)] })
	}
	have, need := same.count(counted), p.quorum()
	detail := fmt.Sprintf("%d signed, of %d needed", have, need)
	if len(counted) > 0 {
		detail += ": " + strings.Join(counted, ", ")
	}
	if have < (parties{}).count(counted) {
		detail += " (names that share a key count once)"
	}
	switch {
	case have >= need:
		r.Add("quorum", detail)
	case unfinished:
		r.Skip("quorum", "not every signature could be checked")
	default:
		r.Add("quorum", "", append([]error{failf(Quorum, "%s", detail)}, objections...)...)
	}
}

// checkVoter returns why an identity does not count, or nil if it does.
func (p *Policy) checkVoter(identity string, votes []vote) error {
	own := func(v vote) bool { return v.Identity == identity }
	switch {
	case !slices.ContainsFunc(votes, own):
		return failf(MissingSigner, "%s has no valid signature", text.Name(identity))
	case !slices.ContainsFunc(votes, func(v vote) bool { return own(v) && p.allows(v) }):
		return failf(MissingSigner, "%s signed with another key than the one that the policy names",
			text.Name(identity))
	case p.RequireAlgorithm == "":
		return nil
	}
	base := strings.TrimSuffix(identity, text.PQSuffix)
	for _, v := range votes {
		if strings.TrimSuffix(v.Identity, text.PQSuffix) != base || !p.allows(v) ||
			!strings.EqualFold(string(v.Algorithm), string(p.RequireAlgorithm)) {
			continue
		}
		// Where the policy fixes a key, it does not trust the registry. The other
		// half must then be fixed too, or be named in what the fixed key signed.
		if len(p.keysOf(identity)) == 0 || len(p.keysOf(v.Identity)) > 0 || v.issuer {
			return nil
		}
	}
	return failf(Quorum, "%s has no %s signature that counts",
		text.Name(identity), vc.KeyAlgorithm(string(p.RequireAlgorithm)))
}

// allows reports whether v's key is one that the policy accepts for its identity.
func (p *Policy) allows(v vote) bool {
	keyIDs := p.keysOf(v.Identity)
	return len(keyIDs) == 0 || slices.Contains(keyIDs, v.KeyID)
}
