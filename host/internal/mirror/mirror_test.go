package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A memorySink lists three objects a page. When it is down, a Put is lost, or
// applied despite the error.
type memorySink struct {
	mu            sync.Mutex
	names         []string
	data          [][]byte
	down, applies bool
}

func (s *memorySink) Put(_ context.Context, req *interceptor.PutRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if (!s.down || s.applies) && !slices.Contains(s.names, req.Name) {
		s.names, s.data = append(s.names, req.Name), append(s.data, req.Data)
	}
	if s.down {
		return errors.New("the sink is down")
	}
	return nil
}

func (s *memorySink) List(_ context.Context, req *interceptor.ListRequest) (*interceptor.Listing, error) {
	i, _ := strconv.Atoi(req.Cursor)
	page := &interceptor.Listing{}
	for ; i < len(s.names) && len(page.Objects) < 3; i++ {
		page.Objects = append(page.Objects, interceptor.Object{Name: s.names[i], Version: strconv.Itoa(i)})
	}
	if i < len(s.names) {
		page.Next = strconv.Itoa(i)
	}
	return page, nil
}

func (s *memorySink) Get(_ context.Context, req *interceptor.GetRequest) ([]byte, error) {
	return s.data[testkit.Must(strconv.Atoi(req.Version))], nil
}

type rig struct {
	t     *testing.T
	dir   string
	chain *audit.Chain
	sink  *memorySink
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), sink: &memorySink{}}
	r.chain = audit.New(r.dir, audit.Options{})
	t.Cleanup(func() { r.chain.Close() })
	return r
}

func (r *rig) uploader() *Uploader { return NewUploader(r.dir, "target", r.sink, r.chain.Head) }

func (r *rig) add(u *Uploader) error {
	head := testkit.Must(r.chain.Append(r.t.Context(), &audit.Entry{Event: audit.EventSign, Subject: "x"}))
	return u.Reach(r.t.Context(), head.Size)
}

func (r *rig) read() ([]byte, error) {
	copies, _, err := List(r.t.Context(), r.sink)
	testkit.OK(r.t, err)
	lines := copies[0].Open(r.t.Context())
	defer lines.Close()
	return io.ReadAll(lines)
}

func (r *rig) level() {
	r.t.Helper()
	if got, err := r.read(); err != nil || !bytes.Equal(got, testkit.Must(os.ReadFile(filepath.Join(r.dir, audit.FileName)))) {
		r.t.Fatalf("the copy differs from the chain: %v", err)
	}
}

func TestUploadersNeedNoLock(t *testing.T) {
	r := newRig(t)
	var wg sync.WaitGroup
	for range 3 {
		u := r.uploader()
		for range 20 {
			wg.Go(func() {
				if err := r.add(u); err != nil {
					t.Error(err)
				}
			})
		}
	}
	wg.Wait()
	r.level()
}

func TestCatchesUpAfterFailuresAndALostCursor(t *testing.T) {
	r := newRig(t)
	u := r.uploader()
	for _, r.sink.applies = range []bool{false, true} {
		testkit.OK(t, r.add(u))
		before := u.Mirrored()
		r.sink.down = true
		if err := r.add(u); err == nil || u.Mirrored() != before {
			t.Fatalf("an entry counts as mirrored after %v", err)
		}
		r.sink.down = false
		testkit.OK(t, r.add(u))
		r.level()
	}
	testkit.OK(t, os.Remove(filepath.Join(r.dir, cursorName)))
	testkit.OK(t, r.add(r.uploader()))
	r.level()
}

func TestGapsAndDisagreementsAreNamed(t *testing.T) {
	r := newRig(t)
	for range 3 {
		testkit.OK(t, r.add(r.uploader()))
	}
	origin, _, _ := strings.Cut(r.sink.names[0], "/entries/")
	forged := bytes.Replace(slices.Concat(r.sink.data[1], r.sink.data[2]), []byte(`"x"`), []byte(`"y"`), 1)
	testkit.OK(t, r.sink.Put(t.Context(), &interceptor.PutRequest{Name: fmt.Sprintf("%s/entries/%020d-%020d.jsonl", origin, 2, 4), Data: forged}))
	if _, err := r.read(); !strings.Contains(fmt.Sprint(err), "disagree on line 3") {
		t.Errorf("got %v", err)
	}
	r.sink.names[1], r.sink.names[3] = "sealhost/stray", "sealhost/other"
	if _, err := r.read(); !strings.Contains(fmt.Sprint(err), "lines 3 to 3 are missing") {
		t.Errorf("got %v", err)
	}
}
