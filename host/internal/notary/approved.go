package notary

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
)

// Approvers are the people of whom a verifier demands approvals. The zero value demands none.
type Approvers struct {
	Passkeys []audit.Passkey
	// Quorum is 0 for all of them.
	Quorum int
}

// People returns each of them once.
func (a Approvers) People() (people []audit.Owner) {
	for _, p := range a.Passkeys {
		if !slices.ContainsFunc(people, p.MayBe) {
			people = append(people, p.Owner)
		}
	}
	return people
}

// Needed returns the quorum.
func (a Approvers) Needed() int { return cmp.Or(a.Quorum, len(a.People())) }

// Signed is what the verifier itself has found to be signed.
type Signed struct {
	audit.FileDigests
	// Document is its name in OpenPGP, if it was signed so.
	Document string
}

// isAskedFor takes nothing from the signature's entry, whose hashes are the operator's word.
func (s Signed) isAskedFor(request *audit.Entry) bool {
	switch w := request.Window; {
	case request.Change != "":
		return false
	case w != nil:
		return len(w.Files) == 0 ||
			slices.ContainsFunc(w.Files, func(f audit.FileDigests) bool { return f.SHA256 == s.SHA256 })
	case request.SignedAs != "":
		return request.SignedAs == s.Document
	case request.ArtefactSHA256 != "":
		return request.ArtefactSHA256 == s.SHA256
	}
	return s.Signed(request)
}

// CheckApproved returns the people who have approved the signature in a proof that has been
// checked. If they are too few, the error is a [*certificate.Failure].
func (t Trust) CheckApproved(
	ctx context.Context, signed Signed, proof *audit.Proof, others []*audit.Proof,
) ([]audit.Owner, error) {
	if len(t.Approvers.Passkeys) == 0 {
		return nil, nil
	}
	e, _ := audit.ParseEntry([]byte(proof.Entry)) // its check has read it
	request, decisions, err := t.approvalOf(ctx, e, slices.Concat(proof.Approvals, others))
	if err != nil {
		return nil, err
	}
	var people []audit.Owner
	for _, d := range decisions {
		people = t.Approvers.count(people, request, d)
	}
	why := fmt.Sprintf("%d of the %d approvers that are needed have signed request %s",
		len(people), t.Approvers.Needed(), e.ApprovalID)
	switch {
	case request == nil:
		why = "no proof has a request for its approval"
	case request.Identity != e.Identity || request.Caller != e.Caller || !signed.isAskedFor(request):
		why = fmt.Sprintf("request %s was for something else", e.ApprovalID)
	case !isInTime(e, request, decisions):
		why = fmt.Sprintf("it was made outside the time of request %s", e.ApprovalID)
	case len(people) >= t.Approvers.Needed():
		return people, nil
	}
	return nil, &certificate.Failure{
		Reason: certificate.NotApproved,
		Detail: fmt.Sprintf("the signature of %s is not approved: %s", e.Identity, why),
	}
}

// approvalOf returns the request that an entry names, and the approvals of it that came before the entry.
func (t Trust) approvalOf(
	ctx context.Context, e *audit.Entry, proofs []*audit.Proof,
) (request *audit.Entry, decisions []*audit.Entry, err error) {
	for _, proof := range proofs {
		found, err := audit.ParseEntry([]byte(cmp.Or(proof, &audit.Proof{}).Entry))
		if err != nil || found.Event != audit.EventApproval || found.ApprovalID != e.ApprovalID {
			continue
		}
		switch _, err := t.Check(ctx, proof); {
		case interceptor.KindOf(err) == interceptor.Denied:
		case err != nil:
			return nil, nil, err
		case found.Action == audit.ActionRequest:
			request = found
		case found.Action == audit.ActionApprove && found.Assertion != nil && found.Time.Before(e.Time.Add(clockSlack)):
			decisions = append(decisions, found)
		}
	}
	return request, decisions, nil
}

// clockSlack is how far the clocks of replicas may differ.
const clockSlack = time.Minute

// isInTime goes by the entries' times. Only the request's expiry is signed by the approvers.
func isInTime(e, request *audit.Entry, decisions []*audit.Entry) bool {
	end := audit.Request{Asked: request}.LastUse()
	if w := request.Window; w != nil && w.ForMS > 0 && len(decisions) > 0 {
		last := slices.MaxFunc(decisions, func(a, b *audit.Entry) int { return a.Time.Compare(b.Time) })
		if last.Time.Before(request.Expires) {
			end = last.Time.Add(w.For())
		}
	}
	return e.Time.Before(end.Add(clockSlack))
}

// count adds the person whose passkey has signed a decision, unless that one asked or is there already.
func (a Approvers) count(people []audit.Owner, request, decision *audit.Entry) []audit.Owner {
	i := slices.IndexFunc(a.Passkeys, func(p audit.Passkey) bool {
		return request != nil && p.Check(decision.Assertion, request.Challenge(audit.ActionApprove)) == nil
	})
	if i < 0 || a.Passkeys[i].MayBe(request.Owner()) || slices.ContainsFunc(people, a.Passkeys[i].MayBe) {
		return people
	}
	return append(people, a.Passkeys[i].Owner)
}
