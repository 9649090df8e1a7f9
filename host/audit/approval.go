package audit

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// An ApprovalState says where a request stands.
type ApprovalState string

// The states.
const (
	Pending   ApprovalState = "pending"
	Approved  ApprovalState = "approved"
	Rejected  ApprovalState = "denied"
	Used      ApprovalState = "used"
	Expired   ApprovalState = "expired"
	Withdrawn ApprovalState = "withdrawn"
)

// A Window is what a request for several signatures asks for.
type Window struct {
	Count int `json:"count"`
	// ForMS is how many milliseconds it lasts from its quorum. With 0 it lasts until the request expires.
	ForMS int64 `json:"for_ms,omitzero"`
	// Files, if there are any, are all that it signs, each once.
	Files []FileDigests `json:"files,omitempty"`
}

// HasLongerDigests reports whether w, which may be nil, lists a SHA-384 or a SHA-512. Only the file
// shows that one is of the same bytes as the SHA-256 beside it.
func (w *Window) HasLongerDigests() bool {
	return w != nil && slices.ContainsFunc(w.Files, func(f FileDigests) bool { return f.SHA384+f.SHA512 != "" })
}

// For returns ForMS.
func (w *Window) For() time.Duration { return time.Duration(w.ForMS) * time.Millisecond }

// span writes milliseconds as a duration, without the zeros at its end.
func span(ms int64) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace((time.Duration(ms) * time.Millisecond).String())
}

// String tells an approver which kind of window it is.
func (w *Window) String() string {
	text := fmt.Sprintf("a window for up to %d signatures of ANY bytes", w.Count)
	if len(w.Files) > 0 {
		text = fmt.Sprintf("a window for %d listed files only", len(w.Files))
	}
	if w.ForMS > 0 {
		text += fmt.Sprintf(", within %s of the quorum", span(w.ForMS))
	}
	return text
}

// An Approval is a request, and what has become of it. It is for one signature, unless it
// has a Window or a Change.
type Approval struct {
	ID    string        `json:"approval_id"`
	State ApprovalState `json:"state"`
	// Needs is how many more approvals it lacks at least, and Approvers who may
	// give one that is lacking.
	Needs     int      `json:"needs"`
	Approvers []string `json:"approvers"`
	// Challenge is what a passkey signs to approve, if a rule demands one.
	Challenge []byte `json:"challenge,omitempty"`
	// URL is that of its page in a server's console.
	URL string `json:"url,omitzero"`

	Caller   string              `json:"caller"`
	Auth     *Auth               `json:"auth,omitzero"`
	Identity string              `json:"identity"`
	Purpose  interceptor.Purpose `json:"purpose"`
	// Subject and Metadata are the caller's word on what is to be signed. Nothing checks them.
	Subject  string            `json:"subject"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// These are as in its entry. With SignedAs there is no ArtefactSHA256.
	SignedAs       string `json:"signed_as,omitzero"`
	ArtefactSHA256 string `json:"artefact_sha256,omitzero"`
	PayloadSHA256  string `json:"payload_sha256"`
	PayloadKind    string `json:"payload_kind"`

	Window *Window `json:"window,omitzero"`
	Change string  `json:"change,omitzero"`
	// Signed counts the signatures in its window. Signatures has the first thousand, if one
	// request is looked at.
	Signed     int      `json:"signed,omitzero"`
	Signatures []Signed `json:"signatures,omitempty"`

	Requested time.Time `json:"requested"`
	// Expires is when a window closes, once it has its quorum.
	Expires   time.Time  `json:"expires"`
	Decisions []Decision `json:"decisions"`
	// Seq is that of its entry, and UsedSeq that of the signature's.
	Seq     int64 `json:"seq"`
	UsedSeq int64 `json:"used_seq,omitzero"`
}

// Kind says plainly what an approval allows.
func (a *Approval) Kind() string {
	switch {
	case a.Window != nil:
		return a.Window.String()
	case a.Change != "":
		return "a change of keys: " + a.Change
	}
	return "one signature, of these bytes only"
}

// Signed is a signature that was made in a window.
type Signed struct {
	Seq            int64     `json:"seq"`
	Time           time.Time `json:"time"`
	Subject        string    `json:"subject"`
	ArtefactSHA256 string    `json:"artefact_sha256,omitzero"`
}

// A Decision is one approver's answer.
type Decision struct {
	Caller string `json:"caller"`
	// Person is the subject of the caller's OIDC token.
	Person string `json:"person,omitzero"`
	// Decision is [ActionApprove], [ActionDeny] or [ActionWithdraw].
	Decision string `json:"decision"`
	Comment  string `json:"comment,omitzero"`
	// Passkey is the ID of the one that signed it.
	Passkey string    `json:"passkey,omitzero"`
	Time    time.Time `json:"time"`
}
