package storetest

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func testNotes(t *testing.T, place Place) {
	ctx, s := t.Context(), place.Open()
	logs := []store.Log{s.Chain(), place.Open().Chain()}
	var heads []journal.Head
	for range 5 {
		heads = append(heads, Add(t, logs[0], "entry"))
	}
	var wg sync.WaitGroup
	for _, log := range logs {
		for _, head := range heads {
			wg.Go(func() { Equal(t, "the error", log.Live().AddNote(ctx, head.Size, Note(head)), nil) })
		}
	}
	wg.Wait()
	live, last := logs[1].Live(), heads[len(heads)-1]
	testkit.OK(t, live.AddNote(ctx, heads[0].Size, Note(heads[0])))
	Equal(t, "the latest", string(testkit.Must(live.LatestNote(ctx)).Text), string(Note(last)))
	names := testkit.Must(live.NoteNames(ctx))
	if len(names) < len(heads) || len(names) > len(heads)+1 {
		t.Fatalf("%d checkpoints have the names %q", len(heads), names)
	}
	for i, name := range names {
		head := heads[min(i, len(heads)-1)]
		Equal(t, "the text of "+name, string(testkit.Must(live.Note(ctx, name)).Text), string(Note(head)))
		if i < len(heads) {
			Equal(t, "the name", name, store.NoteName(head.Size, Note(head)))
		}
	}
	_, err := live.Note(ctx, store.NoteName(99, nil))
	Equal(t, "an unknown name fails", err != nil, true)
	Equal(t, "the ledger's latest", testkit.Must(s.Ledger().Live().LatestNote(ctx)), nil)

	cosigned := append(Note(last), "— witness BBBB\n"...)
	testkit.OK(t, live.AddNote(ctx, last.Size, cosigned))
	Equal(t, "the latest of two at one size", string(testkit.Must(live.LatestNote(ctx)).Text), string(cosigned))

	last.Size += 10
	testkit.OK(t, live.AddNote(ctx, last.Size, Note(last)))
	WantStopped(t, place.Open().Chain(), "its last checkpoint covers 16")
}

func testStamps(t *testing.T, place Place) {
	ctx, log := t.Context(), place.Open().Chain()
	live, other := log.Live(), place.Open().Chain().Live()
	var names []string
	for range 2 {
		head := Add(t, log, "entry")
		testkit.OK(t, live.AddNote(ctx, head.Size, Note(head)))
		names = append(names, store.NoteName(head.Size, Note(head)))
	}
	_, err := live.Stamp(ctx, names[1])
	Equal(t, "there is no stamp yet", errors.Is(err, store.ErrMissing), true)
	testkit.OK(t, live.AddStamp(ctx, names[1], []byte("\x00\xfffirst")))
	testkit.OK(t, other.AddStamp(ctx, names[1], []byte("second")))
	Equal(t, "the stamp that stays", string(testkit.Must(other.Stamp(ctx, names[1]))), "\x00\xfffirst")
	Equal(t, "a stamp without a note fails", live.AddStamp(ctx, store.NoteName(99, nil), []byte("stamp")) != nil, true)
	Equal(t, "the stamped notes", strings.Join(testkit.Must(other.StampedNotes(ctx)), " "), names[1])
	Equal(t, "the other notes", strings.Join(testkit.Must(store.UnstampedNotes(ctx, other)), " "), names[0])
}

func testCache(t *testing.T, place Place) {
	ctx, s := t.Context(), place.Open()
	Add(t, s.Chain(), "entry")
	Add(t, s.Ledger(), "entry")
	live, other := s.Chain().Live(), place.Open().Chain().Live()
	names := []store.Derived{store.TreeIndex, store.FoldedState, store.MirrorCursor}
	for _, name := range names {
		Equal(t, "nothing is saved yet", live.Load(ctx, name) == nil, true)
		testkit.OK(t, live.Save(ctx, name, []byte("a longer value that is replaced")))
		testkit.OK(t, other.Save(ctx, name, []byte("\x00\xff"+name)))
	}
	for _, name := range names {
		Equal(t, "what was saved", string(live.Load(ctx, name)), "\x00\xff"+string(name))
		Equal(t, "the ledger has none", s.Ledger().Live().Load(ctx, name) == nil, true)
	}
	const part = store.TreeIndex + "-0-1"
	Equal(t, "a part of nothing", len(live.LoadPart(ctx, part, 0, 4)), 0)
	testkit.OK(t, other.Save(ctx, part, []byte("\x00\xff23456789")))
	Equal(t, "the first part", string(live.LoadPart(ctx, part, 0, 3)), "\x00\xff2")
	Equal(t, "a middle part", string(live.LoadPart(ctx, part, 3, 4)), "3456")
	Equal(t, "a part that runs past the end", string(live.LoadPart(ctx, part, 8, 4)), "89")
	Equal(t, "a part past the end", len(live.LoadPart(ctx, part, 20, 4)), 0)
}

func testDrafts(t *testing.T, place Place) {
	ctx, log, running := t.Context(), place.Open().Chain(), place.Open().Chain()
	first := Add(t, running, "first")
	testkit.OK(t, log.Live().AddNote(ctx, first.Size, Note(first)))
	testkit.OK(t, log.Live().Save(ctx, store.FoldedState, []byte("of the first")))
	lines := string(Bytes(t, log.Live()))
	branches := []string{"one\n\x00\xff\n\ntwo\n", "three\n"}

	draft, genesis, second := draftOf(t, log, branches...)
	Equal(t, "archives before the commit", len(testkit.Must(running.Archives(ctx))), 0)
	Equal(t, "the head before the commit", testkit.Must(running.Head(ctx)), first)
	setAside, err := draft.Commit(ctx, genesis)
	testkit.OK(t, err)
	Equal(t, "it says where the old log is", setAside != "", true)
	draft.Discard()
	Equal(t, "the live volume", Verify(t, running.Live()), second)
	Equal(t, "its latest note", testkit.Must(running.Live().LatestNote(ctx)), nil)
	Equal(t, "its cache is empty", running.Live().Load(ctx, store.FoldedState) == nil, true)
	Equal(t, "its branches", len(testkit.Must(running.Live().Branches(ctx))), 0)
	second = Add(t, running, "second")

	third := Resume(t, log)
	Equal(t, "the origin", Add(t, running, "third").Origin, third.Origin)
	Equal(t, "archives", len(testkit.Must(running.Archives(ctx))), 2)
	var origins []string
	for _, volume := range store.Read(ctx, running) {
		origins = append(origins, Verify(t, volume).Origin)
	}
	Equal(t, "the lineage", strings.Join(origins, " "), first.Origin+" "+second.Origin+" "+third.Origin)
	archive := running.Archive(first.Origin)
	Equal(t, "the archive", string(Bytes(t, archive)), lines)
	Equal(t, "its note", string(testkit.Must(archive.LatestNote(ctx)).Text), string(Note(first)))
	var got []string
	for _, branch := range testkit.Must(archive.Branches(ctx)) {
		got = append(got, string(Bytes(t, branch)))
	}
	if !slices.Equal(got, branches) {
		t.Errorf("its branches are %q, want %q", got, branches)
	}
	Equal(t, "branches of the second", len(testkit.Must(running.Archive(second.Origin).Branches(ctx))), 0)
}

func testUnfinishedDrafts(t *testing.T, place Place) {
	ctx, s, running := t.Context(), place.Open(), place.Open().Chain()
	first := Add(t, running, "first")
	draft, _, _ := draftOf(t, s.Chain(), "branch\n")
	draft.Discard()

	draft, genesis, _ := draftOf(t, s.Chain())
	Add(t, running, "meanwhile")
	_, err := draft.Commit(ctx, genesis)
	WantError(t, err, interceptor.Unavailable, "changed meanwhile")
	draft.Discard()
	Equal(t, "the origin", Add(t, running, "after").Origin, first.Origin)
	_, err = running.Archive(first.Origin).Open(ctx)
	Equal(t, "the archive is missing", errors.Is(err, store.ErrMissing), true)

	// A log that was never started has nothing to set aside.
	lines := Bytes(t, running.Live())
	draft = testkit.Must(s.Ledger().Draft(ctx))
	defer draft.Discard()
	Equal(t, "what is set aside", testkit.Must(draft.Commit(ctx, lines)), "")
	Equal(t, "the lines are as given", bytes.Equal(Bytes(t, s.Ledger().Live()), lines), true)
}
