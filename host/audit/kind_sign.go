package audit

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

// EventSign is an attempt to sign.
const EventSign = "sign"

// The kinds of payload.
const (
	PayloadMessage = "message"
	PayloadDigest  = "digest"
)

type signMembers struct {
	// PayloadSHA256 is the hash of the bytes sent to the plugin, which are a
	// "message" or a "digest" as PayloadKind says.
	PayloadSHA256 string `json:"payload_sha256,omitzero"`
	PayloadKind   string `json:"payload_kind,omitzero"`
	// ArtefactSHA256 is the hash of what was to be signed, whatever was sent. It
	// is absent where the caller gave only a digest of another kind.
	ArtefactSHA256 string `json:"artefact_sha256,omitzero"`
	// SignedAs is there if that hash is the caller's word, as it is for some OpenPGP
	// signatures. It has the hash that is signed, such as "text:SHA256:HEX".
	SignedAs string            `json:"signed_as,omitzero"`
	Proof    interceptor.Proof `json:"proof,omitzero"`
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
	Trial bool `json:"trial,omitzero"`
	// Withheld is the seq of an earlier entry whose signature never left the host.
	Withheld int64 `json:"withheld,omitzero"`
	// LedgerID and SequenceNumber are those of a signed receipt.
	LedgerID       string `json:"ledger_id,omitzero"`
	SequenceNumber int64  `json:"sequence_number,omitzero"`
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

var signKind = kind{
	apply: func(f *facts, e *Entry) {
		f.spent(e)
		if e.Outcome == OK {
			f.signed(e)
			f.signedWith(e)
		}
	},
	aside: (*facts).signed,
	list: func(e *Entry) string {
		return fmt.Sprintf("%s %s %s %q via %s by %s",
			e.Outcome, e.Identity, e.Purpose, e.Subject, cmp.Or(e.Interceptor, "-"), e.Caller)
	},
}

type signFacts struct {
	// Uses is by [useOf].
	Uses map[string]Use `json:"purposes,omitempty"`
	// Receipts has the highest number that was signed, by ledger ID.
	Receipts map[string]int64 `json:"receipts,omitempty"`
}

// A Use is what the chain says that one key is for, under all of its names. Its
// lists are shared, and must not be changed.
type Use struct {
	// Given is the usage that the key was last pinned with, if that [Limits] it.
	Given []interceptor.Purpose `json:"given,omitempty"`
	// Signed has the purposes of its signatures, the first one's first.
	Signed []interceptor.Purpose `json:"signed,omitempty"`
	// Fixed is the entry that gave the usage, or else that of the first signature.
	// Identity is the name under which the key first got a purpose.
	Fixed    Stamp  `json:"fixed"`
	Identity string `json:"identity"`
}

// Limits reports whether a usage settles what a key is for. Whoever may sign blobs
// can sign any bytes, so one that has blob beside another purpose settles nothing.
func Limits(usage []interceptor.Purpose) bool {
	other := func(p interceptor.Purpose) bool {
		return p != interceptor.Blob && slices.Contains(interceptor.Purposes(), p)
	}
	return !slices.Contains(usage, interceptor.Blob) || !slices.ContainsFunc(usage, other)
}

// useOf names a key. An opaque algorithm has no key ID, and goes by its identity.
func useOf(identity, keyID string) string {
	if keyID == "" {
		return "opaque:" + identity
	}
	return keyID
}

// Use returns what an identity's key is for. It is zero while that is open.
func (s *State) Use(identity, keyID string) Use {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Uses[useOf(identity, keyID)]
}

// LastReceipt returns the highest number that was signed for a ledger, or 0.
func (s *State) LastReceipt(ledgerID string) int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.facts.Receipts[ledgerID]
}

// Receipts returns the highest number that was signed, by ledger ID.
func (s *State) Receipts() map[string]int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.facts.Receipts)
}

func (f *facts) signed(e *Entry) {
	if e.LedgerID != "" && e.SequenceNumber > f.Receipts[e.LedgerID] {
		f.Receipts[e.LedgerID] = e.SequenceNumber
	}
	use := f.Uses[useOf(e.Identity, e.KeyID)]
	if slices.Contains(use.Signed, e.Purpose) || isTrial(e) {
		return
	}
	if use.Fixed.IsZero() {
		use.Fixed, use.Identity = f.stamp(e), e.Identity
	}
	use.Signed = append(slices.Clip(use.Signed), e.Purpose)
	f.Uses[useOf(e.Identity, e.KeyID)] = use
}

// isTrial knows an entry that still has its signature by the suite's subject.
func isTrial(e *Entry) bool {
	return e.Trial || (e.Signature != "" && strings.HasPrefix(e.Subject, "conformance check: "))
}

func (f *signFacts) restate() (parts []facts) {
	for _, use := range each(f.Uses) {
		parts = append(parts, facts{signFacts: signFacts{Uses: use}})
	}
	for _, receipts := range each(f.Receipts) {
		parts = append(parts, facts{signFacts: signFacts{Receipts: receipts}})
	}
	return parts
}

func (f *signFacts) merge(part *facts) {
	maps.Copy(f.Uses, part.Uses)
	for ledgerID, number := range part.Receipts {
		f.Receipts[ledgerID] = max(f.Receipts[ledgerID], number)
	}
}
