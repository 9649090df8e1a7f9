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
	"io/fs"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	fileName  = "ledger.jsonl"
	eventSeal = "seal"
	lostHint  = "put the whole file back; an older copy would give its last numbers out again, so failing that, move the folder away and a new ledger starts"
)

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
	return e.Index >= 0 && e.Index < psi.WindowSize && len(e.Path) == bits.OnesCount64(uint64(e.Index)) && e.climb(len(e.Path)) == e.Root
}

// A Ledger is safe for concurrent use, by any number of processes.
type Ledger struct {
	path    string
	journal *journal.Journal
	// last is nil in an empty ledger. Only the journal's callbacks touch it, and
	// the journal has it reloaded after a write that failed.
	last *entry
}

// New returns the ledger in dir. It touches no file before the first call. wrap
// is nil, except to inject faults.
func New(dir string, wrap func(journal.File) journal.File) *Ledger {
	l := &Ledger{path: filepath.Join(dir, fileName)}
	l.journal = journal.New(journal.Options{Path: l.path, Name: "receipt ledger", LostHint: lostHint, Reload: l.reload, Wrap: wrap})
	return l
}

// Close releases the file.
func (l *Ledger) Close() error {
	l.journal.Close()
	return nil
}

func (l *Ledger) reload(lines *journal.Backward) error {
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
			l.last = nil
		case err == nil && e.Event == eventSeal && e.sound():
			l.last = e
		default:
			return l.damaged(lines.Offset())
		}
		return nil
	}
}

func (l *Ledger) damaged(offset int64) error {
	return interceptor.Errorf(interceptor.Unavailable, "the receipt ledger %s has a damaged entry at byte %d", l.path, offset).
		WithHint("%s", lostHint)
}

// Append adds a digest, and returns once it is on disk. After an error it may
// be there or not, and its number is never used again if it is.
//
// digest is called when the entry's turn has come, so callers who wait together
// can take digests in order from one list. It may be called after a failed
// Append has returned.
func (l *Ledger) Append(ctx context.Context, digest func() psi.Hash) (*psi.Entry, *psi.Proof, error) {
	var nonce [16]byte
	rand.Read(nonce[:])
	e := &entry{Nonce: hex.EncodeToString(nonce[:])}
	var prev psi.Hash
	head, err := l.journal.Append(ctx, func(envelope journal.Envelope) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err // nobody would sign it
		}
		e.Envelope, e.Digest = envelope, digest()
		e.Event = eventSeal
		if l.last != nil {
			prev = l.last.Digest
			if e.Index = (l.last.Index + 1) % psi.WindowSize; e.Index > 0 {
				e.Path = l.last.nextPath()
			}
		}
		e.Root = e.climb(len(e.Path))
		line, err := journal.Marshal(e)
		if err == nil {
			l.last = e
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

// Proof reads a receipt's proof. It takes no lock and writes nothing.
func (l *Ledger) Proof(id string) (*psi.Proof, error) {
	notFound := interceptor.Errorf(interceptor.NotFound, "this issuer has no receipt with the ID %.80q", id).
		WithHint("ask the issuer that gave the receipt; each has its own ledger")
	id = strings.ToLower(id)
	offset, _, _ := strings.Cut(strings.TrimPrefix(id, "psi-"), "-")
	end, err := strconv.ParseInt(offset, 16, 64)
	if err != nil || end <= 0 {
		return nil, notFound
	}
	f, info, err := disk.OpenRegular(os.OpenFile, l.path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if end > info.Size() {
		return nil, notFound
	}
	lines := journal.NewBackward(f, end)
	line, err := lines.Prev()
	if err != nil {
		return nil, err
	}
	var e entry
	if !lines.Terminated() || json.Unmarshal(line, &e) != nil || e.Event != eventSeal ||
		subtle.ConstantTimeCompare([]byte(id), []byte(receiptID(end, e.Nonce))) != 1 {
		return nil, notFound
	}
	if !e.sound() {
		return nil, l.damaged(lines.Offset())
	}
	return e.proof(), nil
}
