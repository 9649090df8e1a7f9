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

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func open(t testing.TB, dir string, wrap func(file.Handle) file.Handle) *inFolder {
	log := file.NewLog(file.Options{Dir: dir, Kind: store.Ledger, Wrap: wrap})
	t.Cleanup(log.Close)
	return &inFolder{New(log), log, log.Live().Name()}
}

type inFolder struct {
	*Ledger
	file *file.Log
	path string
}

// removeMarks makes the folder look as a crash before the last commit's end leaves it.
func (l *inFolder) removeMarks(t testing.TB) {
	testkit.OK(t, os.Remove(l.path+".size"))
	testkit.OK(t, os.RemoveAll(filepath.Dir(l.path)+".mark"))
}

func noneUsed(string) int64 { return 0 }

func hashOf(text string) func() psi.Hash {
	return func() psi.Hash { return sha256.Sum256([]byte(text)) }
}

func add(t testing.TB, l *inFolder, text string) *psi.Entry {
	t.Helper()
	e, _, err := l.Append(t.Context(), noneUsed, hashOf(text))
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
	p := testkit.Must(l.Proof(t.Context(), add(t, l, "c").ReceiptID))
	const want = "2 3 [ad5ca6cddc0b27c6a83e332bf28011769236e6c6a1f786ebf7b5267b37a5bd22] cac3d448d4e20a2ad5eae1f500e63c2a7f9217cd14572ba7fd22e26dc1ec2648"
	if got := fmt.Sprint(p.LeafIndex, p.TreeSize, p.AuditPath, p.Root); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWritersShareOneOrder(t *testing.T) {
	const writers, each = 12, 50
	dir := t.TempDir()
	ledgers := []*inFolder{open(t, dir, nil), open(t, dir, nil), open(t, dir, nil)}
	var mu sync.Mutex
	var wg sync.WaitGroup
	entries := map[int64]*psi.Entry{}
	for w := range writers {
		wg.Go(func() {
			for i := range each {
				e, _, err := ledgers[w%len(ledgers)].Append(t.Context(), noneUsed, hashOf(fmt.Sprint(w, i)))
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
		p := testkit.Must(ledgers[0].Proof(t.Context(), e.ReceiptID))
		testkit.OK(t, p.Check(&psi.Receipt{DecisionHash: e.Digest.String(), MerkleRoot: e.Root.String()}))
		prev = e.Digest
	}
}

func TestTornEntryKeepsItsNumber(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir, nil)
	first, torn := add(t, l, "a"), add(t, l, "b")
	l.file.Close()
	testkit.OK(t, os.Truncate(l.path, testkit.Must(os.Stat(l.path)).Size()-20))
	l.removeMarks(t)
	add(t, open(t, dir, nil), "c")
	e := add(t, open(t, dir, nil), "d")
	if e.SequenceNumber <= torn.SequenceNumber+1 || e.Root != root([]psi.Hash{first.Digest, hashOf("c")(), e.Digest}) {
		t.Errorf("after a torn entry: %+v", e)
	}
}

// A faultyFile fails its writes, lost or applied, while told to.
type faultyFile struct {
	file.Handle
	fail    *atomic.Bool
	applied bool
}

func (f faultyFile) Write(p []byte) (int, error) {
	if !f.fail.Load() {
		return f.Handle.Write(p)
	}
	if f.applied {
		testkit.Must(f.Handle.Write(p))
	}
	return 0, errors.New("the disk is on fire")
}

func TestFailedAppend(t *testing.T) {
	for applied, want := range map[bool]string{false: "ac", true: "abc"} {
		var fail atomic.Bool
		l := open(t, t.TempDir(), func(f file.Handle) file.Handle { return faultyFile{f, &fail, applied} })
		add(t, l, "a")
		fail.Store(true)
		_, _, err := l.Append(t.Context(), noneUsed, hashOf("b"))
		testkit.ErrorHas(t, err, "on fire")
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
		if _, _, err := l.Append(ctx, noneUsed, hashOf("a")); !errors.Is(err, context.Canceled) {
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
	l.file.Close()
	data := bytes.Replace(testkit.Must(os.ReadFile(l.path)), []byte(e.Digest.String()), []byte(hashOf("b")().String()), 1)
	testkit.WriteFile(t, l.path, string(data))
	l.removeMarks(t)
	_, _, appendErr := open(t, dir, nil).Append(t.Context(), noneUsed, hashOf("c"))
	_, proofErr := l.Proof(t.Context(), e.ReceiptID)
	for _, err := range []error{appendErr, proofErr} {
		testkit.ErrorHas(t, err, "damaged entry")
	}
}

func TestANumberThatTheChainKnowsIsNotGivenAgain(t *testing.T) {
	l := open(t, t.TempDir(), nil)
	add(t, l, "a")
	_, _, err := l.Append(t.Context(), func(string) int64 { return 2 }, hashOf("b"))
	if !store.IsLoss(err) {
		t.Fatalf("got %v, want a loss", err)
	}
	e, _, err := l.Append(t.Context(), func(string) int64 { return 1 }, hashOf("b"))
	testkit.OK(t, err)
	if e.SequenceNumber != 2 {
		t.Errorf("the next number is %d", e.SequenceNumber)
	}
}

func FuzzProof(f *testing.F) {
	l := open(f, f.TempDir(), nil)
	if _, err := l.Proof(f.Context(), "psi-1-"); interceptor.KindOf(err) != interceptor.NotFound {
		f.Fatalf("without a file: %v", err)
	}
	id := add(f, l, "a").ReceiptID
	for _, seed := range []string{id, strings.ToUpper(id), id[:len(id)-1], id + "0", "psi-0" + id[4:], "", "psi--1-", "psi-7fffffffffffffff-"} {
		f.Add(seed)
	}
	for end := range testkit.Must(os.Stat(l.path)).Size() + 2 {
		if _, err := l.Proof(f.Context(), receiptID(end, "")); interceptor.KindOf(err) != interceptor.NotFound {
			f.Fatalf("offset %d with no nonce: %v", end, err)
		}
	}
	f.Fuzz(func(t *testing.T, guess string) {
		_, err := l.Proof(t.Context(), guess)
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
				l := open(b, dir, nil)
				testkit.Must(l.Proof(b.Context(), add(b, l, "b").ReceiptID))
				l.file.Close()
			}
		})
	}
}
