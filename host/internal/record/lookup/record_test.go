package lookup_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/lookup"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/store/postgres"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var epoch = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

func fileLog(t *testing.T) *file.Log {
	log := file.NewLog(file.Options{Dir: filepath.Join(t.TempDir(), "audit"), Kind: store.Chain})
	t.Cleanup(log.Close)
	return log
}

// onBothStores runs a test on an empty log in files, and on one in a database.
func onBothStores(t *testing.T, test func(*testing.T, store.Log)) {
	server := pgtest.Shared(t)
	t.Run("files", func(t *testing.T) {
		t.Parallel()
		test(t, fileLog(t))
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		s := testkit.Must(postgres.New(postgres.Options{
			URL:    server.NewDatabase().URL(pgtest.Owner),
			Chain:  postgres.LogOptions{Memo: file.MemoBeside(filepath.Join(t.TempDir(), "audit"), store.Chain)},
			Ledger: postgres.LogOptions{Memo: file.MemoBeside(filepath.Join(t.TempDir(), "psi"), store.Ledger)},
		}))
		t.Cleanup(func() { s.Close() })
		testkit.Must(s.Init(t.Context(), pgtest.Signer))
		test(t, s.Chain())
	})
}

// newFinder returns one that has nothing in memory, as a command has. Its pages do not
// depend on the machine's speed.
func newFinder(log store.Log) *lookup.Finder {
	return &lookup.Finder{Log: log, Live: tree.NewIndex(log.Live()), PageTime: time.Hour}
}

// A volume is lines that are made in memory.
type volume struct {
	lines  []byte
	head   journal.Head
	branch []byte
}

// A writer makes entries from a seed.
type writer struct {
	*rand.Rand
	clock time.Time
	// files counts those that were signed.
	files int
	// crowded gives each entry a long identity of its own.
	crowded bool
}

func newWriter(seed uint64) *writer {
	return &writer{Rand: rand.New(rand.NewPCG(seed, 0)), clock: epoch}
}

func digestsOf(n int) audit.FileDigests {
	return testkit.Must(audit.DigestFile(bytes.NewReader(fmt.Append(nil, n))))
}

// entry returns the next one. A third of them have one subject, and the digest is
// in each of the forms that a release has written.
func (w *writer) entry() *audit.Entry {
	w.clock = w.clock.Add(time.Duration(w.IntN(2e6)) * time.Microsecond)
	w.files++
	digests := digestsOf(w.files)
	e := &audit.Entry{
		Time: w.clock, Event: audit.EventSign, Outcome: audit.OK, Identity: fmt.Sprint("id-", w.IntN(12)), Subject: fmt.Sprint("file-", w.files),
		KeyID: digestsOf(w.IntN(3)).SHA256,
	}
	e.Signature, e.PayloadKind = digests.SHA512, audit.PayloadDigest
	e.PayloadSHA256 = journal.DigestPayloads(digests.SHA256, digests.SHA384, digests.SHA512)[w.IntN(3)]
	e.Caller = fmt.Sprint("caller-", w.files%5)
	if w.files%1000 == 7 {
		e.Identity, e.Caller = fmt.Sprint("rare-", w.files), fmt.Sprint("seldom-", w.files)
	} else if w.crowded {
		e.Identity = fmt.Sprintf("id-%0200d", w.files)
	}
	if w.IntN(3) == 0 {
		e.Subject = "common"
	}
	if w.IntN(2) == 0 {
		e.PayloadKind, e.PayloadSHA256 = audit.PayloadMessage, digests.SHA256
	}
	if w.IntN(2) == 0 {
		e.ArtefactSHA256 = digests.SHA256
	}
	return e
}

func (v *volume) add(e *audit.Entry) {
	e.Seq, e.Prev = v.head.Size, v.head.Hash.String()
	line := testkit.Must(e.Line())
	v.lines, v.head = append(append(v.lines, line...), '\n'), v.head.After(line)
}

// tear adds what a crash leaves, and what the next writer adds to that.
func (v *volume) tear(fragment string) {
	v.lines = append(v.lines, fragment...)
	r := bytes.NewReader(v.lines)
	repair, head, err := testkit.Must(journal.ReadEnds(r, r.Size())).Repair(r)
	v.lines, v.head = append(v.lines, testkit.Must(repair, err)...), head
}

// volume returns about so many lines. The index has tiles of 256, and the first
// four have a torn line before, at, after and across their end.
func (w *writer) volume(previous *volume, size int64) *volume {
	var before *journal.Head
	if previous != nil {
		before = &previous.head
	}
	genesis, head, err := journal.NewGenesis(before, nil)
	v := &volume{lines: append(testkit.Must(genesis, err), '\n'), head: head}
	for v.head.Size < size {
		switch v.head.Size {
		case 254, 511, 768:
			v.tear(`{"event":"sign","subject":"common","ti`)
		case 1023:
			v.tear("\x00\x00\n\xff\n{")
		case 1500, 2047:
			w.clock = w.clock.Add(-10 * time.Minute)
		}
		v.add(w.entry())
	}
	return v
}

// put stores the volumes, the last as the live one.
func put(t *testing.T, log store.Log, volumes ...*volume) {
	ctx := t.Context()
	draft := testkit.Must(log.Draft(ctx))
	defer draft.Discard()
	for _, v := range volumes[:len(volumes)-1] {
		testkit.Must(draft.Add(ctx, v.head.Origin, bytes.NewReader(v.lines)))
		if v.branch != nil {
			testkit.OK(t, draft.AddBranch(ctx, v.head.Origin, bytes.NewReader(v.branch)))
		}
	}
	testkit.Must(draft.Commit(ctx, volumes[len(volumes)-1].lines))
}

// A found is what tells one line of an answer from another.
type found struct {
	origin string
	seq    int64
	hash   [sha256.Size]byte
	aside  bool
}

func foundOf(line api.Line) found {
	return found{line.Origin, line.Entry.Seq, sha256.Sum256(line.Bytes), line.Aside}
}

func find(t *testing.T, f *lookup.Finder, q audit.Query) (all []found) {
	t.Helper()
	for line, err := range f.Lines(t.Context(), q, false) {
		testkit.OK(t, err)
		if line.Entry != nil {
			all = append(all, foundOf(line))
		}
	}
	return all
}

// A countingLog counts the bytes that are read of its live volume and its caches.
type countingLog struct {
	store.Log
	read atomic.Int64
}

func (l *countingLog) Live() store.Volume { return countingVolume{l.Log.Live(), &l.read} }

type countingVolume struct {
	store.Volume
	read *atomic.Int64
}

func (v countingVolume) Open(ctx context.Context) (store.Snapshot, error) {
	lines, err := v.Volume.Open(ctx)
	return countingSnapshot{lines, v.read}, err
}

func (v countingVolume) Load(ctx context.Context, name store.Derived) []byte {
	data := v.Volume.Load(ctx, name)
	v.read.Add(int64(len(data)))
	return data
}

func (v countingVolume) LoadPart(ctx context.Context, name store.Derived, offset, size int64) []byte {
	v.read.Add(size)
	return v.Volume.LoadPart(ctx, name, offset, size)
}

type countingSnapshot struct {
	store.Snapshot
	read *atomic.Int64
}

func (s countingSnapshot) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.Snapshot.ReadAt(p, offset)
	s.read.Add(int64(n))
	return n, err
}
