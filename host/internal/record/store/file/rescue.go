package file

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const rescuedInfix = ".rescued-"

// An orphan is a log's file that was deleted, moved or replaced while it was open.
type orphan struct {
	file     Handle
	replaced bool
	// saved is the path of its copy, and failed is why copying it failed.
	saved  string
	failed error
}

// seeOrphan moves seen to the orphan's end. Other processes may have appended
// since this one last looked, and a restored backup has taken their marks back.
func (l *Log) seeOrphan() {
	seen, f := l.seen.Load(), l.orphan.file
	info, err := f.Stat()
	if seen == nil || err != nil || info.Size() <= seen.Offset || !journal.Holds(f, *seen) {
		return
	}
	ends, err := journal.ReadEnds(f, info.Size())
	if err == nil && ends.Head.Size > seen.Size && journal.Holds(f, ends.Head) {
		l.seen.Store(&ends.Head)
	}
}

// stop answers a loss: it saves what this process still has, lets the other
// processes know, and returns the error that tells a person what to do.
func (l *Log) stop(loss *store.Loss) error {
	l.closeFile() // a file that failed is not ours to rescue
	l.doubted = true
	l.publishSeen()
	var unsaved error
	if o := l.orphan; o != nil {
		unsaved = l.rescue(o)
		what := "deleted or moved"
		if o.replaced {
			what = "replaced"
		}
		loss = &store.Loss{Problem: fmt.Sprintf("was %s while in use, and %s", what, loss.Problem), Mark: loss.Mark,
			Differs: loss.Differs}
	}
	err := l.opts.Kind.Stopped(l.path, loss)
	if unsaved != nil {
		return err.WithHint("put the file back; "+
			"this process still has its lines, but cannot save a copy (%v), so keep it running until then", unsaved)
	}
	if saved := l.wholeRescue(); saved != "" {
		return err.WithHint("its entries are saved in %s; "+
			"set aside what is in its place, move that file back, and signing resumes", saved)
	}
	return err
}

// wholeRescue returns the path of a rescued copy that has all that is known.
func (l *Log) wholeRescue() string {
	ctx := context.Background()
	marks, err := l.Marks(ctx)
	if err != nil {
		return ""
	}
	copies, _ := l.Rescued(ctx)
	for _, c := range copies {
		if _, err := store.HoldSource(ctx, c, marks); err == nil {
			return c.Name()
		}
	}
	return ""
}

// Rescued implements [store.Log].
func (l *Log) Rescued(context.Context) ([]store.Source, error) {
	return filesWithPrefix(l.opts.Dir, l.live.file+rescuedInfix)
}

func filesWithPrefix(dir, prefix string) (sources []store.Source, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			sources = append(sources, plainFile(filepath.Join(dir, e.Name())))
		}
	}
	return sources, nil
}

// rescue makes sure that the orphan has a copy beside the log. It begins none
// that the disk has no room for, and does not repeat one that failed.
func (l *Log) rescue(o *orphan) error {
	if _, err := os.Stat(o.saved); err == nil || o.failed != nil {
		return o.failed
	}
	info, err := o.file.Stat()
	if err != nil {
		return err
	}
	// Processes that lost the same file give its copy the same name.
	last, _ := journal.NewBackward(o.file, info.Size()).Prev()
	sum := sha256.Sum256(last)
	o.saved = fmt.Sprintf("%s%s%d-%x", l.path, rescuedInfix, info.Size(), sum[:4])
	if _, err := os.Stat(o.saved); err == nil {
		return nil
	}
	if err := disk.MkdirAll(l.opts.Dir, 0o750); err != nil {
		return err
	}
	if free, _, known := space(l.opts.Dir); known && free < uint64(info.Size()) {
		return fmt.Errorf("that takes %d bytes, and the disk has %d", info.Size(), free)
	}
	o.failed = l.writeLines(o.saved, io.NewSectionReader(o.file, 0, info.Size()))
	return o.failed
}

// writeLines makes a durable file, which has its name only once it is whole.
func (l *Log) writeLines(path string, lines io.Reader) error {
	err := disk.Replace(path, 0o600, nil, func(temp *os.File) error {
		f := l.wrap(temp)
		if _, err := io.Copy(f, lines); err != nil {
			return err
		}
		return errors.Join(temp.Chmod(0o640), f.Sync())
	})
	if err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

// settleOrphan lets go of the orphan, now that the log, with the given ends,
// has all that is known. Its copy is kept only if it has lines of its own.
func (l *Log) settleOrphan(ends *journal.Ends) {
	o := l.orphan
	if o == nil {
		return
	}
	if l.covers(ends, o.file) {
		// Moving a stale copy back some day would cut the log.
		if o.saved != "" {
			_ = os.Remove(o.saved)
		}
	} else if l.rescue(o) != nil {
		return // there may be room later
	}
	o.file.Close()
	l.orphan = nil
}

// covers reports whether the log, or the volume that it continues, has the last
// entry of f.
func (l *Log) covers(ends *journal.Ends, f Handle) bool {
	info, err := f.Stat()
	if err != nil {
		return false
	}
	old, err := journal.ReadEnds(f, info.Size())
	if err != nil {
		return false
	}
	source := plainFile(l.path)
	if old.Head.Origin != ends.Head.Origin {
		source = plainFile(l.live.archive(old.Head.Origin).Name())
	}
	_, err = store.HoldSource(context.Background(), source, []store.Mark{{Head: old.Head}})
	return err == nil
}
