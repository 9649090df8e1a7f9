package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// An Outcome says how a signing sequence ended.
type Outcome string

// The outcomes.
const (
	OK      Outcome = "ok"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
	// Waiting is that of an attempt whose request for approval is still open.
	Waiting Outcome = "pending"
)

// A Head identifies a chain up to some line, and so everything before it.
type Head struct {
	Origin string `json:"origin"`
	// Size is the number of lines.
	Size int64 `json:"size"`
	// Hash is the hex SHA-256 of the last line.
	Hash string `json:"hash"`
}

// An Entry is one line of the chain. Which members it has depends on its event.
type Entry struct {
	Seq   int64     `json:"seq"`
	Prev  string    `json:"prev"`
	Time  time.Time `json:"time"`
	Event string    `json:"event"`

	Outcome Outcome `json:"outcome,omitzero"`
	Error   string  `json:"error,omitzero"`
	Action  string  `json:"action,omitzero"`
	Reason  string  `json:"reason,omitzero"`

	Identity    string                `json:"identity,omitzero"`
	Interceptor string                `json:"interceptor,omitzero"`
	Algorithm   interceptor.Algorithm `json:"algorithm,omitzero"`
	KeyID       string                `json:"key_id,omitzero"`
	Purpose     interceptor.Purpose   `json:"purpose,omitzero"`

	Caller    string `json:"caller,omitzero"`
	RequestID string `json:"request_id,omitzero"`
	// Auth is absent for a local caller.
	Auth *Auth `json:"auth,omitzero"`
	// Subject and Metadata are the caller's word.
	Subject  string            `json:"subject,omitzero"`
	Metadata map[string]string `json:"metadata,omitempty"`

	genesisMembers
	signMembers
	keyMembers
	approvalMembers
	passkeyMembers
	sessionMembers
	configMembers
	resumeMembers
}

// A kind is what the entries of one event do.
type kind struct {
	// apply folds one into the state, and aside does so for one whose place in the
	// order is not known. Either may be nil.
	apply, aside func(*facts, *Entry)
	// list says in one line what is particular to it.
	list func(*Entry) string
}

var kinds = map[string]kind{
	EventGenesis: genesisKind, EventRecovered: recoveredKind, EventSign: signKind, EventKey: keyKind,
	EventAccess: accessKind, EventApproval: approvalKind, EventConfig: configKind, EventCallers: callersKind,
	EventPasskey: passkeyKind, EventSession: sessionKind,
	EventRollover: rolloverKind, EventResume: resumeKind, EventRestate: restateKind,
}

// Events returns the names of all.
func Events() []string { return slices.Sorted(maps.Keys(kinds)) }

// Line returns the entry as the chain holds it, without a newline. It is the
// reverse of [ParseEntry].
func (e *Entry) Line() ([]byte, error) {
	if e.Event != EventSign {
		return journal.Marshal(e)
	}
	// A sign entry has these members even if they are empty.
	return journal.Marshal(&struct {
		*Entry
		Caller        string              `json:"caller"`
		Identity      string              `json:"identity"`
		Interceptor   string              `json:"interceptor"`
		Purpose       interceptor.Purpose `json:"purpose"`
		Subject       string              `json:"subject"`
		PayloadSHA256 string              `json:"payload_sha256"`
		PayloadKind   string              `json:"payload_kind"`
		Proof         interceptor.Proof   `json:"proof"`
	}{e, e.Caller, e.Identity, e.Interceptor, e.Purpose, e.Subject, e.PayloadSHA256, e.PayloadKind, e.Proof})
}

// ParseEntry reads one line, without its newline.
func ParseEntry(line []byte) (*Entry, error) {
	var e Entry
	if err := json.Unmarshal(line, &e); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "not an audit entry: %w", err)
	}
	if e.Event == "" || e.Prev == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "not an audit entry: it has no event or no prev")
	}
	return &e, nil
}

// Person returns the subject of the caller's OIDC token, or "".
func (e *Entry) Person() string {
	if e.Auth == nil {
		return ""
	}
	return e.Auth.Subject
}

// Summary says in one line what happened. It has users' text, which whoever shows it must escape.
func (e *Entry) Summary() string {
	k, known := kinds[e.Event]
	if !known {
		k = accessKind // it names the outcome and the caller
	}
	what := k.list(e)
	if e.Auth != nil {
		what += " (" + e.Auth.String() + ")"
	}
	if len(e.Approvers) > 0 {
		what += fmt.Sprintf(", approved by %s in %s", strings.Join(e.Approvers, " and "), e.ApprovalID)
	}
	parts := []string{what}
	for _, name := range slices.Sorted(maps.Keys(e.Metadata)) {
		parts = append(parts, fmt.Sprintf("%s=%q", name, e.Metadata[name]))
	}
	what = strings.Join(parts, ", ")
	if e.SubjectClaimed {
		what += " (the subject is the caller's word)"
	}
	if e.SignedAs != "" {
		what += " (the file's SHA-256 is the caller's word)"
	}
	if e.Opaque {
		what += " (opaque)"
	}
	if e.Error != "" {
		what += ": " + e.Error
	}
	return what
}
