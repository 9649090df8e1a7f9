package file

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// overlap is how much of an earlier export is compared with its source. That has
// a whole entry in it, whose hash commits to all lines before.
const overlap = 2 * (journal.MaxEntry + 1)

// Exported returns where an export in dir has each part of the record.
func Exported(dir string) Folders {
	return Folders{Chain: dir, Ledger: filepath.Join(dir, "ledger"), Keys: filepath.Join(dir, "keys"), ReadOnly: true}
}

// A Record is what an export reads.
type Record struct {
	// Ledger is nil to leave it out.
	Chain, Ledger store.Volumes
	Keyrings      store.Keyrings
}

// Export copies a record's lines, checkpoints and public keys
// into a folder. It adds only what the folder lacks and removes no
// line, so after a failure it can be run again.
func Export(ctx context.Context, from Record, dir string) (*Copied, error) {
	e, to := &Copied{}, Exported(dir)
	for _, folder := range []string{to.Chain, to.Ledger} {
		for _, name := range []string{ChainName, LedgerName} {
			if _, err := os.Lstat(filepath.Join(folder, name+originSuffix)); err == nil {
				return nil, interceptor.Errorf(interceptor.Invalid, "%s is a folder that sealhost signs in", folder).
					WithHint("export to another folder")
			}
		}
	}
	if sameFolder(to.Keys, from.Keyrings.Name()) {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s is the registry, which may have private keys", to.Keys).
			WithHint("export to another folder")
	}
	if err := disk.MkdirAll(dir, 0o750); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err).
			WithHint("name a folder that this user can write")
	}
	lock := disk.NewLock(filepath.Join(dir, ".export"+lockSuffix), 0o640)
	if err := lock.Poll(ctx, lockPoll); err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := e.log(ctx, from.Chain, Volume{dir: to.Chain, file: ChainName}); err != nil {
		return nil, err
	}
	// These come after the chain, so that neither is behind it.
	if from.Ledger != nil {
		if err := e.log(ctx, from.Ledger, Volume{dir: to.Ledger, file: LedgerName}); err != nil &&
			!errors.Is(err, store.ErrMissing) {
			return nil, err
		}
	}
	return e, exportKeyrings(ctx, from.Keyrings, to.Keys)
}

func sameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Copied says what an [Export] did.
type Copied struct {
	// Added counts the bytes of lines.
	Added int64
	// Away tells of the archives that neither the store nor the folder has.
	Away []string
}

func (e *Copied) log(ctx context.Context, from store.Volumes, to Volume) error {
	parts := store.Read(ctx, from)
	wasLive, err := exportedLast(ctx, parts, to)
	if err != nil {
		return err
	}
	for i, archive := range parts.Archives() {
		err := e.archive(ctx, archive, to, i == wasLive)
		switch kept := to.archive(archive.Origin); {
		case err == nil:
		case !errors.Is(err, store.ErrMissing):
			return err
		case i == wasLive && endsAt(ctx, to, archive.End):
			if err := moveVolume(to, kept); err != nil {
				return err
			}
		case i == wasLive:
			return store.Away(archive).WithHint("%s lacks its end; put it back at %s, or export to a new folder",
				to.dir, archive.Name())
		case !endsAt(ctx, kept, archive.End):
			e.Away = append(e.Away, store.Away(archive).Error())
		}
	}
	return e.volume(ctx, parts.Live(), to)
}

func endsAt(ctx context.Context, v Volume, end *journal.Head) bool {
	ends, _ := store.HoldSource(ctx, v, nil)
	return ends != nil && ends.Head.Hash == end.Hash
}

// archive copies one. If the folder has it as its live volume, that is completed and moved.
func (e *Copied) archive(ctx context.Context, archive store.Part, to Volume, wasLive bool) error {
	if _, err := store.Genesis(ctx, archive); err != nil {
		return fmt.Errorf("cannot export an archived chain: %w", err)
	}
	kept := to.archive(archive.Origin)
	if wasLive {
		if err := e.volume(ctx, archive, to); err != nil {
			return err
		}
		if err := moveVolume(to, kept); err != nil {
			return err
		}
	}
	if err := e.volume(ctx, archive, kept); err != nil {
		return err
	}
	branches, err := archive.Branches(ctx)
	if err != nil {
		return err
	}
	for _, branch := range branches {
		if err := e.branch(ctx, branch, kept.dir); err != nil {
			return err
		}
	}
	return nil
}

// exportedLast returns which of the parts begins with the folder's live volume, or
// is out of reach and may. So a folder of another record is refused before
// anything is written to it.
func exportedLast(ctx context.Context, parts store.Reading, to Volume) (int, error) {
	f, size, err := openLines(to.Name())
	if errors.Is(err, store.ErrMissing) {
		return len(parts) - 1, nil
	} else if err != nil {
		return 0, err
	}
	defer f.Close()
	if genesis, err := journal.ReadGenesis(f); err == nil {
		if _, err := parts.Find(ctx, genesis.Origin); errors.Is(err, store.ErrMissing) {
			return 0, nil
		}
	}
	for i, part := range slices.Backward(parts) {
		source, err := part.Open(ctx)
		if part.End != nil && errors.Is(err, store.ErrMissing) {
			continue
		} else if err != nil {
			return 0, err
		}
		same, err := beginsWith(source, f, size)
		source.Close()
		if same || err != nil {
			return i, err
		}
	}
	return 0, otherLines(to.Name(), parts.Live())
}

func otherLines(path string, from store.Source) error {
	return interceptor.Errorf(interceptor.Denied, "%s has lines that %s does not", path, from.Name()).
		WithHint("keep it: it is of another record, or shows that this one was cut or rewritten; " +
			"export to a new folder")
}

// branch names the copy after its lines, since a resume may reorder branches.
func (e *Copied) branch(ctx context.Context, from store.Source, dir string) error {
	source, err := from.Open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, store.Stream(ctx, source)); err != nil {
		return err
	}
	return e.lines(ctx, from, filepath.Join(dir, fmt.Sprintf("%s%.8x.jsonl", branchPrefix, sum.Sum(nil))))
}

// moveVolume moves the lines last, so that the next run finishes after a crash.
func moveVolume(from, to Volume) error {
	err := errors.Join(disk.MkdirAll(to.dir, 0o750), store.CopyNotes(context.Background(), to, from))
	if err != nil {
		return err
	}
	for _, name := range []string{latestName, checkpointsName} {
		if err := os.RemoveAll(filepath.Join(from.dir, name)); err != nil {
			return err
		}
	}
	return os.Rename(from.Name(), to.Name())
}

// volume lists the checkpoints first, so that none covers more than was copied.
func (e *Copied) volume(ctx context.Context, from store.Volume, to Volume) error {
	names, err := from.NoteNames(ctx)
	if err != nil {
		return err
	}
	// The latest may be replaced meanwhile, and has another name too.
	if n := len(names); n > 1 && names[n-1] == latestName {
		names = names[:n-1]
	}
	if err := e.lines(ctx, from, to.Name()); err != nil {
		return err
	}
	return store.CopyNamedNotes(ctx, to, from, names)
}

// lines appends to the file at path what it lacks of the source.
func (e *Copied) lines(ctx context.Context, from store.Source, path string) error {
	source, err := from.Open(ctx)
	if err != nil {
		return err
	}
	defer source.Close()
	end, err := entriesEnd(source)
	if err != nil {
		return err
	}
	if err := disk.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE|noFollow, 0o640)
	if err != nil {
		return err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if same, err := beginsWith(source, f, size); err != nil {
		return err
	} else if !same {
		return otherLines(path, from)
	}
	// Hiding ReadFrom makes the copy use the large buffer, and so few statements.
	added := snapshot{SectionReader: io.NewSectionReader(source, size, max(end-size, 0))}
	n, err := io.CopyBuffer(struct{ io.Writer }{f}, store.Stream(ctx, added), make([]byte, 1<<20))
	e.Added += n
	if err != nil || n == 0 {
		return err
	}
	return errors.Join(f.Sync(), disk.SyncDir(filepath.Dir(path)))
}

// entriesEnd leaves out a last line that lacks its newline and is no entry.
func entriesEnd(source store.Snapshot) (int64, error) {
	lines := journal.NewBackward(source, source.Size())
	last, err := lines.Prev()
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, journal.ErrLongLine):
		return source.Size(), nil
	case err != nil:
		return 0, err
	case !lines.Terminated() && !journal.IsEntry(last):
		return lines.Offset(), nil
	}
	return source.Size(), nil
}

// beginsWith reports whether the source begins with the size bytes of copied.
func beginsWith(source store.Snapshot, copied io.ReaderAt, size int64) (bool, error) {
	if size > source.Size() {
		return false, nil
	}
	n := min(size, overlap)
	want, errSource := io.ReadAll(io.NewSectionReader(source, size-n, n))
	got, errCopy := io.ReadAll(io.NewSectionReader(copied, size-n, n))
	return bytes.Equal(want, got), errors.Join(errSource, errCopy)
}
