package runs

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/evidence/sha3x4"
	"github.com/sealhost/sealhost/host/internal/text"
)

// laneCost bounds how many times as long a file takes beside three others on a
// core as it takes alone.
const laneCost = 3

// A fileBudget is what hashing may take of the process's limit on open files. The
// limit is the process's, so all runs that are hashed at once share one budget.
type fileBudget struct {
	turns chan struct{} // one for each core that may hash
	lanes bool          // whether a core may have more than one file open
}

var openFiles = sync.OnceValue(func() fileBudget {
	const (
		// reserved is for the trace, the chain and the plugins. Connections get half of the rest.
		reserved = 24
		// Opening a file in a root takes one more, for its folder.
		perCore = sha3x4.Lanes + 1
	)
	cores := (disk.OpenFileLimit() - reserved) / 2 / perCore
	return fileBudget{turns: make(chan struct{}, max(1, cores)), lanes: cores > 0}
})

// A digest is the hash of a file, or why there is none.
type digest struct {
	hash string
	err  error
}

// hashFiles hashes files of a run on all the cores that the budget allows, and
// returns their digests in the same order.
func hashFiles(ctx context.Context, run *os.Root, files []evidenceFile, m *meter) []digest {
	digests := make([]digest, len(files))
	budget := openFiles()
	cores := min(runtime.GOMAXPROCS(0), cap(budget.turns))
	large, small := planHashing(files, cores)
	if !budget.lanes {
		large, small = append(large, small...), nil
	}
	alone, inLanes := queueOf(large), queueOf(small)
	// openNext passes over the files that cannot be opened, and returns nil at the end.
	openNext := func(queue <-chan int) sha3x4.Stream {
		for i := range queue {
			f, err := openEvidence(ctx, run, files[i].name, m, &digests[i])
			if err == nil {
				return f
			}
			digests[i].err = err
		}
		return nil
	}
	var workers sync.WaitGroup
	for range min(cores, len(files)) {
		workers.Go(func() {
			select {
			case budget.turns <- struct{}{}:
				defer func() { <-budget.turns }()
			case <-ctx.Done(): // no file will be opened
			}
			var hasher sha3x4.Hasher
			for f := openNext(alone); f != nil; f = openNext(alone) {
				hasher.One(f)
			}
			hasher.All(func() sha3x4.Stream { return openNext(inLanes) })
		})
	}
	workers.Wait()
	return digests
}

// planHashing puts the largest files first, so that the cores finish together.
// A file is large if sharing a core could make it outlast all the smaller ones.
// Such a file gets a core to itself.
func planHashing(files []evidenceFile, cores int) (large, small []int) {
	order := make([]int, len(files))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(cmp.Compare(files[b].size, files[a].size), cmp.Compare(a, b))
	})
	count, left := 0, totalSize(files)
	for _, i := range order {
		if files[i].size <= left/int64(cores*laneCost) {
			break
		}
		count++
		left -= files[i].size
	}
	return order[:count], order[count:]
}

// queueOf hands each index to one goroutine.
func queueOf(indexes []int) <-chan int {
	queue := make(chan int, len(indexes))
	for _, i := range indexes {
		queue <- i
	}
	close(queue)
	return queue
}

// An evidenceReader reads as many bytes of a file as it had when it was opened.
type evidenceReader struct {
	ctx    context.Context
	name   string
	file   *os.File
	before fs.FileInfo
	left   int64
	meter  *meter
	result *digest
}

func openEvidence(ctx context.Context, run *os.Root, name string, m *meter, result *digest) (*evidenceReader, error) {
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !filepath.IsLocal(name) || strings.ContainsRune(name, 0):
		return nil, failf(certificate.PathEscape, "%s is not a path inside the run", text.Name(name))
	}
	f, before, err := disk.OpenRegular(run.OpenFile, name, os.O_RDONLY)
	if err != nil {
		return nil, asFailure(run, name, err, certificate.EvidenceMissing, certificate.EvidenceMismatch)
	}
	return &evidenceReader{
		ctx: ctx, name: name, file: f, before: before, left: before.Size(), meter: m, result: result,
	}, nil
}

func (r *evidenceReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.file.Read(p[:min(r.left, int64(len(p)))])
	if errors.Is(err, io.EOF) {
		return 0, io.EOF // the file has shrunk, which Done reports
	}
	if err = errors.Join(err, r.ctx.Err()); err != nil {
		return 0, err
	}
	r.meter.add(n)
	r.left -= int64(n)
	return n, nil
}

// Done stores the result and closes the file.
func (r *evidenceReader) Done(sum [sha3x4.Size]byte, err error) {
	defer r.file.Close()
	if err == nil {
		err = checkUnchanged(r.file, r.before, r.name, certificate.EvidenceMismatch)
	}
	if err != nil {
		r.result.err = err
		return
	}
	r.result.hash = hex.EncodeToString(sum[:])
}
