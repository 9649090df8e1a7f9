package audit

import (
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// An ApprovalState says where a request stands.
type ApprovalState string

// The states.
const (
	Pending  ApprovalState = "pending"
	Approved ApprovalState = "approved"
	Rejected ApprovalState = "denied"
	Used     ApprovalState = "used"
	Expired  ApprovalState = "expired"
)

// An Approval is a request for one signature, and what has become of it.
type Approval struct {
	ID    string        `json:"approval_id"`
	State ApprovalState `json:"state"`
	// Needs is how many more approvals it lacks at least, and Approvers who may
	// give one that is lacking.
	Needs     int      `json:"needs"`
	Approvers []string `json:"approvers"`

	Caller   string              `json:"caller"`
	Auth     *Auth               `json:"auth,omitzero"`
	Identity string              `json:"identity"`
	Purpose  interceptor.Purpose `json:"purpose"`
	// Subject and Metadata are the caller's word on what is to be signed. Nothing checks them.
	Subject  string            `json:"subject"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// These are as in its entry. They are of the very bytes, unless there is SignedAs.
	SignedAs       string `json:"signed_as,omitzero"`
	ArtefactSHA256 string `json:"artefact_sha256,omitzero"`
	PayloadSHA256  string `json:"payload_sha256"`
	PayloadKind    string `json:"payload_kind"`

	Requested time.Time  `json:"requested"`
	Expires   time.Time  `json:"expires"`
	Decisions []Decision `json:"decisions"`
	// Seq is that of its entry, and UsedSeq that of the signature's.
	Seq     int64 `json:"seq"`
	UsedSeq int64 `json:"used_seq,omitzero"`
}

// A Decision is one approver's answer.
type Decision struct {
	Caller string `json:"caller"`
	// Decision is [ActionApprove] or [ActionDeny].
	Decision string    `json:"decision"`
	Comment  string    `json:"comment,omitzero"`
	Time     time.Time `json:"time"`
}
