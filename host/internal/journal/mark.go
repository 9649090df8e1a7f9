package journal

import (
	"encoding/binary"
	"os"
	"syscall"
)

// A mark is a small file in which writers leave the journal's durable size. It
// lets one that is running notice the loss of lines that only another has seen.
// It is never flushed and can only stop a write, so its own failures count for
// nothing; nor does a new process heed it, since a backup may have caught it
// ahead of the journal. Its file may be nil.
type mark struct{ *os.File }

func openMark(journal string) mark {
	const name = ".size"
	if info, err := os.Lstat(journal + name); err == nil && !info.Mode().IsRegular() {
		return mark{}
	}
	f, _ := os.OpenFile(journal+name, os.O_RDWR|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	return mark{f}
}

func (m mark) read() int64 {
	var size [8]byte
	_, _ = m.ReadAt(size[:], 0)
	return int64(binary.BigEndian.Uint64(size[:]))
}

func (m mark) write(size int64) {
	_, _ = m.WriteAt(binary.BigEndian.AppendUint64(nil, uint64(size)), 0)
}
