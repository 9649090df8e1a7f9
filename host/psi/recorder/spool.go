package recorder

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/psi"
)

// A room counts the digests in a folder's spool: those that were there when the
// recorder started, and its own.
type room struct {
	limit int64
	used  atomic.Int64
}

// An item is a digest that waits. It is a file's name, so it cannot be torn.
type item struct {
	name   string
	digest psi.Hash
}

// A spool is one run's unsealed digests. Whoever holds its lock sends them.
type spool struct {
	run, dir string // the run's folder, and the one with its items
	lock     *flock.Flock
	room     *room
	pushed   chan struct{}

	mu    sync.Mutex
	items []item
	count int
}

// spooledRuns returns the runs that have a spool, and counts their digests.
func spooledRuns(dir string, room *room) (runs []string, err error) {
	entries, err := os.ReadDir(filepath.Join(dir, spoolName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if e.IsDir() {
			items, _ := readItems(filepath.Join(dir, spoolName, e.Name())) // its sender reports that
			room.used.Add(int64(len(items)))
			runs = append(runs, e.Name())
		}
	}
	return runs, nil
}

func readItems(dir string) (items []item, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		it := item{name: e.Name()}
		if _, digest, _ := strings.Cut(it.name, "-"); it.digest.UnmarshalText([]byte(digest)) == nil {
			items = append(items, it)
		}
	}
	return items, nil
}

var errBusy = errors.New("another recorder has the run")

// openSpool takes a run's spool, or fails with errBusy.
func openSpool(dir, run string, room *room) (*spool, error) {
	s := &spool{run: filepath.Join(dir, run), dir: filepath.Join(dir, spoolName, run), room: room, pushed: make(chan struct{}, 1)}
	s.lock = flock.New(filepath.Join(s.run, ".lock"))
	switch locked, err := s.lock.TryLock(); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("digests wait in %s, but their run's folder is gone; put it back, or remove them", s.dir)
	case err != nil:
		return nil, err
	case !locked:
		return nil, errBusy
	}
	var err error
	if s.items, err = readItems(s.dir); err != nil {
		s.lock.Close()
		return nil, err
	}
	return s, nil
}

func createSpool(dir, run string, room *room) (*spool, error) {
	s, err := openSpool(dir, run, room)
	if err != nil {
		return nil, err
	}
	if len(s.items) > 0 {
		err = fmt.Errorf("digests of an earlier run of that name wait in %s", s.dir)
	} else {
		err = disk.MkdirAll(s.dir, 0o750)
	}
	if err != nil {
		s.lock.Close()
		return nil, err
	}
	return s, nil
}

// push adds a digest, in the place of the last if that is wanted or there is no
// room. One that the disk refuses still waits in memory, and sync tries again.
func (s *spool) push(digest psi.Hash, replace bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count++
	it := item{fmt.Sprintf("%012d-%s", s.count, digest), digest}
	if last := len(s.items) - 1; last >= 0 && (replace || s.room.used.Load() >= s.room.limit) {
		_ = os.Rename(s.path(s.items[last]), s.path(it))
		s.items[last] = it
	} else {
		_ = os.WriteFile(s.path(it), nil, 0o640)
		s.items = append(s.items, it)
		s.room.used.Add(1)
	}
	select {
	case s.pushed <- struct{}{}:
	default:
	}
}

// catchUp adds the run's last record, if the process died after writing it and
// before spooling it. Nothing else would ever cover that record.
func (s *spool) catchUp() {
	var known psi.Hash // the newest digest that is spooled or sealed
	if n := len(s.items); n > 0 {
		known = s.items[n-1].digest
	} else if receipts, err := os.Open(filepath.Join(s.run, receiptsName)); err == nil {
		defer receipts.Close()
		for lines := bufio.NewScanner(receipts); lines.Scan(); {
			var sealed psi.Sealed
			if json.Unmarshal(lines.Bytes(), &sealed) == nil && sealed.Receipt != nil {
				_ = known.UnmarshalText([]byte(sealed.Receipt.DecisionHash))
			}
		}
	}
	records, err := os.Open(filepath.Join(s.run, recordsName))
	if err != nil {
		return // sending reports it
	}
	defer records.Close()
	var last *psi.Record
	for record, err := range psi.Records(records) {
		if err == nil {
			last, s.count = record, record.Line-1
		}
	}
	if last != nil && last.Prev == known {
		s.push(last.Digest, false)
	}
}

func (s *spool) path(it item) string { return filepath.Join(s.dir, it.name) }

// sync makes the spool durable. The last digest matters most: it covers the run.
func (s *spool) sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.items) == 0 {
		return nil
	}
	return errors.Join(os.WriteFile(s.path(s.items[len(s.items)-1]), nil, 0o640), disk.SyncDir(s.dir))
}

// oldest returns up to n of the items that have waited longest.
func (s *spool) oldest(n int) []item {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]item(nil), s.items[:min(n, len(s.items))]...)
}

// remove drops an item that oldest returned, unless a newer one took its place.
// If its file stays, the digest is sealed a second time, which does no harm.
func (s *spool) remove(it item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.items) > 0 && s.items[0] == it {
		_ = os.Remove(s.path(it))
		s.items = s.items[1:]
		s.room.used.Add(-1)
	}
}

func (s *spool) digests() (digests []psi.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, it := range s.items {
		digests = append(digests, it.digest)
	}
	return digests
}

func (s *spool) release() {
	_ = os.Remove(s.dir) // only if it is empty
	s.lock.Close()
}
