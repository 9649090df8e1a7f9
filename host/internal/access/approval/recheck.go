package approval

import (
	"bytes"
	"crypto"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/audit"
)

// clockSlack is how far an entry's time may be past that at which it was judged.
const clockSlack = time.Minute

// DemandsPasskeys reports whether a rule on record does.
func DemandsPasskeys(state *audit.State) bool { return rules(state.Settings().Rules).demandPasskeys() }

func (rs rules) demandPasskeys() bool {
	return slices.ContainsFunc(rs, func(rule audit.ApprovalRule) bool { return rule.Passkey })
}

// Recheck is an auditor's. It returns an error for an entry that no host would have written
// in that state, by the rules on record that demand passkeys.
func Recheck(state *audit.State, e *audit.Entry) error {
	rs := rulesFor(state.Settings().Rules, append(state.Names(e.KeyID), e.Identity))
	rs = slices.DeleteFunc(rs, func(rule audit.ApprovalRule) bool { return !rule.Passkey })
	switch {
	case e.Outcome != audit.OK:
		return nil
	case e.Event == audit.EventApproval:
		return rs.checkAssertion(state, e)
	case e.Event == audit.EventPasskey:
		return recheckPasskey(state, e)
	case len(rs) == 0 || (e.Event != audit.EventSign && (e.Event != audit.EventKey || e.ApprovalID == "")):
		return nil
	}
	r, known := state.Request(e.ApprovalID)
	if !known || !rs.allowed(r, e) {
		return errors.New("it lacks the approvals by passkey that its rule demands")
	}
	asked := r.Asked
	isSame := asked.SignedAs == e.SignedAs && asked.ArtefactSHA256 == e.ArtefactSHA256
	switch {
	case asked.Caller != e.Caller || asked.Identity != e.Identity:
	case asked.Change != "", asked.Window != nil && fitsWindow(r, e):
		return nil
	// A message and its longer digest have no hash in common.
	case asked.Window == nil && asked.PayloadKind != e.PayloadKind && e.Algorithm.Hash() > crypto.SHA256:
		return nil
	case asked.Window == nil && (asked.PayloadSHA256 == e.PayloadSHA256 || (isSame && e.ArtefactSHA256 != "")):
		return nil
	}
	return fmt.Errorf("request %s was for something else", e.ApprovalID)
}

func (rs rules) allowed(r audit.Request, e *audit.Entry) bool {
	a := rs.judge(r, r.Asked.Time)
	if e.Event == audit.EventKey { // see [Desk.ConfirmMade]
		return a.Needs == 0 && r.Used == 0
	}
	return a.State == audit.Approved && e.Time.Before(r.LastUse().Add(clockSlack))
}

func recheckPasskey(state *audit.State, e *audit.Entry) error {
	if e.Passkey == nil || e.Passkey.ConfirmedBy == "" || e.Action == audit.ActionRemove {
		return nil
	}
	wasAdded := slices.ContainsFunc(state.Passkeys(),
		func(p audit.Passkey) bool {
			return p.Owner == e.Passkey.Owner && bytes.Equal(p.PublicKey, e.Passkey.PublicKey)
		})
	if !wasAdded || e.Passkey.MayBe(e.Owner()) {
		return errors.New("it confirms a passkey that nobody has added, or its caller's own")
	}
	return nil
}
