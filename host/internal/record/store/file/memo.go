package file

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

const originsSuffix = ".origins"

// A Memo is what this machine knows of a log that is kept in a database: a size
// mark, the origins that the log has had, and findings.
type Memo struct {
	findings
	base string // of its files' paths
}

// MemoBeside returns the memo that goes where a log's folder has its outer mark.
func MemoBeside(dir string, kind store.Kind) *Memo {
	name := "postgres-chain"
	if kind == store.Ledger {
		name = "postgres-ledger"
	}
	base := filepath.Join(filepath.Clean(dir)+markDirSuffix, name)
	return &Memo{findings: findings{paths: []string{base + findingsSuffix}}, base: base}
}

// Name returns the path of the size mark.
func (m *Memo) Name() string { return m.base + sizeSuffix }

// Origins returns those that were last noted.
func (m *Memo) Origins() []string {
	data, _ := disk.ReadRegular(os.OpenFile, m.base+originsSuffix, journal.MaxEntry)
	return strings.Fields(string(data))
}

// NoteOrigins keeps the origins that the log has had. Like Note, it may fail.
func (m *Memo) NoteOrigins(origins []string) {
	if !slices.Equal(origins, m.Origins()) && makeMarkDir(m.base) == nil {
		_ = disk.WriteFile(m.base+originsSuffix, []byte(strings.Join(origins, "\n")+"\n"), 0o640)
	}
}

// Marks returns the head that was last noted, if any was.
func (m *Memo) Marks() []store.Mark {
	// A mark that is being written fails its checksum, and so has no head.
	if mark := readMark(m.Name()); mark != nil && mark.head.Size > 0 {
		return []store.Mark{{Source: "the size mark " + m.Name(), Head: mark.head}}
	}
	return nil
}

// Note keeps a committed head, unless another process has noted a later one.
func (m *Memo) Note(head journal.Head) {
	if old := readMark(m.Name()); old == nil || old.head.Origin != head.Origin || old.head.Size < head.Size {
		_ = writeMark(m.Name(), head) // the commit stands, and Writable tells of this
	}
}

// Writable returns the error that Note would meet.
func (m *Memo) Writable() error {
	f, err := os.OpenFile(m.Name(), os.O_WRONLY, 0)
	if err == nil {
		return f.Close()
	}
	for dir := m.Name(); errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		if f, err = os.CreateTemp(dir, ".sealhost-tmp-"); err == nil {
			return errors.Join(f.Close(), os.Remove(f.Name()))
		}
	}
	return err
}
