package api

import "github.com/sealhost/sealhost/host/audit"

// An Action is something that a caller may be allowed to do.
type Action string

// The actions.
const (
	ActionSign    Action = "sign"
	ActionCertify Action = "certify"
	ActionSeal    Action = "seal"
	ActionApprove Action = "approve"
	ActionAudit   Action = "audit"
	// ActionAuditOwn is audit, for the entries of the caller's identities only.
	ActionAuditOwn Action = "audit_own"
)

// Actions returns all that a configuration can give.
func Actions() []Action {
	return []Action{ActionSign, ActionCertify, ActionSeal, ActionApprove, ActionAudit, ActionAuditOwn}
}

// A Caller is who the server takes the sender for, and what it may do.
type Caller struct {
	Name    string   `json:"name"`
	Actions []Action `json:"actions"`
	// Identities are patterns.
	Identities []string `json:"identities"`
}

// An ApprovalList is the answer of [ListApprovals].
type ApprovalList struct {
	Approvals []*audit.Approval `json:"approvals"`
}

// A Decision is the request of [Decide].
type Decision struct {
	// Decision is "approve" or "deny".
	Decision string `json:"decision"`
	Comment  string `json:"comment"`
}
