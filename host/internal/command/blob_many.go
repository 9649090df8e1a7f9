package command

import (
	"bytes"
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
	// maxFailures ends a run that something is wrong with. It is also how many requests for approval may be open.
	maxFailures = 32
	// From manyFiles on, a flush of the whole file system, others' writes included, beats one for each.
	manyFiles = 256
	// filesAtOnce bounds the open files, and bytesAtOnce their size for each core.
	filesAtOnce, bytesAtOnce = 512, 16 << 20
)

// listedFiles returns the names in a file: one a line, or each with a zero byte after it.
func (a *app) listedFiles(list string) ([]string, error) {
	data, err := a.readFile(list, maxFileList)
	text := interceptor.DecodeText(data)
	separators := "\r\n"
	if bytes.Contains(text, []byte{0}) {
		separators = "\x00"
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return strings.ContainsRune(separators, r) }), err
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
	if seen["-"] || len(files) == 0 || f.output != "" {
		return nil, usagef("for several signatures, name at least one file, and neither - nor --output")
	}
	return files, nil
}

type failedFile struct {
	File  string `json:"file"`
	Error string `json:"error"`
}

// signMany goes on after a file that fails, and returns the first such error.
func (a *app) signMany(ctx context.Context, s *session.Session, f *blobFlags, files []string) error {
	files, err := f.distinct(files)
	if err != nil {
		return err
	}
	var result struct {
		Signed []*signedBlob `json:"signed"`
		Failed []failedFile  `json:"failed"`
	}
	result.Signed = make([]*signedBlob, len(files))
	var mu sync.Mutex
	var done, failures atomic.Int64
	var first error
	update, finish := a.progressOf("signing", false)
	memory := semaphore.NewWeighted(int64(runtime.NumCPU()) * bytesAtOnce)
	var flusher disk.Flusher
	write := func(path string, fill func(io.Writer) error) error {
		if len(files) < manyFiles {
			return writeFile(path, nil, fill)
		}
		return writeFile(path, &flusher, fill)
	}
	sign := func(i int) {
		var size int64
		if info, err := os.Stat(files[i]); err == nil {
			size = min(info.Size(), bytesAtOnce)
		}
		if memory.Acquire(ctx, size) != nil {
			return
		}
		defer memory.Release(size)
		if failures.Load() >= maxFailures {
			return
		}
		signed, err := a.signFile(ctx, s, f, files[i], write)
		mu.Lock()
		defer mu.Unlock()
		if result.Signed[i] = signed; err != nil && ctx.Err() == nil {
			failures.Add(1)
			first = cmp.Or(first, fmt.Errorf("%s: %w", files[i], err))
			result.Failed = append(result.Failed, failedFile{files[i], err.Error()})
		}
		if update != nil {
			update(done.Add(1), int64(len(files)))
		}
	}
	if s.Server != nil {
		s.Server.UseBatches()
	}
	sign(0) // alone, so that only one waits for a window's approvers
	spread(s, len(files)-1, func(i int) { sign(i + 1) })
	finish()

	result.Signed = slices.DeleteFunc(result.Signed, func(signed *signedBlob) bool { return signed == nil })
	err = report(a, result, func() {
		for _, failed := range result.Failed[:min(len(result.Failed), maxFailures)] {
			a.notef("not signed: %s: %s", failed.File, failed.Error)
		}
		a.printf("signed %d of %d files as %s", len(result.Signed), len(files), f.identity)
	})
	return errors.Join(err, cmp.Or(ctx.Err(), first))
}

// spread paces a local back end as a server would. A server paces its own.
func spread(s *session.Session, n int, work func(i int)) {
	places := semaphore.NewWeighted(filesAtOnce)
	if s.Server == nil {
		signer.Spread(n, func() (func(), bool) { return func() { places.Release(1) }, places.TryAcquire(1) }, work)
		return
	}
	var next atomic.Int64
	var all sync.WaitGroup
	for range min(n, filesAtOnce) {
		all.Go(func() {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				work(int(i))
			}
		})
	}
	all.Wait()
}
