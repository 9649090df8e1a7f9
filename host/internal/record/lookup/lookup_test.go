package lookup_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/lookup"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// allLines returns every entry of the volumes, in the order of an answer.
func allLines(volumes ...*volume) (all []api.Line) {
	for _, v := range volumes {
		for i, text := range [][]byte{v.lines, v.branch} {
			for line := range bytes.SplitSeq(text, []byte("\n")) {
				if e, err := audit.ParseEntry(line); err == nil {
					all = append(all, api.Line{Entry: e, Bytes: line, Origin: v.head.Origin, Aside: i == 1})
				}
			}
		}
	}
	return all
}

// filter answers a query with no index.
func filter(all []api.Line, q audit.Query) (want []found) {
	matches, begun := testkit.Must(q.Matcher()), q.Origin == ""
	for _, line := range all {
		begun = begun || line.Origin == q.Origin
		if begun && (line.Origin != q.Origin || line.Entry.Seq >= q.FromSeq) && matches(line.Entry) {
			want = append(want, foundOf(line))
		}
	}
	return want
}

// query returns one that is about some line. Each bit of kinds adds a condition.
func (w *writer) query(all []api.Line, kinds int) (q audit.Query) {
	i := w.IntN(len(all))
	e := all[i].Entry
	if kinds&1 != 0 {
		q.Subject = e.Subject
	}
	if kinds&2 != 0 {
		q.Since = e.Time.Add(-time.Duration(w.IntN(2)) * time.Minute)
		q.Until = e.Time.Add(1 + time.Duration(w.IntN(2))*time.Minute)
	}
	if kinds&4 != 0 {
		from := all[max(i-w.IntN(600), 0)]
		q.Origin, q.FromSeq = from.Origin, from.Entry.Seq
	}
	if kinds&8 != 0 {
		q.File = digestsOf(1 + w.IntN(w.files))
	}
	if kinds&16 != 0 {
		q.Identities = [][]string{{"id-3"}, {"id-1", "rare-7"}, {"id-[12]", "rare-*"}, {"id-*"}}[w.IntN(4)]
	}
	if kinds&32 != 0 {
		q.Caller = e.Caller
	}
	return q
}

// paged follows the pages of an answer to its end, and returns its lines' hashes.
func paged(t *testing.T, f *lookup.Finder, q audit.Query, limit int) (hashes [][sha256.Size]byte) {
	t.Helper()
	for more := true; more; {
		page, err := f.Page(t.Context(), q, limit, nil)
		testkit.OK(t, err)
		for _, line := range page.Lines {
			hashes = append(hashes, sha256.Sum256([]byte(line)))
		}
		q.Origin, q.FromSeq, more = page.Origin, page.FromSeq, page.More
	}
	hosttest.Equal(t, "lines after the last page", len(testkit.Must(f.Page(t.Context(), q, limit, nil)).Lines), 0)
	return hashes
}

func newestFirst(t *testing.T, f *lookup.Finder, q audit.Query, limit int) (hashes [][sha256.Size]byte) {
	for place := (lookup.Place{}); ; {
		lines, next, err := f.Newest(t.Context(), q, place, limit, nil)
		testkit.OK(t, err)
		for _, line := range lines {
			hashes = append(hashes, sha256.Sum256(line.Bytes))
		}
		if place = next; next.Origin == "" {
			return hashes
		}
	}
}

func TestEveryQueryAgreesWithAPlainFilter(t *testing.T) {
	onBothStores(t, func(t *testing.T, log store.Log) {
		w := newWriter(1)
		first := w.volume(nil, 600)
		fork := &volume{head: first.head}
		for range 5 {
			fork.add(w.entry())
		}
		first.branch = fork.lines
		second := w.volume(first, 3)
		live := w.volume(second, 6500)
		put(t, log, first, second, live)
		all := allLines(first, second, live)

		queries := []audit.Query{
			{}, {Subject: "common"}, {Subject: "absent"}, {Until: epoch.Add(time.Minute)}, {Since: w.clock}, {File: digestsOf(599)},
			{Subject: "common", Identities: []string{"id-1*"}, KeyID: digestsOf(1).SHA256[:8]},
			{Origin: first.head.Origin, FromSeq: first.head.Size, Subject: "common"}, {Origin: live.head.Origin, FromSeq: live.head.Size},
		}
		for _, edge := range []int64{255, 256, 511, 512, 768, 769, 1023, 1024, 1026, 2048} {
			queries = append(queries, audit.Query{Origin: live.head.Origin, FromSeq: edge, Until: all[620+edge].Entry.Time})
		}
		for _, kinds := range slices.Repeat([]int{1, 2, 3, 5, 6, 7, 8, 8, 12}, 3) {
			queries = append(queries, w.query(all, kinds))
		}
		for _, kinds := range []int{16, 17, 18, 18, 20, 22, 32, 34, 36, 48, 49, 52, 54} {
			queries = append(queries, w.query(all, kinds))
		}
		server := newFinder(log)
		for _, q := range queries {
			want := filter(all, q)
			if got := find(t, newFinder(log), q); !slices.Equal(got, want) {
				t.Fatalf("%+v: found %d lines, and the filter %d others", q, len(got), len(want))
			}
			var inOrder [][sha256.Size]byte
			for _, line := range want {
				if !line.aside {
					inOrder = append(inOrder, line.hash)
				}
			}
			if got := paged(t, server, q, 1+len(want)/3); !slices.Equal(got, inOrder) {
				t.Fatalf("%+v: the pages have %d lines, and the filter %d others", q, len(got), len(inOrder))
			}
			if slices.Reverse(inOrder); q.Origin == "" && !slices.Equal(newestFirst(t, server, q, 1+len(want)/3), inOrder) {
				t.Fatalf("%+v: the pages from the end differ from the filter's %d lines", q, len(inOrder))
			}
		}
	})
}

func TestEveryFormOfAFileIsFound(t *testing.T) {
	t.Parallel()
	log, w := fileLog(t), newWriter(2)
	put(t, log, w.volume(nil, 100))
	for n := 1; n <= w.files; n++ {
		got := find(t, newFinder(log), audit.Query{File: digestsOf(n)})
		if len(got) != 1 || got[0].seq != int64(n) {
			t.Errorf("file %d is in %v", n, got)
		}
	}
}

func TestALookUpReadsUnderATwentieth(t *testing.T) {
	onBothStores(t, func(t *testing.T, stored store.Log) {
		w := newWriter(3)
		v := w.volume(nil, 20_000)
		put(t, stored, v)
		log, oldest := &countingLog{Log: stored}, allLines(&volume{lines: v.lines[:8<<10]})[1].Entry
		find(t, newFinder(log), audit.Query{Subject: "absent"}) // this makes the index
		for name, q := range map[string]audit.Query{
			"time":                       {Until: oldest.Time.Add(1), Since: oldest.Time},
			"subject":                    {Subject: oldest.Subject},
			"file":                       {File: digestsOf(1)},
			"seq":                        {FromSeq: v.head.Size - 1},
			"identity":                   {Identities: []string{"rare-7"}},
			"pattern":                    {Identities: []string{"r*-7"}},
			"caller":                     {Caller: "seldom-7"},
			"a busy identity and a time": {Identities: []string{oldest.Identity}, Until: oldest.Time.Add(1)},
		} {
			log.read.Store(0)
			hosttest.Equal(t, "lines found by "+name, len(find(t, newFinder(log), q)), 1)
			if read := log.read.Load(); read > v.head.Offset/20 {
				t.Errorf("by %s it read %d bytes of %d", name, read, v.head.Offset)
			}
		}
		log.read.Store(0)
		_, err := newFinder(log).Page(t.Context(), audit.Query{FromSeq: v.head.Size + 1}, 1, nil)
		hosttest.WantError(t, err, interceptor.Invalid, "has only 20000 lines")
		if read := log.read.Load(); read > v.head.Offset/20 {
			t.Errorf("for a seq past the end it read %d bytes of %d", read, v.head.Offset)
		}
	})
}

func TestAPageByIdentityOrCallerCostsTheSameInALongChain(t *testing.T) {
	onBothStores(t, func(t *testing.T, stored store.Log) {
		log, short := &countingLog{Log: stored}, map[string]int64{}
		only := func(pattern string) func(string) bool { return audit.Query{Identities: []string{pattern}}.HasIdentity }
		var v *volume
		// Both end alike, in one tile and a tail. The second takes the place of the first.
		for _, size := range []int64{9*256 + 10, 57*256 + 10} {
			v = newWriter(8).volume(v, size)
			put(t, stored, v)
			find(t, newFinder(log), audit.Query{Subject: "absent"})
			for name, c := range map[string]struct {
				q      audit.Query
				within func(string) bool
				want   int
			}{
				"a busy identity":         {audit.Query{Identities: []string{"id-3"}, FromSeq: size - 2000}, nil, 100},
				"a busy caller":           {audit.Query{Caller: "caller-1", FromSeq: size - 2000}, nil, 100},
				"all identities":          {audit.Query{Identities: []string{"*"}}, nil, 100},
				"a busy scope":            {audit.Query{FromSeq: size - 2000}, only("id-1*"), 100},
				"a rare scope":            {audit.Query{}, only("rare-?"), 1},
				"a caller out of a scope": {audit.Query{Caller: "caller-1"}, only("rare-?"), 0},
			} {
				log.read.Store(0)
				c.q.Origin = v.head.Origin
				page := testkit.Must(newFinder(log).Page(t.Context(), c.q, 100, c.within))
				hosttest.Equal(t, "lines of "+name, len(page.Lines), c.want)
				if read := log.read.Load(); short[name] == 0 {
					short[name] = read
				} else if read > 2*short[name] {
					t.Errorf("for %s it read %d bytes, and %d in a short chain", name, read, short[name])
				}
			}
			log.read.Store(0)
			lines := testkit.Must(newFinder(log).Within(t.Context(), 8, 2, only("rare-?007")))
			hosttest.Equal(t, "lines within a scope", len(lines), 2)
			hosttest.Equal(t, "they take under 300 KB", log.read.Load() < 300_000, true)
		}
	})
}

func TestPagesThatRunOutOfTimeLoseNoLine(t *testing.T) {
	t.Parallel()
	log, q := fileLog(t), audit.Query{Identities: []string{"id-3"}}
	put(t, log, newWriter(8).volume(nil, 600))
	hurried := newFinder(log)
	hurried.PageTime = 0
	first, want := testkit.Must(hurried.Page(t.Context(), q, 100, nil)), paged(t, newFinder(log), q, 100)
	hosttest.Equal(t, "the first page ends early", first.More && len(first.Lines) < len(want), true)
	hosttest.Equal(t, "the same answer", slices.Equal(paged(t, hurried, q, 100), want), true)
}

func TestAPatternFindsAllAmongTooManyIdentities(t *testing.T) {
	t.Parallel()
	log, w := fileLog(t), newWriter(9)
	w.crowded = true
	v := w.volume(nil, 2400)
	put(t, log, v)
	q := audit.Query{Identities: []string{"rare-*", "id-*99"}}
	hosttest.Equal(t, "the same answer", slices.Equal(find(t, newFinder(log), q), filter(allLines(v), q)), true)
}

func TestALookUpEndsWhenItsCallerLeaves(t *testing.T) {
	onBothStores(t, func(t *testing.T, log store.Log) {
		put(t, log, newWriter(4).volume(nil, 2000))
		for _, q := range []audit.Query{{}, {Subject: "common"}, {Since: epoch}} {
			ctx, cancel := context.WithCancel(t.Context())
			var lines int
			var ended error
			for _, ended = range newFinder(log).Lines(ctx, q, false) {
				lines++
				cancel()
			}
			cancel()
			if !errors.Is(ended, context.Canceled) {
				t.Errorf("%+v ended with %v", q, ended)
			}
			if lines > 260 {
				t.Errorf("%+v went on for %d lines, which is more than a tile", q, lines)
			}
		}
	})
}

func TestAnotherChainsIndexChangesNoAnswer(t *testing.T) {
	t.Parallel()
	ours, theirs, v := fileLog(t), fileLog(t), newWriter(5).volume(nil, 2500)
	put(t, ours, v)
	put(t, theirs, newWriter(6).volume(nil, 2500))
	q := audit.Query{Subject: "common"}
	find(t, newFinder(theirs), q)
	// The second time our own manifest lists their segments.
	for _, pattern := range []string{".lookup*", ".lookup-*"} {
		for _, part := range testkit.Must(filepath.Glob(theirs.Live().Name() + pattern)) {
			testkit.OK(t, os.WriteFile(ours.Live().Name()+filepath.Ext(part), testkit.Must(os.ReadFile(part)), 0o600))
		}
		if !slices.Equal(find(t, newFinder(ours), q), filter(allLines(v), q)) {
			t.Errorf("with their %s the answer differs", pattern)
		}
	}
}

func TestAnExportsIndexIsNotRead(t *testing.T) {
	t.Parallel()
	log := fileLog(t)
	put(t, log, newWriter(7).volume(nil, 600))
	q := audit.Query{Subject: "common"}
	want := find(t, newFinder(log), q)
	export := file.New(file.Exported(filepath.Dir(log.Live().Name())), file.Options{})
	defer export.Close()
	hosttest.Equal(t, "bytes of its manifest", len(export.Chain().Live().Load(t.Context(), store.TreeIndex)), 0)
	hosttest.Equal(t, "the same answer", slices.Equal(find(t, newFinder(export.Chain()), q), want), true)
}

func note(t *testing.T, r *hosttest.Process, subject string) int64 {
	e := &audit.Entry{Event: audit.EventSign, Identity: "k", Subject: subject}
	return testkit.Must(r.Chain.Record(t.Context(), e)).Offset
}

func rollOver(t *testing.T, r *hosttest.Process) string {
	closed, _, err := r.Chain.Rollover(t.Context(), r.Log, &audit.Entry{Event: audit.EventRollover})
	testkit.OK(t, err)
	return closed.Origin
}

func TestFollowingCrossesRolloversAndNoticesACut(t *testing.T) {
	t.Parallel()
	for _, q := range []audit.Query{{}, {Since: time.Unix(1, 0)}} {
		r := hosttest.Start(t)
		note(t, r, "a")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		var subjects strings.Builder
		var ended error
		var cutAt int64
		for line, err := range newFinder(r.Log).Lines(ctx, q, true) {
			ended = err
			if err != nil {
				break
			}
			subjects.WriteString(line.Entry.Subject)
			switch line.Entry.Subject {
			case "a":
				note(t, r, "b")
				rollOver(t, r)
				note(t, r, "c")
				rollOver(t, r)
				cutAt = note(t, r, "d")
			case "d":
				note(t, r, "e")
			case "e":
				testkit.OK(t, os.Truncate(r.Log.Live().Name(), cutAt))
			}
		}
		cancel()
		hosttest.Equal(t, "the subjects", subjects.String(), "abcde")
		if !strings.Contains(fmt.Sprint(ended), "deleted, replaced or cut") {
			t.Errorf("it ended with %v", ended)
		}
	}
}

func TestAMissingArchiveIsNamedAndCanBePassed(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	note(t, r, "a")
	closed := rollOver(t, r)
	testkit.OK(t, os.Remove(r.Log.Archive(closed).Name()))
	note(t, r, "a")
	for _, within := range []func(string) bool{nil, func(string) bool { return true }} {
		page := testkit.Must(newFinder(r.Log).Page(t.Context(), audit.Query{Subject: "a"}, 9, within))
		hosttest.Equal(t, "lines", len(page.Lines), 1)
		named := strings.Contains(fmt.Sprint(page.Warnings), closed+" is not here")
		hosttest.Equal(t, "it names the archive", named, true)
	}
	_, err := newFinder(r.Log).Page(t.Context(), audit.Query{Origin: closed, FromSeq: 1}, 9, nil)
	hosttest.WantError(t, err, interceptor.NotFound, "is not here")
	_, origin, _ := strings.Cut(interceptor.HintOf(err), "--origin ")
	hosttest.Equal(t, "lines after it", len(find(t, newFinder(r.Log), audit.Query{Subject: "a", Origin: origin})), 1)
}
