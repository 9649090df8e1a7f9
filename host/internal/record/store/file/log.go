package file

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A Handle is the part of [os.File] that a log writes through.
type Handle interface {
	io.ReaderAt
	io.WriteCloser
	Sync() error
	Stat() (fs.FileInfo, error)
}

// Options describe a log. Only Dir and Kind are required.
type Options struct {
	Dir  string
	Kind store.Kind
	// Others are the record's other folders, which a draft must not take away.
	Others []string
	// Previous goes into the genesis entry, if the log has to be started.
	Previous *journal.Head
	// Synced is told how long each fsync took.
	Synced  func(time.Duration)
	Timeout time.Duration
	// ReadOnly refuses every commit, and uses no cache.
	ReadOnly bool
	// Wrap stands between the log and each file that it writes lines to, for
	// injecting faults.
	Wrap func(Handle) Handle
}

// A Log is a [store.Log] in a folder.
type Log struct {
	*store.Committer
	findings
	opts Options
	live Volume
	path string
	// seen is the last head that this process knows to be durable.
	seen atomic.Pointer[journal.Head]

	// The committing goroutine owns the rest.
	lock *disk.Lock
	file Handle      // nil after any failure
	info fs.FileInfo // of file
	// current is true while seen is known to be the end of file.
	current bool
	// doubted is true from a loss until a file has been read up to seen, and
	// rejected is the last file that failed that reading.
	doubted  bool
	rejected *rejection
	orphan   *orphan // nil unless the open file has lost its name
}

// NewLog returns a log, which the caller must close. It touches no file before
// the first call.
func NewLog(opts Options) *Log {
	l := &Log{opts: opts, live: Volume{dir: opts.Dir, file: ChainName, live: true, readOnly: opts.ReadOnly}}
	if opts.Kind == store.Ledger {
		l.live.file = LedgerName
	}
	l.path = l.live.Name()
	l.lock = disk.NewLock(l.path+lockSuffix, 0o640)
	if !opts.ReadOnly {
		for _, mark := range l.markPaths() {
			l.paths = append(l.paths, strings.TrimSuffix(mark, sizeSuffix)+findingsSuffix)
		}
	}
	l.Committer = store.NewCommitter(store.CommitterOptions{
		Kind: opts.Kind, Timeout: opts.Timeout, Commit: l.commit, Finish: l.finish,
		StalledHint: "check the disk, and look for a stopped process that holds " + l.lock.Path(),
	})
	return l
}

// Live implements [store.Log].
func (l *Log) Live() store.Volume { return l.live }

// Archive implements [store.Log].
func (l *Log) Archive(origin string) store.Volume { return l.live.archive(origin) }

// Archives implements [store.Log].
func (l *Log) Archives(context.Context) (volumes []store.Volume, err error) {
	entries, err := os.ReadDir(filepath.Join(l.opts.Dir, archiveName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if e.IsDir() {
			volumes = append(volumes, l.live.archive(e.Name()))
		}
	}
	return volumes, nil
}

func (l *Log) commit(_ context.Context, batch *store.Batch) error {
	if l.opts.ReadOnly {
		return l.checkWritable()
	}
	err := l.locked(func() error {
		head, err := l.prepare()
		if err != nil {
			return err
		}
		lines, end := batch.Encode(head, l.file)
		if l.current && len(lines) == 0 {
			return nil
		}
		return l.flush(lines, end)
	})
	if _, typed := errors.AsType[*interceptor.Error](err); err == nil || typed {
		return err
	}
	return interceptor.Errorf(interceptor.Unavailable, "cannot write the %s: %w", l.opts.Kind.Name, err).
		WithHint("check the space and the permissions in %s; nothing is signed until it can be written", l.opts.Dir)
}

// locked runs work under the log's lock, and answers a loss that it meets.
func (l *Log) locked(work func() error) error {
	if err := l.checkMissingFolder(); err != nil {
		return err
	}
	if err := takeLock(l.lock); err != nil {
		return err
	}
	defer l.lock.Close()
	err := work()
	if loss, ok := errors.AsType[*store.Loss](err); ok {
		return l.stop(loss)
	}
	return err
}

// checkMissingFolder keeps a process that has nothing to rescue from making a
// lost log's folder again. Moving the real one back would put it inside that.
func (l *Log) checkMissingFolder() error {
	if l.seen.Load() != nil || l.file != nil || l.orphan != nil {
		return nil
	}
	if _, err := os.Stat(l.opts.Dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ctx := context.Background()
	marks, err := l.Marks(ctx)
	if err != nil {
		return err
	}
	_, err = l.opts.Kind.Check(ctx, l.live, marks)
	return err
}

// takeLock makes the lock's folder if it is not there.
func takeLock(lock *disk.Lock) error {
	err := lock.Lock()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := disk.MkdirAll(filepath.Dir(lock.Path()), 0o750); err != nil {
		return err
	}
	return lock.Lock()
}

// flush appends lines, which end at head, and makes the file durable. A crash
// before the marks are written leaves a prefix of them that nobody was told of.
func (l *Log) flush(lines []byte, head journal.Head) error {
	l.current = false
	if len(lines) > 0 {
		if _, err := l.file.Write(lines); err != nil {
			return err
		}
	}
	start := time.Now()
	if err := l.file.Sync(); err != nil {
		// The kernel may now hold pages as clean that never reached the disk,
		// and a second fsync would succeed. The next writer must see the disk.
		dropCache(l.file)
		l.closeFile()
		return err
	}
	if l.opts.Synced != nil {
		l.opts.Synced(time.Since(start))
	}
	info, err := os.Stat(l.path)
	if err != nil || !os.SameFile(info, l.info) || info.Size() != head.Offset {
		// Whatever has happened to the file, prepare has the words for it.
		if _, err := l.prepare(); err != nil {
			return err
		}
		return errors.New("it was changed by a writer that did not hold its lock")
	}
	l.writeMarks(head)
	l.seen.Store(&head)
	l.current = true
	return nil
}

// finish takes a last look, so that what only this process knows of a loss is
// written down before it ends.
func (l *Log) finish() {
	if seen := l.seen.Load(); seen != nil {
		info, err := os.Stat(l.path)
		if l.file == nil || err != nil || !os.SameFile(info, l.info) || !journal.Holds(l.file, *seen) {
			_ = l.locked(func() error {
				_, err := l.check()
				return err
			})
		}
	}
	l.closeFile()
	if l.orphan != nil {
		l.orphan.file.Close()
	}
}

func (l *Log) closeFile() {
	if l.file != nil {
		l.file.Close()
	}
	l.file, l.current = nil, false
}

func (l *Log) wrap(f *os.File) Handle {
	if l.opts.Wrap != nil {
		return l.opts.Wrap(f)
	}
	return f
}
