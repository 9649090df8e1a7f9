// Package mirror copies an audit chain to a write-once sink, and reads it back.
//
// A chain's objects are ORIGIN/entries/FIRST-END.jsonl, the lines from seq FIRST
// up to END, and ORIGIN/checkpoints/NAME. Processes that share a chain upload
// without a lock, so segments may overlap; where they do, they must agree.
package mirror

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	segmentBytes = 4 << 20
	cursorName   = "mirror.json"
)

// A cursor says how far the sink is known to reach. It is derived: without it
// everything is sent again.
type cursor struct {
	Target     string       `json:"target"`
	Head       journal.Head `json:"head"`
	Checkpoint string       `json:"checkpoint,omitzero"`
}

// An Uploader sends what is new in a chain's folder to a sink. It is safe for
// concurrent use.
type Uploader struct {
	dir, target string
	sink        interceptor.Sink
	durable     func(context.Context) (audit.Head, error)

	mirrored atomic.Int64
	mu       sync.Mutex
	round    *round // the upload under way, if any
}

type round struct {
	done chan struct{}
	err  error
}

// NewUploader returns an uploader. Target identifies the sink's settings, so
// that a new bucket gets the whole chain; durable returns the chain's head.
func NewUploader(dir, target string, sink interceptor.Sink, durable func(context.Context) (audit.Head, error)) *Uploader {
	return &Uploader{dir: dir, target: target, sink: sink, durable: durable}
}

// Mirrored returns how many lines are known to be in the sink.
func (u *Uploader) Mirrored() int64 { return max(u.mirrored.Load(), u.readCursor().Head.Size) }

// Sent returns how many lines of a chain the sink has acknowledged.
func (u *Uploader) Sent(origin string) int64 {
	if c := u.readCursor(); c.Head.Origin == origin {
		return c.Head.Size
	}
	return 0
}

// Rewind has the next upload send everything again.
func (u *Uploader) Rewind() error {
	u.mirrored.Store(0)
	return u.writeCursor(cursor{Target: u.target})
}

// Reach returns once the first size lines are in the sink. Callers who wait
// together share uploads, and a failure.
func (u *Uploader) Reach(ctx context.Context, size int64) error {
	for u.mirrored.Load() < size {
		if _, err := u.join(ctx); err != nil && u.mirrored.Load() < size {
			return err
		}
	}
	return nil
}

// Sync returns once every line and checkpoint there is now is in the sink.
func (u *Uploader) Sync(ctx context.Context) error {
	for {
		if fresh, err := u.join(ctx); fresh || err != nil {
			return err
		}
	}
}

// join waits for the upload under way, or starts a fresh one.
func (u *Uploader) join(ctx context.Context) (fresh bool, err error) {
	u.mu.Lock()
	r := u.round
	if fresh = r == nil; fresh {
		r = &round{done: make(chan struct{})}
		u.round = r
		go func() {
			r.err = u.upload(context.WithoutCancel(ctx)) // others depend on it
			u.mu.Lock()
			u.round = nil
			u.mu.Unlock()
			close(r.done)
		}()
	}
	u.mu.Unlock()
	select {
	case <-r.done:
		return fresh, r.err
	case <-ctx.Done():
		return fresh, ctx.Err()
	}
}

func (u *Uploader) readCursor() cursor {
	var c cursor
	data, err := disk.ReadRegular(os.OpenFile, filepath.Join(u.dir, cursorName), 4096)
	if err != nil || json.Unmarshal(data, &c) != nil || c.Target != u.target {
		return cursor{Target: u.target}
	}
	return c
}

func (u *Uploader) writeCursor(c cursor) error {
	u.mirrored.Store(max(u.mirrored.Load(), c.Head.Size))
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(u.dir, cursorName), data, 0o640)
}

func (u *Uploader) upload(ctx context.Context) error {
	// In this order, so that no checkpoint arrives before the lines under it.
	latest, err := audit.LatestCheckpoint(u.dir)
	if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
		return err
	}
	c := u.readCursor()
	head, err := u.durable(ctx)
	if err != nil {
		return err
	}
	if c.Head.Origin != head.Origin {
		c = cursor{Target: u.target}
	}
	if err := u.uploadLines(ctx, &c, head.Size); err != nil {
		return err
	}
	if latest == nil || nameOf(latest) == c.Checkpoint {
		return nil
	}
	return u.uploadCheckpoints(ctx, c)
}

func (u *Uploader) uploadLines(ctx context.Context, c *cursor, size int64) error {
	f, _, err := disk.OpenRegular(os.OpenFile, filepath.Join(u.dir, audit.FileName), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	if c.Head.Size > 0 && !journal.Holds(f, c.Head) {
		return interceptor.Errorf(interceptor.Unavailable, "the chain no longer has the %d lines that were mirrored", c.Head.Size).
			WithHint("it was cut or rewritten; run: sealhost audit verify --mirror")
	}
	if c.Head.Size >= size {
		u.mirrored.Store(max(u.mirrored.Load(), c.Head.Size))
		return nil
	}
	var segment []byte
	_, err = journal.Scan(io.NewSectionReader(f, c.Head.Offset, 1<<61), c.Head, func(line *journal.Line) error {
		segment = append(append(segment, line.Bytes...), '\n')
		// A segment ends with an entry, so that the copy verifies at any time.
		if line.Head.Size < size && (len(segment) < segmentBytes || !line.Entry) {
			return nil
		}
		name := fmt.Sprintf("%s/entries/%020d-%020d.jsonl", line.Head.Origin, c.Head.Size, line.Head.Size)
		if err := u.sink.Put(ctx, &interceptor.PutRequest{Name: name, Data: segment}); err != nil {
			return err
		}
		c.Head, segment = line.Head, nil
		if err := u.writeCursor(*c); err != nil || line.Head.Size < size {
			return err
		}
		return io.EOF // what follows may not be durable yet
	})
	if c.Head.Size == size {
		return nil
	} else if err == nil {
		err = fmt.Errorf("the chain ended before line %d", size)
	}
	return err
}

func (u *Uploader) uploadCheckpoints(ctx context.Context, c cursor) error {
	paths, err := auditdir.CheckpointFiles(u.dir)
	if err != nil {
		return err
	}
	sent := c.Checkpoint
	for _, path := range paths {
		// Another checkpoint of the size last sent may sort before it.
		if name := filepath.Base(path); name == sent || name < sent[:min(len(sent), 20)] {
			continue
		}
		checkpoint, err := audit.ReadCheckpoint(path)
		if err != nil {
			return err
		}
		if checkpoint.Size > c.Head.Size || nameOf(checkpoint) == c.Checkpoint {
			continue
		}
		name := checkpoint.Origin + "/checkpoints/" + nameOf(checkpoint)
		if err := u.sink.Put(ctx, &interceptor.PutRequest{Name: name, Data: checkpoint.Note}); err != nil {
			return err
		}
		c.Checkpoint = nameOf(checkpoint)
	}
	return u.writeCursor(c)
}

func nameOf(c *audit.Checkpoint) string { return auditdir.CheckpointName(c.Size, c.Note) }
