package runs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

// quietTime is how long a trace must have been left alone to count as finished.
const quietTime = 250 * time.Millisecond

// A lockedRun is a run that nobody else is certifying or countersigning. The
// lock is on the trace, since a file of its own would become evidence.
type lockedRun struct {
	id     string
	root   *os.Root
	copies *os.Root // nil until prepare
	trace  *os.File
	info   fs.FileInfo // of the trace, once locked
	since  time.Time
	// pending is set before anything is signed.
	pending *pending
}

// lock waits for a run, and opens its trace with at least the given flags.
func (s Store) lock(ctx context.Context, runID string, flag int) (_ *lockedRun, err error) {
	run := &lockedRun{id: runID}
	if run.root, err = openFolder(s.Runs, runID); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			run.close()
		}
	}()
	// NFS locks only a file that is open for writing. A local disk also locks a
	// trace that has been made read-only.
	run.trace, _, err = disk.OpenRegular(run.root.OpenFile, traceName, flag|os.O_RDWR)
	if flag == os.O_RDONLY && disk.IsReadOnly(err) {
		run.trace, _, err = disk.OpenRegular(run.root.OpenFile, traceName, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("run %s: %w",
			runID, asFailure(run.root, traceName, err, certificate.NotFound, certificate.TraceMismatch))
	}
	for {
		locked, err := tryLock(run.trace)
		if locked {
			break
		}
		if errors.Is(err, syscall.EBADF) {
			return nil, interceptor.Errorf(interceptor.Invalid,
				"cannot lock run %s: this file system locks only files that may be written", runID).
				WithHint("give this user the right to write %s, which will not be changed", traceName)
		}
		if err == nil {
			err = sleep(ctx, 10*time.Millisecond)
		}
		if err != nil {
			return nil, fmt.Errorf("waiting for the lock on run %s: %w", runID, err)
		}
	}
	if err := run.removeStaged(); err != nil {
		return nil, err
	}
	run.since = time.Now()
	if run.info, err = run.trace.Stat(); err != nil {
		return nil, err
	}
	return run, nil
}

// removeStaged removes the files that a crash left staged in the run.
func (r *lockedRun) removeStaged() error {
	dir, err := r.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if disk.IsTemp(name) {
			err = errors.Join(err, r.root.Remove(name))
		}
	}
	return err
}

func (r *lockedRun) close() {
	if r.trace != nil {
		r.trace.Close()
	}
	if r.copies != nil {
		r.copies.Close()
	}
	r.root.Close()
}

// prepare finds, before anything is signed, what would stop commit for certain.
func (r *lockedRun) prepare(reports string) (err error) {
	if err := disk.MkdirAll(filepath.Join(reports, copiesDir), 0o755); err != nil {
		return err
	}
	if r.copies, err = openFolder(reports, copiesDir); err != nil {
		return err
	}
	for root, name := range map[*os.Root]string{r.root: manifestName, r.copies: r.id + copySuffix} {
		if info, err := root.Lstat(name); err == nil && info.IsDir() {
			return denied("%s is a folder", filepath.Join(root.Name(), name)).WithHint("move it away")
		}
	}
	return nil
}

// waitForWriter waits a moment if the trace was only just written, so that a writer
// that is still at work changes it before it is certified.
func (r *lockedRun) waitForWriter(ctx context.Context) error {
	quiet := max(time.Since(r.info.ModTime()), time.Since(r.since))
	return sleep(ctx, quietTime-quiet)
}

// checkTraceUnchanged refuses a trace that has changed since it was locked.
func (r *lockedRun) checkTraceUnchanged() error {
	now, err := r.root.Stat(traceName)
	if err != nil && !isAbsent(err) {
		return err
	}
	if err != nil || !unchanged(r.info, now) {
		return r.errTraceGrowing()
	}
	return nil
}

func (r *lockedRun) errTraceGrowing() error {
	return denied("the trace of run %s is still being written", r.id).WithHint("certify the run once it has ended")
}

// commit appends tail, if any, to the trace, and puts the certificate in place.
func (r *lockedRun) commit(tail, data []byte) error {
	manifest, err := disk.Stage(r.root, manifestName, data, 0o644)
	if err != nil {
		return err
	}
	defer manifest.Discard()
	duplicate, err := disk.Stage(r.copies, r.id+copySuffix, data, 0o644)
	if err != nil {
		return err
	}
	defer duplicate.Discard()
	// A crash up to here leaves the run as it was, but for staged files.
	if err := r.append(tail); err != nil {
		return err
	}
	// A crash here leaves a seal without its certificate, which fails the gate.
	// The seal is true, so the next attempt accepts it and adds its own.
	if err := manifest.Commit(); err != nil {
		// The rename may have happened, and only its flush have failed.
		if now, _ := disk.ReadRegular(r.root.OpenFile, manifestName, certificate.MaxSize); !bytes.Equal(now, data) {
			err = errors.Join(err, r.undoAppend(len(tail)))
		}
		return err
	}
	// A crash here leaves an old copy, which verifying warns of.
	if err := duplicate.Commit(); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "run %s has its certificate, but not the copy: %w",
			r.id, err).
			WithHint("mend the cause and run the command again")
	}
	return nil
}

func (r *lockedRun) append(tail []byte) error {
	if err := r.checkTraceUnchanged(); err != nil || len(tail) == 0 {
		return err
	}
	n, err := r.trace.Write(tail)
	if err == nil {
		err = r.trace.Sync()
	}
	if err != nil {
		return errors.Join(err, r.undoAppend(n))
	}
	now, err := r.trace.Stat()
	if err == nil && now.Size() != r.info.Size()+int64(n) {
		return r.errTraceGrowing()
	}
	return err
}

// undoAppend removes the n bytes that were appended, unless another's follow.
func (r *lockedRun) undoAppend(n int) error {
	if n == 0 {
		return nil
	}
	// Windows cannot truncate through a handle that appends.
	f, now, err := disk.OpenRegular(r.root.OpenFile, traceName, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	if !os.SameFile(r.info, now) || now.Size() != r.info.Size()+int64(n) {
		return nil
	}
	return errors.Join(f.Truncate(r.info.Size()), f.Sync())
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
