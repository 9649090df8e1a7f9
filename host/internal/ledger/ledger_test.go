package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func open(t testing.TB, dir string, wrap func(journal.File) journal.File) *Ledger {
	l := New(dir, wrap)
	t.Cleanup(func() { l.Close() })
	return l
}

func hashOf(text string) func() psi.Hash {
	return func() psi.Hash { return sha256.Sum256([]byte(text)) }
}

func add(t testing.TB, l *Ledger, text string) *psi.Entry {
	t.Helper()
	e, _, err := l.Append(t.Context(), hashOf(text))
	testkit.OK(t, err)
	return e
}

// root is the definition in RFC 9162.
func root(leaves []psi.Hash) psi.Hash {
	if len(leaves) == 1 {
		return sha256.Sum256(append([]byte{0}, leaves[0][:]...))
	}
	split := 1 << (bits.Len(uint(len(leaves)-1)) - 1)
	left, right := root(leaves[:split]), root(leaves[split:])
	return sha256.Sum256(slices.Concat([]byte{1}, left[:], right[:]))
}

func TestDraftVector(t *testing.T) {
	l := open(t, t.TempDir(), nil)
	add(t, l, "a")
	add(t, l, "b")
	p := testkit.Must(l.Proof(add(t, l, "c").ReceiptID))
	const want = "2 3 [ad5ca6cddc0b27c6a83e332bf28011769236e6c6a1f786ebf7b5267b37a5bd22] cac3d448d4e20a2ad5eae1f500e63c2a7f9217cd14572ba7fd22e26dc1ec2648"
	if got := fmt.Sprint(p.LeafIndex, p.TreeSize, p.AuditPath, p.Root); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWritersShareOneOrder(t *testing.T) {
	const writers, each = 12, 50
	dir := t.TempDir()
	ledgers := []*Ledger{open(t, dir, nil), open(t, dir, nil), open(t, dir, nil)}
	var mu sync.Mutex
	var wg sync.WaitGroup
	entries := map[int64]*psi.Entry{}
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				e, _, err := ledgers[w%len(ledgers)].Append(t.Context(), hashOf(fmt.Sprint(w, i)))
				if err != nil {
					t.Error(err)
					return
				}
				mu.Lock()
				entries[e.SequenceNumber] = e
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	if len(entries) != writers*each {
		t.Fatalf("%d numbers for %d digests", len(entries), writers*each)
	}
	var leaves []psi.Hash
	var prev psi.Hash
	for i, n := range slices.Sorted(maps.Keys(entries)) {
		e := entries[n]
		leaves = append(leaves, e.Digest)
		if n != int64(i+1) || e.Prev != prev || e.Root != root(leaves[i-i%psi.WindowSize:]) {
			t.Fatalf("entry %d is wrong: %+v", i+1, e)
		}
		p := testkit.Must(ledgers[0].Proof(e.ReceiptID))
		testkit.OK(t, p.Check(&psi.Receipt{DecisionHash: e.Digest.String(), MerkleRoot: e.Root.String()}))
		prev = e.Digest
	}
}

func TestTornEntryKeepsItsNumber(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, nil)
	first, torn := add(t, l, "a"), add(t, l, "b")
	l.Close()
	testkit.OK(t, os.Truncate(l.path, testkit.Must(os.Stat(l.path)).Size()-20))
	add(t, open(t, dir, nil), "c")
	e := add(t, open(t, dir, nil), "d")
	if e.SequenceNumber <= torn.SequenceNumber+1 || e.Root != root([]psi.Hash{first.Digest, hashOf("c")(), e.Digest}) {
		t.Errorf("after a torn entry: %+v", e)
	}
}

// A faultyFile fails its writes, lost or applied, while told to.
type faultyFile struct {
	journal.File
	fail    *atomic.Bool
	applied bool
}

func (f faultyFile) Write(p []byte) (int, error) {
	if !f.fail.Load() {
		return f.File.Write(p)
	}
	if f.applied {
		testkit.Must(f.File.Write(p))
	}
	return 0, errors.New("the disk is on fire")
}

func TestFailedAppend(t *testing.T) {
	for applied, want := range map[bool]string{false: "ac", true: "abc"} {
		var fail atomic.Bool
		l := open(t, t.TempDir(), func(f journal.File) journal.File { return faultyFile{f, &fail, applied} })
		add(t, l, "a")
		fail.Store(true)
		if _, _, err := l.Append(t.Context(), hashOf("b")); err == nil || !strings.Contains(err.Error(), "on fire") {
			t.Fatalf("got %v", err)
		}
		fail.Store(false)
		var leaves []psi.Hash
		for _, r := range want {
			leaves = append(leaves, hashOf(string(r))())
		}
		if e := add(t, l, "c"); e.SequenceNumber != int64(len(want)) || e.Root != root(leaves) || e.Prev != leaves[len(want)-2] {
			t.Errorf("applied=%v: %+v", applied, e)
		}
	}
}

func TestCancelledAppendSpendsNothing(t *testing.T) {
	l := open(t, t.TempDir(), nil)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 {
		if _, _, err := l.Append(ctx, hashOf("a")); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	if n := add(t, l, "b").SequenceNumber; n != 1 {
		t.Errorf("the first number is %d", n)
	}
}

func TestDamagedEntry(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, nil)
	e := add(t, l, "a")
	l.Close()
	data := bytes.Replace(testkit.Must(os.ReadFile(l.path)), []byte(e.Digest.String()), []byte(hashOf("b")().String()), 1)
	testkit.WriteFile(t, l.path, string(data))
	_, _, appendErr := open(t, dir, nil).Append(t.Context(), hashOf("c"))
	_, proofErr := l.Proof(e.ReceiptID)
	for _, err := range []error{appendErr, proofErr} {
		if err == nil || !strings.Contains(err.Error(), "damaged entry") {
			t.Errorf("got %v", err)
		}
	}
}

func FuzzProof(f *testing.F) {
	l := open(f, f.TempDir(), nil)
	if _, err := l.Proof("psi-1-"); interceptor.KindOf(err) != interceptor.NotFound {
		f.Fatalf("without a file: %v", err)
	}
	id := add(f, l, "a").ReceiptID
	for _, seed := range []string{id, strings.ToUpper(id), id[:len(id)-1], id + "0", "psi-0" + id[4:], "", "psi--1-", "psi-7fffffffffffffff-"} {
		f.Add(seed)
	}
	for end := range testkit.Must(os.Stat(l.path)).Size() + 2 {
		if _, err := l.Proof(receiptID(end, "")); interceptor.KindOf(err) != interceptor.NotFound {
			f.Fatalf("offset %d with no nonce: %v", end, err)
		}
	}
	f.Fuzz(func(t *testing.T, guess string) {
		_, err := l.Proof(guess)
		if right := strings.ToLower(guess) == id; right != (err == nil) || (!right && interceptor.KindOf(err) != interceptor.NotFound) {
			t.Errorf("Proof(%q): %v", guess, err)
		}
	})
}

// BenchmarkColdSeal opens a ledger, appends to it and reads the proof.
func BenchmarkColdSeal(b *testing.B) {
	for _, size := range []int{256, 256_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			dir := filepath.Join(b.TempDir(), "psi")
			l := open(b, dir, nil)
			var wg sync.WaitGroup
			for range 256 {
				wg.Go(func() {
					for range size / 256 {
						add(b, l, "a")
					}
				})
			}
			wg.Wait()
			for b.Loop() {
				l := New(dir, nil)
				testkit.Must(l.Proof(add(b, l, "b").ReceiptID))
				l.Close()
			}
		})
	}
}
