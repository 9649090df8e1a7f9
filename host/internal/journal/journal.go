package journal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	defaultTimeout = 10 * time.Second
	maxQueue       = 4096
	maxBatchBytes  = 512 << 10
)

// A File is the part of [os.File] that a journal writes through.
type File interface {
	io.ReaderAt
	io.WriteCloser
	Sync() error
	Stat() (fs.FileInfo, error)
}

// Options describe a journal. Only Path and Name are required.
type Options struct {
	Path string
	// Name is what errors call it, such as "audit chain".
	Name string
	// LostHint is the next step when lines are gone.
	LostHint string
	// Previous goes into the genesis entry, if the journal has to be made.
	Previous *Head
	// Guard vets each head that is found in the file and not in memory, or the
	// zero Head before a new journal is started. An error keeps the journal shut.
	Guard func(Head) error
	// Reload is called under the lock whenever the last lines are not the ones
	// that this journal's encoders wrote, and before they run again.
	Reload func(*Backward) error
	// Synced is told how long each fsync took.
	Synced func(time.Duration)
	// Timeout bounds the wait for the lock and the disk.
	Timeout time.Duration
	// Wrap stands between the journal and its file, for injecting faults.
	Wrap func(File) File
}

// An Encoder returns an entry's line, given its envelope without the event.
// Encoders run one at a time, under the lock, in the order of their entries.
type Encoder func(Envelope) ([]byte, error)

// A Journal appends entries. It is safe for concurrent use, and any number of
// processes may hold one on the same file.
type Journal struct {
	opts    Options
	queue   chan *request
	closing chan struct{}
	stopped chan struct{}
	close   sync.Once
	healthy atomic.Bool

	// The committing goroutine owns the rest.
	lock  *flock.Flock
	file  File        // nil after any failure
	mark  mark        // open while file is
	info  fs.FileInfo // of the file that holds head
	head  Head        // the last line known to be durable
	stale bool        // memory may differ from the file
	buf   []byte
}

type request struct {
	encode Encoder // nil to only make the head durable
	head   Head    // after the entry
	err    error
	done   chan struct{}
}

// New returns a journal. It touches no file before the first call.
func New(opts Options) *Journal {
	if opts.Timeout == 0 {
		opts.Timeout = defaultTimeout
	}
	j := &Journal{
		opts:    opts,
		queue:   make(chan *request, maxQueue),
		closing: make(chan struct{}),
		stopped: make(chan struct{}),
		lock:    flock.New(opts.Path+".lock", flock.SetPermissions(0o640)),
	}
	go j.run()
	return j
}

// Append adds an entry and returns the head that ends with it, once it is on
// disk. After an error the entry may be in the file or not.
func (j *Journal) Append(ctx context.Context, encode Encoder) (Head, error) {
	req := &request{encode: encode, done: make(chan struct{})}
	timeout := time.NewTimer(j.opts.Timeout)
	defer timeout.Stop()
	for queue := j.queue; ; {
		select {
		case queue <- req:
			queue = nil
		case <-req.done:
			return req.head, req.err
		case <-ctx.Done():
			return Head{}, ctx.Err()
		case <-j.stopped:
			select {
			case <-req.done:
				return req.head, req.err
			default:
				return Head{}, fmt.Errorf("the %s is closed", j.opts.Name)
			}
		case <-timeout.C:
			j.healthy.Store(false)
			return Head{}, interceptor.Errorf(interceptor.Unavailable, "the %s took no entry for %v", j.opts.Name, j.opts.Timeout).
				WithHint("check the disk, and look for a stopped process that holds %s", j.lock.Path())
		}
	}
}

// Head opens, checks and if need be repairs the journal, and returns its head.
// Every line up to that head is on disk, whoever wrote it.
func (j *Journal) Head(ctx context.Context) (Head, error) { return j.Append(ctx, nil) }

// Ready is like Head, but free while the last commit stands as a success.
func (j *Journal) Ready(ctx context.Context) error {
	if j.healthy.Load() {
		return nil
	}
	_, err := j.Head(ctx)
	return err
}

// Close commits what is queued and releases the file. It does not wait long
// for a disk or a lock that hangs.
func (j *Journal) Close() {
	j.close.Do(func() { close(j.closing) })
	select {
	case <-j.stopped:
	case <-time.After(time.Second):
	}
	j.healthy.Store(false)
}

func (j *Journal) run() {
	defer close(j.stopped)
	defer j.drop()
	for {
		select {
		case first := <-j.queue:
			runtime.Gosched() // let those who are ready share the fsync
			j.serve(first)
		case <-j.closing:
			for len(j.queue) > 0 {
				j.serve(<-j.queue)
			}
			return
		}
	}
}

// serve commits first and whoever queues up behind it, with one fsync.
func (j *Journal) serve(first *request) {
	batch, err := j.commit(first)
	j.healthy.Store(err == nil)
	if _, typed := errors.AsType[*interceptor.Error](err); err != nil && !typed {
		err = interceptor.Errorf(interceptor.Unavailable, "cannot write the %s: %w", j.opts.Name, err).
			WithHint("check the space and the permissions in %s; nothing is signed until it can be written", filepath.Dir(j.opts.Path))
	}
	for _, req := range batch {
		if err != nil {
			req.head, req.err = Head{}, err
		}
		close(req.done)
	}
}

func (j *Journal) commit(first *request) (batch []*request, err error) {
	batch = []*request{first}
	if j.file == nil {
		if err := disk.MkdirAll(filepath.Dir(j.opts.Path), 0o750); err != nil {
			return batch, err
		}
	}
	if err := j.lock.Lock(); err != nil {
		return batch, errors.Join(err, j.checkPath())
	}
	defer j.lock.Unlock() //nolint:errcheck // closing the descriptor unlocks too

	j.buf = j.buf[:0]
	head, err := j.prepare()
	if err != nil {
		j.stale = true
		return batch, err
	}
	for req := first; ; batch = append(batch, req) {
		if req.encode != nil {
			req.err = j.add(&head, req.encode)
		}
		req.head = head
		if len(j.queue) == 0 || len(j.buf) > maxBatchBytes {
			break
		}
		req = <-j.queue
	}
	if head == j.head {
		return batch, nil
	}
	// A crash from here on leaves a prefix of the batch, which nobody was told of.
	j.stale = true
	if err := j.flush(head); err != nil {
		return batch, err
	}
	j.head, j.stale = head, false
	j.mark.write(head.Offset)
	return batch, nil
}

// add encodes one entry into the batch and moves head past it.
func (j *Journal) add(head *Head, encode Encoder) error {
	line, err := encode(Envelope{Seq: head.Size, Prev: head.Hash, Time: time.Now().UTC().Truncate(time.Microsecond)})
	if err != nil {
		return err
	}
	j.buf = append(append(j.buf, line...), '\n')
	head.advance(line)
	return nil
}

// flush writes the batch, which ends at head, and makes it durable.
func (j *Journal) flush(head Head) error {
	if len(j.buf) > 0 {
		if _, err := j.file.Write(j.buf); err != nil {
			return err
		}
	}
	start := time.Now()
	if err := j.file.Sync(); err != nil {
		// The kernel may now hold pages as clean that never reached the disk,
		// and a second fsync would succeed. The next writer must see the disk.
		dropCache(j.file)
		j.drop()
		return err
	}
	if j.opts.Synced != nil {
		j.opts.Synced(time.Since(start))
	}
	info, err := os.Stat(j.opts.Path)
	if err == nil && os.SameFile(info, j.info) && info.Size() == head.Offset {
		return nil
	}
	if err := j.checkPath(); err != nil {
		return err
	}
	return j.lost("was changed by a writer that did not hold its lock")
}

func (j *Journal) drop() {
	if j.file != nil {
		j.file.Close()
		j.mark.Close()
		j.file = nil
	}
}
