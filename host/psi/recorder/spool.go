package recorder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/psi"
)

// maxReceipt bounds a receipt in the spool, and a line of a receipts file.
const maxReceipt = 1 << 20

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
	held   *psi.Receipt // if it was sealed, and is not in the run's file yet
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
	s := &spool{
		run: filepath.Join(dir, run), dir: filepath.Join(dir, spoolName, run), room: room,
		pushed: make(chan struct{}, 1),
	}
	s.lock = flock.New(filepath.Join(s.run, lockName), flock.SetFlag(os.O_CREATE|os.O_RDWR)) // as NFS needs
	locked, err := s.lock.TryLock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("digests wait in %s, but their run's folder is gone; put it back, or remove them", s.dir)
	case err != nil:
		return nil, err
	case !locked:
		return nil, errBusy
	}
	if s.items, err = readItems(s.dir); err != nil {
		s.lock.Close()
		return nil, err
	}
	for i := range min(len(s.items), psi.MaxBatch) { // no later one can have been sealed
		s.items[i].held = s.readHeld(s.items[i])
	}
	return s, nil
}

func createSpool(dir, run string, room *room) (*spool, error) {
	s, err := awaitSpool(dir, run, room)
	if err != nil {
		return nil, err
	}
	if len(s.items) > 0 {
		err = fmt.Errorf("digests of an earlier run of that name wait in %s", s.dir)
	} else {
		err = disk.MkdirAll(s.dir, 0o700)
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
	it := item{name: fmt.Sprintf("%012d-%s", s.count, digest), digest: digest}
	if last := len(s.items) - 1; last >= 0 && s.items[last].held == nil &&
		(replace || s.room.used.Load() >= s.room.limit) {
		_ = os.Rename(s.path(s.items[last]), s.path(it))
		s.items[last] = it
	} else {
		_ = os.WriteFile(s.path(it), nil, 0o600)
		s.items = append(s.items, it)
		s.room.used.Add(1)
	}
	s.wake()
}

// wake tells the sender that digests may be waiting.
func (s *spool) wake() {
	select {
	case s.pushed <- struct{}{}:
	default:
	}
}

// hold keeps receipts that are not written yet with their items, which are the
// oldest. No later attempt then seals those digests again, under a later date.
// Where the disk refuses them, they are still kept in memory.
func (s *spool) hold(items []item, receipts []*psi.Receipt) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, receipt := range receipts {
		it := items[i]
		it.held = receipt
		if i < len(s.items) && s.items[i].name == it.name {
			s.items[i] = it
		} else { // a newer digest took its place meanwhile
			s.items = slices.Insert(s.items, i, it)
			s.room.used.Add(1)
		}
		if err == nil {
			err = s.writeHeld(it)
		}
	}
	return err
}

func (s *spool) writeHeld(it item) error {
	data, err := json.Marshal(it.held)
	if err != nil {
		return err
	}
	return disk.WriteFile(s.path(it), data, 0o600)
}

// setAside moves the oldest item's receipt to the run's file of those that will
// never have a proof. The digest is then sealed anew.
func (s *spool) setAside(it item) error {
	line, err := json.Marshal(psi.Sealed{Receipt: it.held})
	if err != nil {
		return err
	}
	f, size, err := openReceipts(filepath.Join(s.run, unprovedName))
	if err != nil {
		return err
	}
	defer f.Close()
	if err := errors.Join(writeLine(f, &size, line), f.Sync()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[0].held = nil
	return os.WriteFile(s.path(it), nil, 0o600)
}

// readHeld returns the receipt in an item's file, or nil.
func (s *spool) readHeld(it item) *psi.Receipt {
	var receipt psi.Receipt
	data, err := disk.ReadRegular(os.OpenFile, s.path(it), maxReceipt)
	if err != nil || json.Unmarshal(data, &receipt) != nil || !isFor(&receipt, it.digest) {
		return nil
	}
	return &receipt
}

func (s *spool) path(it item) string { return filepath.Join(s.dir, it.name) }

// sync makes the spool durable. The last digest matters most: it covers the run.
func (s *spool) sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.items) == 0 {
		return nil
	}
	f, err := os.OpenFile(s.path(s.items[len(s.items)-1]), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		err = f.Close()
	}
	return errors.Join(err, disk.SyncDir(s.dir))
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
	if len(s.items) > 0 && s.items[0].name == it.name {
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
