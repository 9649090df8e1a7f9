// Package storetest is the contract that every [store.Store] passes, and the
// helpers that a store's own tests share with it.
package storetest

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A Place is where one record is kept.
type Place interface {
	// Open returns a store, as another process on the same machine would have it.
	// It may replace a log, and is closed when the test ends.
	Open() store.Store
	// Backup saves the logs. The function that it returns puts them back, and
	// leaves what the machine keeps apart from them.
	Backup() (restore func())
	// Forget deletes what the machine keeps apart from the logs.
	Forget()
}

// Run runs the contract. Each part gets an empty place.
func Run(t *testing.T, newPlace func(*testing.T) Place) {
	for name, test := range map[string]func(*testing.T, Place){
		"a new store":        testNewStore,
		"concurrent appends": testConcurrentAppends,
		"encoders":           testEncoders,
		"reading":            testReading,
		"notes":              testNotes,
		"cache":              testCache,
		"time stamps":        testStamps,
		"drafts":             testDrafts,
		"unfinished drafts":  testUnfinishedDrafts,
		"keyrings":           testKeyrings,
		"keyring entries":    testKeyringEntries,
		"claims":             testClaims,
		"a cut log":          testCutLog,
		"a forked log":       forkedBy("a fork line"),
		"a shorter fork":     forkedBy("f"),
		"a longer fork":      forkedBy("a much longer line than the lost one"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newPlace(t))
		})
	}
}

type entry struct {
	journal.Envelope
	Text string `json:"text"`
}

// Entry returns the encoder of an entry that has the text.
func Entry(text string) store.Encoder {
	return func(tail *store.Tail) ([]byte, error) { return journal.Marshal(&entry{tail.Next("note"), text}) }
}

// Add appends an entry with the text.
func Add(t testing.TB, log store.Appender, text string) journal.Head {
	t.Helper()
	head, err := log.Append(t.Context(), Entry(text))
	testkit.OK(t, err)
	return head
}

// Bytes returns all of a source.
func Bytes(t testing.TB, source store.Source) []byte {
	t.Helper()
	lines, err := source.Open(t.Context())
	testkit.OK(t, err)
	defer lines.Close()
	data, err := io.ReadAll(store.Stream(t.Context(), lines))
	testkit.OK(t, err)
	return data
}

// Verify fails the test unless the source is whole lines that link up.
func Verify(t testing.TB, source store.Source) journal.Head {
	t.Helper()
	summary, err := journal.Scan(bytes.NewReader(Bytes(t, source)), journal.Head{}, nil)
	testkit.OK(t, err)
	Equal(t, "unfinished bytes", summary.Unfinished, 0)
	return summary.Head
}

// Count returns how many entries of the source have the text.
func Count(t testing.TB, source store.Source, text string) int {
	t.Helper()
	return bytes.Count(Bytes(t, source), fmt.Appendf(nil, `"text":%q`, text))
}

// Equal fails the test unless got is want. What names the value.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// WantError ends the test unless err is of the kind, and it or its hint has the phrase.
func WantError(t testing.TB, err error, kind interceptor.Kind, phrase string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want one that says %q", phrase)
	}
	if said := err.Error() + "\nhint: " + interceptor.HintOf(err); !strings.Contains(said, phrase) {
		t.Fatalf("got %s\nwant %q in it", said, phrase)
	}
	if got := interceptor.KindOf(err); got != kind {
		t.Fatalf("got an error of kind %s, want %s: %v", got, kind, err)
	}
}

// WantStopped ends the test unless the log refuses all work for a loss whose error
// or hint has the phrase. It reports whether the log differs, and is not just short.
func WantStopped(t testing.TB, log store.Log, phrase string) (differs bool) {
	t.Helper()
	_, err := log.Append(t.Context(), func(*store.Tail) ([]byte, error) {
		t.Error("a stopped log has called an encoder")
		return nil, nil
	})
	WantError(t, err, interceptor.Unavailable, phrase)
	Equal(t, "it is a loss", store.IsLoss(err), true)
	Equal(t, "Ready reports the loss", store.IsLoss(log.Ready(t.Context())), true)
	return store.Differs(err)
}

// Resume archives the log's lines with the branches, and starts a new live volume.
func Resume(t testing.TB, log store.Log, branches ...string) journal.Head {
	t.Helper()
	draft, genesis, head := draftOf(t, log, branches...)
	_, err := draft.Commit(t.Context(), genesis)
	testkit.OK(t, err)
	return head
}

// draftOf returns a draft that has all of the log as archives, and the line that
// continues it.
func draftOf(t testing.TB, log store.Log, branches ...string) (_ store.Draft, genesis []byte, _ journal.Head) {
	t.Helper()
	ctx := t.Context()
	draft, err := log.Draft(ctx)
	testkit.OK(t, err)
	t.Cleanup(draft.Discard)
	var last journal.Head
	for _, old := range store.Read(ctx, log) {
		last = Verify(t, old)
		archive, err := draft.Add(ctx, last.Origin, bytes.NewReader(Bytes(t, old)))
		testkit.OK(t, err)
		testkit.OK(t, store.CopyNotes(ctx, archive, old))
		for _, branch := range testkit.Must(old.Branches(ctx)) {
			testkit.OK(t, draft.AddBranch(ctx, last.Origin, bytes.NewReader(Bytes(t, branch))))
		}
	}
	for _, branch := range branches {
		testkit.OK(t, draft.AddBranch(ctx, last.Origin, strings.NewReader(branch)))
	}
	line, head, err := journal.NewGenesis(&last, []string{last.Origin})
	testkit.OK(t, err)
	return draft, append(line, '\n'), head
}

// Note returns the text of a checkpoint of the head, with no valid signature.
func Note(head journal.Head) []byte {
	return fmt.Appendf(nil, "%s\n%d\n%s\n\n— nobody AAAA\n", head.Origin, head.Size, head.Hash)
}
