package api

import (
	"time"

	"github.com/sealhost/sealhost/host/audit"
)

// An Action is something that a caller may be allowed to do.
type Action string

// The actions.
const (
	ActionSign    Action = "sign"
	ActionCertify Action = "certify"
	ActionSeal    Action = "seal"
	ActionApprove Action = "approve"
	ActionAudit   Action = "audit"
	// ActionAdmin changes the keys of the caller's identities.
	ActionAdmin Action = "admin"
	// ActionAuditOwn is audit, for the entries of the caller's identities only.
	ActionAuditOwn Action = "audit_own"
)

// Actions returns all that a configuration can give.
func Actions() []Action {
	return []Action{ActionSign, ActionCertify, ActionSeal, ActionApprove, ActionAdmin, ActionAudit, ActionAuditOwn}
}

// A Caller is who the server takes the sender for, and what it may do.
type Caller struct {
	Name    string   `json:"name"`
	Actions []Action `json:"actions"`
	// Identities are patterns.
	Identities []string `json:"identities"`
	// Expires is when its access ends, or zero.
	Expires time.Time `json:"expires,omitzero"`
}

// EndsSoon reports whether an access that expires then has less than two weeks left.
func EndsSoon(expires time.Time) bool {
	return !expires.IsZero() && time.Until(expires) < 14*24*time.Hour
}

// A WindowRequest is that of [RequestWindow].
type WindowRequest struct {
	Identity string `json:"identity"`
	// Subject and Metadata are the caller's word on what the window is for.
	Subject  string            `json:"subject"`
	Metadata map[string]string `json:"metadata,omitempty"`
	audit.Window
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
	// Assertion is a passkey's, of the request's challenge.
	Assertion *audit.Assertion `json:"assertion,omitzero"`
}

// A PasskeyChange is the request of [ChangePasskey].
type PasskeyChange struct {
	// Action is "confirm" or "remove".
	Action string `json:"action"`
}

// ApprovalPath returns that of a request's page in the console.
func ApprovalPath(id string) string { return "/console/approvals/" + id }
