package file

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A sizeMark is what writers leave in a small file after each commit, before
// anybody is told of it. It is not flushed, so after a power cut it may be
// behind the log, but it is never ahead of a log that is whole.
type sizeMark struct {
	// bytes is the durable size. The oldest marks have only this.
	bytes int64
	head  journal.Head
}

// markLayout is a size mark on disk, in big-endian order.
type markLayout struct {
	Bytes int64
	Head  markedHead
	Sum   uint32 // the CRC-32 of Head
}

type markedHead struct {
	Offset, Size int64
	Hash         journal.Hash
	Origin       [80]byte
}

func (h *markedHead) sum() uint32 {
	data, _ := binary.Append(nil, binary.BigEndian, h) // it has a fixed size
	return crc32.ChecksumIEEE(data)
}

// markPaths returns the mark in the log's folder, and the one outside it.
func (l *Log) markPaths() [2]string {
	return [2]string{
		l.path + sizeSuffix, filepath.Join(filepath.Clean(l.opts.Dir)+markDirSuffix, l.live.file+sizeSuffix),
	}
}

// readMark returns nil if there is no mark to read at path.
func readMark(path string) *sizeMark {
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer f.Close()
	var stored markLayout
	data := make([]byte, binary.Size(stored))
	if n, _ := f.ReadAt(data, 0); n < 8 {
		return nil
	}
	_, _ = binary.Decode(data, binary.BigEndian, &stored) // data has the right size
	m := &sizeMark{bytes: stored.Bytes}
	if h := &stored.Head; h.sum() == stored.Sum {
		m.head = journal.Head{
			Origin: string(bytes.TrimRight(h.Origin[:], "\x00")), Size: h.Size, Hash: h.Hash, Offset: h.Offset,
		}
	}
	return m
}

// writeMark opens the file each time, since a restore may have replaced it.
func writeMark(path string, head journal.Head) error {
	stored := markLayout{Bytes: head.Offset, Head: markedHead{Offset: head.Offset, Size: head.Size, Hash: head.Hash}}
	copy(stored.Head.Origin[:], head.Origin)
	stored.Sum = stored.Head.sum()
	data, _ := binary.Append(nil, binary.BigEndian, &stored) // it has a fixed size
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_WRONLY|noFollow)
	if errors.Is(err, fs.ErrNotExist) {
		return createMark(path, data)
	} else if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteAt(data, 0)
	return err
}

func createMark(path string, data []byte) error {
	if err := makeMarkDir(path); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o640)
}

// makeMarkDir makes the folder of a file, if that is the one outside the log's.
func makeMarkDir(path string) error {
	dir := filepath.Dir(path)
	if !strings.HasSuffix(dir, markDirSuffix) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	// A mark that came with a checkout would stop a chain that never was there.
	return os.WriteFile(filepath.Join(dir, ".gitignore"), []byte("*\n"), 0o640)
}

// writeMarks ignores failures: the lines are durable, and a mark that cannot be
// written must not take that back. Inspect reports one that stays behind.
func (l *Log) writeMarks(head journal.Head) {
	for _, path := range l.markPaths() {
		_ = writeMark(path, head)
	}
}

// publishSeen passes on to other processes what only this one knows, after the
// marks have gone back with the log. A mark that shows a loss gives way only to a
// later one that shows it too: this process may be the one that wrote the fork.
func (l *Log) publishSeen() {
	seen := l.seen.Load()
	if seen == nil {
		return
	}
	seenIsLost := !l.satisfies(&sizeMark{seen.Offset, *seen})
	for _, path := range l.markPaths() {
		m := readMark(path)
		if m == nil || l.satisfies(m) || (seenIsLost && m.isBefore(*seen)) {
			_ = writeMark(path, *seen)
		}
	}
}

func (m *sizeMark) isBefore(head journal.Head) bool {
	return m.bytes < head.Offset && (m.head.Origin == "" || m.head.Origin == head.Origin)
}

// satisfies reports whether the live volume has all that the mark saw.
func (l *Log) satisfies(m *sizeMark) bool {
	_, err := store.HoldSource(context.Background(), plainFile(l.path), m.marks(""))
	return err == nil
}

func (m *sizeMark) marks(source string) (marks []store.Mark) {
	if m == nil {
		return nil
	}
	if m.head.Size > 0 {
		marks = append(marks, store.Mark{Source: source, Head: m.head})
	}
	if m.bytes > m.head.Offset && m.bytes != movedBytes {
		marks = append(marks, store.Mark{Source: source, Head: journal.Head{Origin: m.head.Origin, Offset: m.bytes}})
	}
	return marks
}

// Marks implements [store.Log].
func (l *Log) Marks(ctx context.Context) (marks []store.Mark, err error) {
	if seen := l.seen.Load(); seen != nil {
		marks = append(marks, store.Mark{Source: "this process", Head: *seen})
	}
	note, err := l.live.LatestNote(ctx)
	var checkpoint store.Mark
	if note != nil {
		if checkpoint, err = note.Mark(); err != nil {
			err = fmt.Errorf("%s: %w", note.Where, err)
		}
	}
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "cannot read the %s's last checkpoint: %w",
			l.opts.Kind.Name, err).
			WithHint("put a good copy in its place; %s has the stored ones", filepath.Join(l.opts.Dir, checkpointsName))
	}
	if note != nil {
		marks = append(marks, checkpoint)
	}
	for _, path := range l.markPaths() {
		marks = append(marks, readMark(path).marks("the size mark "+path)...)
	}
	origin, err := disk.ReadRegular(os.OpenFile, l.path+originSuffix, 256)
	if errors.Is(err, fs.ErrNotExist) {
		return marks, nil
	} else if err != nil {
		return nil, err
	}
	origin = bytes.TrimSuffix(origin, []byte(movedLine))
	return append(marks, store.Mark{
		Source: l.path + originSuffix, Head: journal.Head{Origin: string(bytes.TrimSpace(origin))},
	}), nil
}
