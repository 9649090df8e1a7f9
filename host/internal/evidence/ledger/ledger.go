// Package ledger is an issuer's ordered list of digests: a journal whose seal
// entries have
//
//	decision_hash  the digest
//	leaf_index     its place in its window of 256
//	audit_path     the proof that it is that window's last leaf
//	merkle_root    the root that the path leads to
//	nonce          128 random bits
//
// An entry's seq is its receipt's sequence number, so a line that a crash tore
// keeps its number. Each entry holds its whole proof, and all that the next one
// needs, so nothing ever reads more than one. A receipt's ID is psi-OFFSET-NONCE,
// where the offset, in hex, is that of the end of the entry's line.
package ledger

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const eventSeal = "seal"

type entry struct {
	journal.Envelope
	Digest psi.Hash   `json:"decision_hash"`
	Index  int64      `json:"leaf_index"`
	Path   []psi.Hash `json:"audit_path"`
	Root   psi.Hash   `json:"merkle_root"`
	Nonce  string     `json:"nonce"`
}

// climb hashes the entry's leaf up through the first n nodes of its path. The
// leaf is its tree's last, so every one of them is on the left.
func (e *entry) climb(n int) psi.Hash {
	node := tlog.RecordHash(e.Digest[:])
	for _, left := range e.Path[:n] {
		node = tlog.NodeHash(tlog.Hash(left), node)
	}
	return psi.Hash(node)
}

// nextPath returns the audit path of the leaf after e in the same window: the
// whole subtree that e completes, and then those to its left.
func (e *entry) nextPath() []psi.Hash {
	merged := bits.TrailingZeros64(uint64(e.Index + 1))
	return append([]psi.Hash{e.climb(merged)}, e.Path[merged:]...)
}

func (e *entry) sound() bool {
	return e.Index >= 0 && e.Index < psi.WindowSize && len(e.Path) == bits.OnesCount64(uint64(e.Index)) &&
		e.climb(len(e.Path)) == e.Root
}

// A Ledger is safe for concurrent use, by any number of processes.
type Ledger struct {
	log store.Log

	// Only encoders touch these. last is the last seal entry up to the head at,
	// or nil if there is none.
	at   journal.Head
	last *entry
}

// New returns the ledger in a log.
func New(log store.Log) *Ledger { return &Ledger{log: log} }

// follow finds the last seal entry, unless the tail is where this ledger left it.
func (l *Ledger) follow(tail *store.Tail) error {
	if l.at == tail.Head {
		return nil
	}
	lines := journal.NewBackward(tail.Lines, tail.Offset)
	for {
		line, err := lines.Prev()
		if err != nil {
			return err
		}
		if !journal.IsEntry(line) {
			continue
		}
		e := new(entry)
		switch err := json.Unmarshal(line, e); {
		case err == nil && e.Event == journal.Recovered:
			continue
		case err == nil && e.Event == journal.Genesis:
			l.at, l.last = tail.Head, nil
		case err == nil && e.Event == eventSeal && e.sound():
			l.at, l.last = tail.Head, e
		default:
			return damaged(l.log.Live(), lines.Offset())
		}
		return nil
	}
}

func damaged(volume store.Volume, offset int64) error {
	return store.Ledger.Stopped(volume.Name(),
		&store.Loss{Problem: fmt.Sprintf("has a damaged entry at byte %d", offset)})
}

// A Bound returns the highest number that a receipt of the ledger with this ID
// is known to have had, from a record other than the ledger.
type Bound func(ledgerID string) int64

// Mark returns what the bound says of the ledger with this ID.
func (used Bound) Mark(ledgerID string) store.Mark {
	return store.Mark{
		Source: "the last receipt in the audit chain", Head: journal.Head{Origin: ledgerID, Size: used(ledgerID) + 1},
	}
}

// Append adds a digest, and returns once it is durable. After an error it may
// be there or not, and its number is never used again if it is.
//
// digest is called when the entry's turn has come, so callers who wait together
// can take digests in order from one list.
func (l *Ledger) Append(ctx context.Context, used Bound, digest func() psi.Hash) (*psi.Entry, *psi.Proof, error) {
	var nonce [16]byte
	rand.Read(nonce[:])
	e := &entry{Nonce: hex.EncodeToString(nonce[:])}
	var prev psi.Hash
	head, err := l.log.Append(ctx, func(tail *store.Tail) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err // nobody would sign it
		}
		if mark := used.Mark(tail.Origin); mark.Size > tail.Size {
			return nil, store.Ledger.Stopped(l.log.Live().Name(), mark.Cut(tail.Head))
		}
		if err := l.follow(tail); err != nil {
			return nil, err
		}
		e.Envelope, e.Digest = tail.Next(eventSeal), digest()
		if l.last != nil {
			prev = l.last.Digest
			e.Index = (l.last.Index + 1) % psi.WindowSize
		}
		if e.Index > 0 {
			e.Path = l.last.nextPath()
		}
		e.Root = e.climb(len(e.Path))
		line, err := journal.Marshal(e)
		if err == nil {
			l.at, l.last = tail.After(line), e
		}
		return line, err
	})
	if err != nil {
		return nil, nil, err
	}
	return &psi.Entry{
		ReceiptID: receiptID(head.Offset, e.Nonce), LedgerID: head.Origin, SequenceNumber: e.Seq,
		Digest: e.Digest, Prev: prev, Root: e.Root, Time: e.Time,
	}, e.proof(), nil
}

func receiptID(end int64, nonce string) string { return fmt.Sprintf("psi-%x-%s", end, nonce) }

func (e *entry) proof() *psi.Proof {
	return &psi.Proof{
		Leaf: e.Digest, LeafIndex: e.Index, TreeSize: e.Index + 1, AuditPath: append([]psi.Hash{}, e.Path...),
		Root: e.Root, RootMatchesReceipt: true,
	}
}

// Proof reads a receipt's proof, from the live ledger or an archived one. It
// writes nothing.
func (l *Ledger) Proof(ctx context.Context, id string) (*psi.Proof, error) {
	proof, err := proofIn(ctx, l.log.Live(), strings.ToLower(id))
	if proof != nil || err != nil {
		return proof, err
	}
	archives, err := l.log.Archives(ctx)
	if err != nil {
		return nil, err
	}
	for _, volume := range archives {
		if proof, err := proofIn(ctx, volume, strings.ToLower(id)); proof != nil || err != nil {
			return proof, err
		}
	}
	return nil, interceptor.Errorf(interceptor.NotFound, "this issuer has no receipt with the ID %.80q", id).
		WithHint("ask the issuer that gave the receipt; each has its own ledger")
}

// proofIn returns nil if the volume has no such receipt.
func proofIn(ctx context.Context, volume store.Volume, id string) (*psi.Proof, error) {
	offset, _, _ := strings.Cut(strings.TrimPrefix(id, "psi-"), "-")
	end, err := strconv.ParseInt(offset, 16, 64)
	if err != nil || end <= 0 {
		return nil, nil
	}
	stored, err := volume.Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer stored.Close()
	if end > stored.Size() {
		return nil, nil
	}
	lines := journal.NewBackward(stored, end)
	line, err := lines.Prev()
	if err != nil {
		return nil, err
	}
	var e entry
	if !lines.Terminated() || json.Unmarshal(line, &e) != nil || e.Event != eventSeal ||
		subtle.ConstantTimeCompare([]byte(id), []byte(receiptID(end, e.Nonce))) != 1 {
		return nil, nil
	}
	if !e.sound() {
		return nil, damaged(volume, lines.Offset())
	}
	return e.proof(), nil
}
