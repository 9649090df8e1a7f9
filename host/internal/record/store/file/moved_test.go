package file

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAMoveStopsWritersAndCanBeTakenBack(t *testing.T) {
	t.Parallel()
	ctx, p := t.Context(), newPlace(t)
	s, running := p.open(), p.open()
	testkit.OK(t, s.CheckUnused(ctx))
	grow(t, running, "first")
	storetest.WantError(t, s.CheckUnused(ctx), interceptor.Unavailable, "sealhost store import")
	head, before := *running.chain.seen.Load(), filesIn(t, filepath.Dir(p.Chain))

	for range 2 {
		testkit.OK(t, s.Move(ctx, "id"))
	}
	id, _ := running.MovedTo()
	storetest.Equal(t, "the ID", id, "id")
	for _, log := range []*Log{s.chain, running.chain, running.ledger, p.open().chain} {
		refuses(t, log, "has moved to a database")
		_, err := log.Draft(ctx)
		storetest.WantError(t, err, interceptor.Unavailable, "has moved to a database")
	}
	reader := p.open().chain
	ends := testkit.Must(store.HoldSource(ctx, reader.live, testkit.Must(reader.Marks(ctx))))
	storetest.Equal(t, "the head that a reader finds", ends.Head, head)

	testkit.OK(t, s.Unmove(ctx))
	storetest.Equal(t, "all files are as before", maps.Equal(filesIn(t, filepath.Dir(p.Chain)), before), true)
	grow(t, running, "second")
}

func TestAMemoKeepsTheFurthestHead(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "not", "yet", "audit")
	memo := MemoBeside(dir, store.Chain)
	testkit.OK(t, memo.Writable())
	storetest.Equal(t, "marks at first", len(memo.Marks()), 0)
	early, late := journal.Head{Origin: "a", Size: 2, Offset: 20}, journal.Head{Origin: "a", Size: 3, Offset: 30, Hash: journal.Hash{1}}
	for _, head := range []journal.Head{early, late, early} {
		memo.Note(head)
	}
	storetest.Equal(t, "the head", store.Furthest(memo.Marks()).Head, late)
	storetest.Equal(t, "marks of the ledger", len(MemoBeside(dir, store.Ledger).Marks()), 0)
	resumed := journal.Head{Origin: "b", Size: 1, Offset: 10}
	memo.Note(resumed)
	storetest.Equal(t, "the head after a resume", store.Furthest(memo.Marks()).Head, resumed)

	testkit.OK(t, os.Truncate(memo.Name(), 30))
	storetest.Equal(t, "marks in a damaged file", len(memo.Marks()), 0)
	memo.Note(late)
	storetest.Equal(t, "the head after that", store.Furthest(memo.Marks()).Head, late)
}
