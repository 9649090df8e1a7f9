package audit

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// A Query selects entries. Each member that is set must match.
type Query struct {
	// Identities are patterns, such as "prod-*", of which one must match.
	Identities      []string
	Event           string
	Outcome         Outcome
	Purpose         interceptor.Purpose
	Subject, Caller string
	// ApprovalID finds a request, its decisions, and the attempts to sign under it.
	ApprovalID string
	// KeyID may be the first digits of one. It also finds the entry that retired the key.
	KeyID string
	// Since is the first time that matches, and Until the first that does not.
	Since, Until time.Time
	File         FileDigests
	// Digest, such as "sha256:HEX", finds the file that has it, and each subject that names it.
	Digest string

	// FromSeq leaves out the entries before this one, in the chain with the Origin,
	// and all earlier chains. Without an Origin, it is the newest chain that
	// reaches that seq.
	Origin  string
	FromSeq int64
}

// Matcher checks the query, and returns its test of an entry, which leaves Origin
// and FromSeq aside. Hex, the outcome and the purpose may be in any letter case.
func (q Query) Matcher() (func(*Entry) bool, error) {
	q.Outcome = Outcome(strings.ToLower(string(q.Outcome)))
	q.Purpose = interceptor.Purpose(strings.ToLower(string(q.Purpose)))
	q.KeyID, q.File.SHA256 = strings.ToLower(q.KeyID), strings.ToLower(q.File.SHA256)
	q.ApprovalID, q.Event = strings.ToLower(q.ApprovalID), strings.ToLower(q.Event)
	if err := q.check(); err != nil {
		return nil, err
	}
	is := func(want, got string) bool { return want == "" || want == got }
	named, err := ParseDigest(q.Digest)
	if err != nil && q.Digest != "" {
		return nil, err
	}
	hasFile, hasDigest := q.File.matcher(), named.matcher()
	return func(e *Entry) bool {
		return is(q.Subject, e.Subject) && is(q.Caller, e.Caller) && is(string(q.Outcome), string(e.Outcome)) &&
			is(string(q.Purpose), string(e.Purpose)) && is(q.ApprovalID, e.ApprovalID) && is(q.Event, e.Event) &&
			q.HasIdentity(e.Identity) && q.hasKey(e) && q.hasTime(e) && (q.File == FileDigests{} || hasFile(e)) &&
			(q.Digest == "" || hasDigest(e) || slices.Contains(journal.DigestsIn(e.Subject), named.SHA256))
	}, nil
}

func (q *Query) check() error {
	invalid := func(format string, args ...any) error {
		return interceptor.Errorf(interceptor.Invalid, format, args...)
	}
	isHex := func(text string) bool { return strings.Trim(text, "0123456789abcdefABCDEF") == "" }
	for _, pattern := range q.Identities {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return invalid(`the identity %.140q is no name, and no pattern such as "hsm-*"`, pattern)
		}
	}
	switch {
	case !slices.Contains([]Outcome{"", OK, Refused, Failed, Waiting}, q.Outcome):
		return invalid("the outcome must be ok, refused, failed or pending")
	case q.Event != "" && kinds[q.Event].list == nil:
		return invalid("the event must be one of %s", strings.Join(Events(), ", "))
	case q.Purpose != "" && !slices.Contains(interceptor.Purposes(), q.Purpose):
		return invalid("the purpose must be blob, certificate, receipt or checkpoint")
	case q.KeyID != "" && (len(q.KeyID) < 8 || len(q.KeyID) > 64 || !isHex(q.KeyID)):
		return invalid("a key ID has 64 hex digits, of which at least the first 8 are needed")
	case q.FromSeq < 0:
		return invalid("a seq cannot be negative")
	}
	return q.File.Check()
}

// HasIdentity reports whether the query admits an identity's entries.
func (q Query) HasIdentity(identity string) bool {
	return len(q.Identities) == 0 || slices.ContainsFunc(q.Identities, func(pattern string) bool {
		matches, _ := path.Match(pattern, identity)
		return identity != "" && (matches || pattern == identity)
	})
}

func (q *Query) hasKey(e *Entry) bool {
	return strings.HasPrefix(e.KeyID, q.KeyID) || strings.HasPrefix(e.PreviousKeyID, q.KeyID)
}

func (q *Query) hasTime(e *Entry) bool {
	return !e.Time.Before(q.Since) && (q.Until.IsZero() || e.Time.Before(q.Until))
}

// A Page is a part of the answer to a [Query].
type Page struct {
	// Lines are entries, byte for byte and without their newlines.
	Lines    []string `json:"lines"`
	Warnings []string `json:"warnings"`
	// Origin and FromSeq are those of the query that goes on from here, with no gap.
	Origin  string `json:"origin"`
	FromSeq int64  `json:"from_seq"`
	// More is false if the page reaches the end of the chain.
	More bool `json:"more"`
}
