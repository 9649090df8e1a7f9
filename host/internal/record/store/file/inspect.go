package file

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// A disk is nearly full with less than lowSpace free, or with less than a
// twentieth of its size and less than ampleSpace.
const (
	lowSpace   = 64 << 20
	ampleSpace = 10 << 30
)

type inspection struct{ problems []store.Problem }

// Inspect implements [store.Store]. It looks at modes, free space and the marks.
func (s *Store) Inspect(ctx context.Context) []store.Problem {
	var in inspection
	in.registry(s.keyrings.dir)
	in.log(ctx, "chain", s.chain)
	in.log(ctx, "ledger", s.ledger)
	return in.problems
}

// InspectBeside is Inspect for folders whose host keeps its record in a database.
func (s *Store) InspectBeside(ctx context.Context) []store.Problem {
	var in inspection
	in.registry(s.keyrings.dir)
	if _, moved := s.MovedTo(); !moved && s.HasRecord(ctx) {
		in.add(false, "chain", "sealhost store import moves it into an empty database; "+
			"otherwise keep it for the auditors, and sign with it no more",
			"%s is a record of its own, which is not in the database", s.chain.path)
	}
	return in.problems
}

func (in *inspection) add(fails bool, subject, hint, format string, args ...any) {
	in.problems = append(in.problems, store.Problem{
		Fails: fails, Subject: subject, Message: fmt.Sprintf(format, args...), Hint: hint,
	})
}

func (in *inspection) mode(subject, path string, bits fs.FileMode) {
	if message, hint := disk.Exposure(path, bits); message != "" {
		in.add(true, subject, hint, "%s", message)
	}
}

func (in *inspection) registry(dir string) {
	in.mode("registry", dir, disk.TrustedBits)
	// A private key that is not pinned yet is as secret as any.
	folders, _ := os.ReadDir(dir)
	for _, folder := range folders {
		files, _ := os.ReadDir(filepath.Join(dir, folder.Name()))
		for _, file := range files {
			bits := disk.TrustedBits
			if strings.HasPrefix(file.Name(), "private_key") {
				bits = 0o077
			}
			in.mode("key "+folder.Name(), filepath.Join(dir, folder.Name(), file.Name()), bits)
		}
	}
}

func (in *inspection) log(ctx context.Context, subject string, l *Log) {
	in.mode(subject, l.opts.Dir, disk.TrustedBits)
	in.mode(subject, l.path, disk.TrustedBits)
	copies, _ := l.Rescued(ctx)
	for _, c := range copies {
		in.add(false, subject, "keep it until the log has its lines",
			"%s was rescued when the log was lost under a running host", c.Name())
	}
	_, missing := os.Lstat(l.path)
	if missing == nil || l.opts.Kind == store.Chain {
		in.space(subject, l.opts.Dir)
	}
	if missing != nil {
		return
	}
	if f, _, err := disk.OpenRegular(os.OpenFile, l.path, os.O_RDWR|os.O_APPEND); err != nil {
		in.add(true, subject, "nothing is signed until this user can append to it", "%v", err)
	} else {
		f.Close()
	}
	if outer := l.markPaths()[1]; readMark(outer) == nil {
		in.add(false, subject,
			"the next signature writes it, if this user can make or write the folder "+filepath.Dir(outer),
			"it has no size mark outside its folder, so a restored backup of that folder would not show")
	}
}

func (in *inspection) space(subject, dir string) {
	free, total, known := space(dir)
	for ; !known && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		free, total, known = space(filepath.Dir(dir))
	}
	if known && nearlyFull(free, total) {
		in.add(false, subject, "make room; nothing is signed once it is full",
			"its disk is nearly full: %d of %d MiB are free", free>>20, total>>20)
	}
}

func nearlyFull(free, total uint64) bool {
	return free < lowSpace || (free < total/20 && free < ampleSpace)
}
