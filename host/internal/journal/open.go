package journal

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/interceptor"
)

// OriginSuffix names the file beside a journal that shows that it once existed.
const OriginSuffix = ".origin"

func (h *Head) advance(line []byte) {
	h.Size++
	h.Offset += int64(len(line)) + 1
	h.Hash = sha256.Sum256(line)
}

// prepare returns the head to append after. Whatever must be written to reach
// it, a genesis or a recovery, is put in the batch. The lock is held.
func (j *Journal) prepare() (Head, error) {
	if err := j.checkPath(); err != nil {
		return Head{}, err
	}
	if j.file == nil {
		if err := j.open(); err != nil {
			return Head{}, err
		}
	}
	info, err := j.file.Stat()
	if err != nil {
		return Head{}, err
	}
	if j.head.Size > 0 {
		if had := max(j.head.Offset, j.mark.read()); info.Size() < had {
			return Head{}, j.lost("was cut: it had %d bytes and now has %d", had, info.Size())
		}
		if !Holds(j.file, j.head) {
			return Head{}, j.lost("was rewritten: line %d is not the one that was written", j.head.Size)
		}
		if info.Size() == j.head.Offset && !j.stale {
			return j.head, nil
		}
	}
	if info.Size() == 0 { // made by hand, so that it could be marked append-only
		line, err := j.genesis()
		if err != nil {
			return Head{}, err
		}
		if _, err := j.file.Write(line); err != nil {
			return Head{}, err
		}
		return j.prepare()
	}
	head, err := j.readEnds(info.Size())
	if err != nil {
		return Head{}, err
	}
	if j.opts.Reload != nil {
		if err := j.opts.Reload(NewBackward(j.file, info.Size())); err != nil {
			return Head{}, err
		}
	}
	j.stale = false
	return head, nil
}

func (j *Journal) lost(format string, args ...any) error {
	return interceptor.Errorf(interceptor.Unavailable, "the %s %s %s", j.opts.Name, j.opts.Path, fmt.Sprintf(format, args...)).
		WithHint("%s", j.opts.LostHint)
}

// checkPath fails if the open file has lost its name. Its lines then exist
// only through the descriptor, so they are saved before that is closed.
func (j *Journal) checkPath() error {
	if j.file == nil {
		return nil
	}
	what := "deleted"
	switch info, err := os.Stat(j.opts.Path); {
	case err == nil && os.SameFile(info, j.info):
		return nil
	case err == nil:
		what = "replaced"
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	saved, err := j.rescue()
	if err != nil {
		return j.lost("was %s while in use, and its entries cannot be saved yet (%v)", what, err)
	}
	j.drop()
	j.info = nil
	return interceptor.Errorf(interceptor.Unavailable, "the %s %s was %s while in use", j.opts.Name, j.opts.Path, what).
		WithHint("its entries are saved in %s; move that file back and signing resumes", saved)
}

func (j *Journal) rescue() (path string, err error) {
	path = fmt.Sprintf("%s.rescued-%d", j.opts.Path, time.Now().UnixNano())
	if err := disk.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(f, io.NewSectionReader(j.file, 0, 1<<62))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		os.Remove(path)
		return "", err
	}
	return path, nil
}

func (j *Journal) open() error {
	f, info, err := disk.OpenRegular(os.OpenFile, j.opts.Path, os.O_RDWR|os.O_APPEND)
	if errors.Is(err, fs.ErrNotExist) {
		line, err := j.genesis()
		if err != nil {
			return err
		}
		if err := disk.WriteFile(j.opts.Path, line, 0o640); err != nil {
			return err
		}
		return j.open()
	} else if err != nil {
		return err
	}
	if j.head.Size > 0 && (j.info == nil || !os.SameFile(info, j.info)) && Holds(f, j.head) {
		// Another file has taken the name. It must hold all that the old one did.
		if _, err := Scan(io.NewSectionReader(f, 0, j.head.Offset), Head{}, nil); err != nil {
			f.Close()
			return j.lost("was replaced by a damaged copy: %v", err)
		}
	}
	j.file, j.info, j.stale, j.mark = f, info, true, openMark(j.opts.Path)
	if j.opts.Wrap != nil {
		j.file = j.opts.Wrap(f)
	}
	return nil
}

// genesis returns line 0 of a new journal, unless there has been one here.
func (j *Journal) genesis() ([]byte, error) {
	if _, err := os.Lstat(j.opts.Path + OriginSuffix); err == nil || j.head.Size > 0 {
		return nil, j.lost("is missing or empty, but it has had entries")
	}
	if j.opts.Guard != nil {
		if err := j.opts.Guard(Head{}); err != nil {
			return nil, err
		}
	}
	id := make([]byte, 16)
	rand.Read(id)
	line, err := Marshal(&Header{
		Envelope: Envelope{Time: time.Now().UTC().Truncate(time.Microsecond), Event: Genesis},
		Version:  Version, Origin: "sealhost/" + hex.EncodeToString(id), Previous: j.opts.Previous,
	})
	return append(line, '\n'), err
}

// readEnds finds the head from the first and the last lines of a file.
func (j *Journal) readEnds(size int64) (Head, error) {
	first, err := ReadGenesis(j.file)
	if err != nil {
		return Head{}, j.lost("cannot be used: %v", err)
	}
	lines := NewBackward(j.file, size)
	var last Header
	var bad int64
	head := Head{Origin: first.Origin}
	for head.Size == 0 {
		line, err := lines.Prev()
		if err != nil {
			return Head{}, j.lost("cannot be used: %v", err)
		}
		if !last.parse(line) {
			bad++
			continue
		}
		head.Size, head.Offset = last.Seq, lines.Offset()
		head.advance(line)
	}
	if before, err := lines.Prev(); last.Seq > 0 && (err != nil || sha256.Sum256(before) != last.Prev) {
		return Head{}, j.lost("is broken: its last entry does not follow from the line before")
	}
	if j.opts.Guard != nil {
		if err := j.opts.Guard(head); err != nil {
			return Head{}, err
		}
	}
	if j.head.Size == 0 {
		if err := j.admit(head); err != nil {
			return Head{}, err
		}
	}
	if !lines.Terminated() {
		j.buf = append(j.buf, '\n')
	}
	if bad > 0 {
		return j.recover(head, bad, size)
	}
	return head, nil
}

// admit vets a journal that this process sees for the first time.
func (j *Journal) admit(head Head) error {
	marker := j.opts.Path + OriginSuffix
	origin, err := disk.ReadRegular(os.OpenFile, marker, MaxEntry)
	if errors.Is(err, fs.ErrNotExist) {
		return disk.WriteFile(marker, []byte(head.Origin+"\n"), 0o640)
	}
	if origin = bytes.TrimSpace(origin); err == nil && string(origin) != head.Origin {
		return j.lost("was replaced: its origin is %s, not %q", head.Origin, origin)
	}
	return err
}

// recover adds the entry that owns up to the bad lines between head and size.
func (j *Journal) recover(head Head, bad, size int64) (Head, error) {
	run := sha256.New()
	if _, err := io.Copy(run, io.NewSectionReader(j.file, head.Offset, size-head.Offset)); err != nil {
		return Head{}, err
	}
	run.Write(j.buf) // the newline that ends a fragment, if one was needed
	last, err := NewBackward(j.file, size).Prev()
	if err != nil {
		return Head{}, err
	}
	head.Size, head.Offset, head.Hash = head.Size+bad, size+int64(len(j.buf)), sha256.Sum256(last)
	err = j.add(&head, func(e Envelope) ([]byte, error) {
		e.Event = Recovered
		return Marshal(&Header{Envelope: e, BadLines: bad, BadSHA256: Hash(run.Sum(nil))})
	})
	return head, err
}
