package recorder

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/psi"
)

// Flush tries once to seal what ended runs left unsealed under dir, and returns
// how many of their digests still are. It passes over runs that are being recorded.
func Flush(ctx context.Context, dir string, sealer psi.Sealer) (unsealed int, err error) {
	room := room{limit: math.MaxInt64}
	runs, err := spooledRuns(dir, &room)
	if err != nil {
		return 0, err
	}
	// Runs are also copied without the spool, which is a hidden folder.
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	for _, e := range entries {
		if e.IsDir() && !slices.Contains(runs, e.Name()) && mayBeUnsealed(filepath.Join(dir, e.Name())) {
			runs = append(runs, e.Name())
		}
	}
	left := (&sender{sealer: sealer}).drainEndedRuns(ctx, dir, runs, &room)
	return left.unsealed, errors.Join(left.failure, left.unreadable)
}

// mayBeUnsealed is false for a folder that has no records, and for a run whose
// last receipt is plainly that of its last record.
func mayBeUnsealed(run string) bool {
	line, err := lastLine(filepath.Join(run, recordsName))
	if err != nil {
		return errors.Is(err, journal.ErrLongLine)
	}
	record, err := psi.ParseRecord(line)
	if err != nil {
		return true
	}
	line, _ = lastLine(filepath.Join(run, receiptsName))
	digest, _ := sealedDigest(line)
	return digest != record.Digest
}

func lastLine(path string) ([]byte, error) {
	f, info, err := disk.OpenRegular(os.OpenFile, path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return journal.NewBackward(f, info.Size()).Prev()
}

// leftovers are what one pass over ended runs could not do.
type leftovers struct {
	unsealed int
	// failure stopped the sealing. unreadable is about runs that no retry would mend.
	failure, unreadable error
}

// drainEndedRuns makes one pass over the runs. It holds each only while it works
// on it, so that a run can be resumed while the issuer is down.
func (s *sender) drainEndedRuns(ctx context.Context, dir string, runs []string, room *room) (left leftovers) {
	for _, run := range runs {
		sp, err := openSpool(dir, run, room)
		if errors.Is(err, errBusy) {
			continue
		} else if err != nil {
			left.unreadable = errors.Join(left.unreadable, err)
			continue
		}
		// What was spooled of a damaged run is sealed all the same, and shows the damage.
		if _, _, err := sp.catchUp(); err != nil {
			left.unreadable = errors.Join(left.unreadable, err)
		}
		for left.failure == nil && sp.hasRecords() && len(sp.oldest(1)) > 0 {
			left.failure = s.sendBatch(ctx, sp)
		}
		left.unsealed += len(sp.digests())
		sp.release()
	}
	return left
}

func (s *spool) hasRecords() bool {
	_, err := os.Stat(filepath.Join(s.run, recordsName))
	return err == nil
}

// keepDraining drains ended runs in a recorder's background. While the issuer
// fails it tries only the first, to spare reading them all again and again.
func (s *sender) keepDraining(ctx context.Context, dir string, runs []string, room *room) {
	for _, run := range runs {
		err := s.retry(ctx, func() error {
			left := s.drainEndedRuns(ctx, dir, []string{run}, room)
			if left.unreadable != nil {
				s.report(left.unreadable)
			}
			return left.failure
		})
		if err != nil {
			return // OnError has heard of it
		}
	}
}
