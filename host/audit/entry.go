// Package audit reads, writes and checks the audit chain, audit_chain.jsonl.
//
// # Lines
//
// Each line is a JSON object in the form of RFC 8785, ended by "\n". Every
// entry has seq (its line number, from 0), prev (the hex SHA-256 of the line
// before, without its newline; zeros on line 0), time and event. Line 0 is the
// genesis, with the format's version and an origin unique to the chain. No
// payload, no signature and no secret is ever written to an entry.
//
// No byte is ever changed or cut. After a torn write, the next writer ends the
// fragment with a newline and appends a recovered entry, whose bad_lines and
// bad_sha256 count and hash the run of lines before it that are no entries,
// newlines included. Such lines are valid nowhere else. An entry that lacks only
// its newline is an entry.
//
// A chain that was lost or cut is never continued, since its numbers may have
// been used. Its remaining lines are archived, and a new chain begins. That
// one's genesis names the archived head as previous, and as supersedes the
// origins that it closes. Its next entry is a resume, which says what was lost.
// One more follows for each earlier archive that is missing or short.
//
// A rollover begins a new chain in the same way, with a rollover entry in place
// of the resume. Nothing is lost then. In both cases restate entries come next,
// which say what still holds, so that the new chain needs no archive.
//
// # Checkpoints
//
// The lines, without newlines, are the leaves of an RFC 6962 tree. A
// [Checkpoint] is a C2SP tlog-checkpoint: a signed note with the origin, a size
// and the root at that size. A [Proof] ties an entry or an older checkpoint to
// it.
//
// A chain by itself shows an edit in its middle. A cut tail or a full rewrite
// shows only against a [Witness] that was kept elsewhere.
package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// The events.
const (
	EventGenesis   = journal.Genesis
	EventRecovered = journal.Recovered
	EventSign      = "sign"
	// EventKey is a change to the registry.
	EventKey = "key"
	// EventAccess is a request that the server refused before any signing.
	EventAccess = "access"
	// EventResume is a person's decision to go on after a loss.
	EventResume = "resume"
	// EventApproval is a request for approval, or a decision on one.
	EventApproval = "approval"
	// EventConfig is a server's start or reload with another configuration.
	EventConfig = "config"
	// EventRollover follows the genesis of a chain that continues a whole one.
	EventRollover = "rollover"
	// EventRestate carries a part of the state over a rollover or a resume.
	EventRestate = "restate"
)

// The kinds of payload.
const (
	PayloadMessage = "message"
	PayloadDigest  = "digest"
)

// An Outcome says how a signing sequence ended.
type Outcome string

// The outcomes.
const (
	OK      Outcome = "ok"
	Refused Outcome = "refused"
	Failed  Outcome = "failed"
)

// A Head identifies a chain up to some line, and so everything before it.
type Head struct {
	Origin string `json:"origin"`
	// Size is the number of lines.
	Size int64 `json:"size"`
	// Hash is the hex SHA-256 of the last line.
	Hash string `json:"hash"`
}

func headOf(h journal.Head) Head { return Head{h.Origin, h.Size, h.Hash.String()} }

// An Entry is one line of the chain. Which members it has depends on its event.
type Entry struct {
	Seq   int64     `json:"seq"`
	Prev  string    `json:"prev"`
	Time  time.Time `json:"time"`
	Event string    `json:"event"`

	Version int    `json:"version,omitzero"`
	Origin  string `json:"origin,omitzero"`
	// Previous is the head of the restored chain that this one continues.
	Previous *Head `json:"previous,omitzero"`
	// Supersedes lists the origins that take no more entries since this chain began.
	Supersedes []string `json:"supersedes,omitempty"`

	BadLines  int64  `json:"bad_lines,omitzero"`
	BadSHA256 string `json:"bad_sha256,omitzero"`

	Outcome     Outcome             `json:"outcome,omitzero"`
	Identity    string              `json:"identity,omitzero"`
	Interceptor string              `json:"interceptor,omitzero"`
	Purpose     interceptor.Purpose `json:"purpose,omitzero"`
	Subject     string              `json:"subject,omitzero"`
	Caller      string              `json:"caller,omitzero"`
	RequestID   string              `json:"request_id,omitzero"`
	// Metadata is the caller's word, as Subject is.
	Metadata map[string]string `json:"metadata,omitempty"`
	// Auth is absent for a local caller.
	Auth *Auth `json:"auth,omitzero"`
	// PayloadSHA256 is the hash of the bytes sent to the plugin, which are a
	// "message" or a "digest" as PayloadKind says.
	PayloadSHA256 string `json:"payload_sha256,omitzero"`
	PayloadKind   string `json:"payload_kind,omitzero"`
	// ArtefactSHA256 is the hash of what was to be signed, whatever was sent. It
	// is absent where the caller gave only a digest of another kind.
	ArtefactSHA256 string                `json:"artefact_sha256,omitzero"`
	Proof          interceptor.Proof     `json:"proof,omitzero"`
	Algorithm      interceptor.Algorithm `json:"algorithm,omitzero"`
	KeyID          string                `json:"key_id,omitzero"`
	// Opaque marks a signature that only its own plugin has checked.
	Opaque bool `json:"opaque,omitzero"`
	// SignatureSHA256 is the hash of the raw signature. Older entries have the
	// Signature itself, in hex. [Entry.SignatureHash] reads both.
	SignatureSHA256 string `json:"signature_sha256,omitzero"`
	Signature       string `json:"signature,omitzero"`
	// SubjectClaimed marks a certificate of which only a digest was sent, so that its
	// subject is the caller's word.
	SubjectClaimed bool `json:"subject_claimed,omitzero"`
	// Trial marks a test of an interceptor. It gives its key no purpose.
	Trial bool   `json:"trial,omitzero"`
	Error string `json:"error,omitzero"`
	// Withheld is the seq of an earlier entry whose signature never left the host.
	Withheld int64 `json:"withheld,omitzero"`
	// LedgerID and SequenceNumber are those of a signed receipt.
	LedgerID       string `json:"ledger_id,omitzero"`
	SequenceNumber int64  `json:"sequence_number,omitzero"`

	// Action is what was done to a key (generate, pin, import, rotate or
	// revoke), what a refused caller tried, or how a log was resumed (restore
	// or accept_loss).
	Action        string                `json:"action,omitzero"`
	PreviousKeyID string                `json:"previous_key_id,omitzero"`
	Usage         []interceptor.Purpose `json:"usage,omitzero"`
	// PublicKey is the SPKI of a key that was pinned.
	PublicKey []byte `json:"public_key,omitempty"`

	// ApprovalID names a request for approval. ApprovalOf is the same for each
	// request for the same thing. Approvers are those who allowed a signature.
	ApprovalID string    `json:"approval_id,omitzero"`
	ApprovalOf string    `json:"approval_of,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	Comment    string    `json:"comment,omitzero"`
	Approvers  []string  `json:"approvers,omitempty"`

	// ConfigSHA256 is the hash of a configuration's file, and Rules are its
	// rules for approval.
	ConfigSHA256 string         `json:"config_sha256,omitzero"`
	Rules        []ApprovalRule `json:"rules,omitempty"`

	// Log is the one that was resumed: "chain" or "ledger". Lost is the furthest
	// head that it is known to have had, if the archive does not reach it.
	// Branches counts the runs of lines that are kept beside the archive.
	Log      string `json:"log,omitzero"`
	Lost     *Head  `json:"lost,omitzero"`
	Branches int    `json:"branches,omitzero"`
	Reason   string `json:"reason,omitzero"`

	// Restated counts the restate entries that follow a rollover or a resume, and
	// State is what one of them carries.
	Restated int            `json:"restated,omitzero"`
	State    jsontext.Value `json:"state,omitzero"`
}

// HashSignature returns what an entry has in place of a signature.
func HashSignature(signature []byte) string {
	sum := sha256.Sum256(signature)
	return hex.EncodeToString(sum[:])
}

// SignatureHash returns the [HashSignature] of the entry's signature, or "".
func (e *Entry) SignatureHash() string {
	if signature, err := hex.DecodeString(e.Signature); err == nil && len(signature) > 0 {
		return HashSignature(signature)
	}
	return strings.ToLower(e.SignatureSHA256)
}

// Records reports whether the entry says that the signature was made.
func (e *Entry) Records(signature []byte) bool {
	return e.Event == EventSign && e.Outcome == OK && e.SignatureHash() == HashSignature(signature)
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
