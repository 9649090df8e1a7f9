package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxFileList = 64 << 20
	// maxFailures ends a run that something is wrong with.
	maxFailures = 32
	// From manyFiles on, a flush of the whole file system, others' writes included, beats one for each.
	manyFiles = 64
	// filesAtOnce bounds the files at work, and bytesAtOnce their size for each core.
	filesAtOnce, bytesAtOnce = 512, 16 << 20
)

// listedFiles returns the names in a file: one a line, or each with a zero byte after it.
func (a *app) listedFiles(list string) ([]string, error) {
	data, err := a.readFile(list, maxFileList)
	text, separators := string(interceptor.DecodeText(data)), "\r\n"
	if strings.Contains(text, "\x00") {
		separators = "\x00"
	}
	names := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) })
	for i, name := range names {
		if bare := strings.TrimSpace(name); bare != name && !exists(name) {
			names[i] = bare
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	if err == nil && len(names) == 0 {
		err = usagef("the list %s names no file", list)
	}
	return names, err
}

// distinct returns each file once, or an error for one that is also where a signature would go.
func (f *blobFlags) distinct(files []string) ([]string, error) {
	seen := map[string]bool{}
	files = slices.DeleteFunc(files, func(file string) bool {
		repeated := seen[filepath.Clean(file)]
		seen[filepath.Clean(file)] = true
		return repeated
	})
	for _, file := range files {
		if output := f.outputFor(file); seen[filepath.Clean(output)] {
			return nil, usagef("%s is to be signed, and is also where the signature of %s goes", output, file).
				WithHint("leave the signatures out")
		}
	}
	if seen["-"] || f.output != "" {
		return nil, usagef("neither - nor --output goes with several files")
	}
	return files, nil
}

type failedFile struct {
	File  string `json:"file"`
	Error string `json:"error"`
}

// A signingRun is sign-blob at work on several files. It goes on after one that fails.
type signingRun struct {
	*app
	session *session.Session
	form    *blobFlags
	files   []string
	memory  *semaphore.Weighted
	update  func(done, total int64)
	stopped atomic.Bool

	mu     sync.Mutex
	done   int64
	first  error
	result struct {
		Signed []*signedBlob `json:"signed"`
		Failed []failedFile  `json:"failed"`
	}
}

// signMany returns the first error of any file.
func (a *app) signMany(ctx context.Context, s *session.Session, f *blobFlags, files []string) error {
	files, err := f.distinct(files)
	if err != nil {
		return err
	}
	if s.Server != nil {
		s.Server.UseBatches()
	}
	update, finish := a.progressOf("signing", false)
	r := &signingRun{
		app: a, session: s, form: f, files: files, update: update,
		memory: semaphore.NewWeighted(int64(runtime.NumCPU()) * bytesAtOnce),
	}
	r.result.Signed = make([]*signedBlob, len(files))
	// The first rounds double while nobody waits, so a key that needs approval gets few requests for it.
	for start, size := 0, 1; start < len(files) && !r.stopped.Load(); {
		var flusher *disk.Flusher
		n, waits := min(size, len(files)-start), s.Waits.Load()
		if n >= manyFiles {
			flusher = new(disk.Flusher)
		}
		spread(s, n, func(i int) { r.sign(ctx, start+i, flusher) })
		if start, size = start+n, 2*size; s.Waits.Load() > waits {
			size = 1
		} else if size >= manyFiles {
			size = len(files)
		}
	}
	finish()
	r.result.Signed = slices.DeleteFunc(r.result.Signed, func(signed *signedBlob) bool { return signed == nil })
	err = report(a, r.result, func() {
		for _, failed := range r.result.Failed[:min(len(r.result.Failed), maxFailures)] {
			a.notef("not signed: %s: %s", failed.File, failed.Error)
		}
		a.printf("signed %d of %d files as %s", len(r.result.Signed), len(files), f.identity)
	})
	return errors.Join(err, cmp.Or(ctx.Err(), r.first))
}

func (r *signingRun) sign(ctx context.Context, i int, flusher *disk.Flusher) {
	var size int64
	if info, err := os.Stat(r.files[i]); err == nil {
		size = min(info.Size(), bytesAtOnce)
	}
	if r.stopped.Load() || r.memory.Acquire(ctx, size) != nil {
		return
	}
	defer r.memory.Release(size)
	signed, err := r.signFile(ctx, r.session, r.form, r.files[i], func(path string, fill func(io.Writer) error) error {
		return writeFile(path, flusher, fill)
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.result.Signed[i] = signed; err != nil && ctx.Err() == nil {
		r.result.Failed = append(r.result.Failed, failedFile{r.files[i], err.Error()})
		needsApproval := interceptor.ProofOf(err)[interceptor.ProofApprovalID] != ""
		if needsApproval {
			err = interceptor.Errorf(interceptor.KindOf(err), "%w", err).
				WithHint("%s; for all files, ask for a window: sealhost approval request -i %s --count %d --for 30m",
					interceptor.HintOf(err), r.form.identity, len(r.files))
		}
		if needsApproval || len(r.result.Failed) >= maxFailures {
			r.stopped.Store(true)
		}
		r.first = cmp.Or(r.first, fmt.Errorf("%s: %w", r.files[i], err))
	}
	if r.done++; r.update != nil {
		r.update(r.done, int64(len(r.files)))
	}
}

// spread paces a local back end as a server would. A server paces its own.
func spread(s *session.Session, n int, work func(i int)) {
	const reserved = 64 // and each file takes two
	width := min(filesAtOnce, max((disk.OpenFileLimit()-reserved)/2, 1))
	if s.Server == nil {
		places := semaphore.NewWeighted(int64(width))
		signer.Spread(n, func() (func(), bool) { return func() { places.Release(1) }, places.TryAcquire(1) }, work)
		return
	}
	var next atomic.Int64
	var all sync.WaitGroup
	for range min(n, width) {
		all.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				work(int(i))
			}
		})
	}
	all.Wait()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
