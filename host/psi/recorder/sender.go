package recorder

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	batchSize   = 64 // receipts to an fsync
	sealTimeout = 30 * time.Second
	minBackoff  = 100 * time.Millisecond
	maxBackoff  = 30 * time.Second
)

// A sender turns spooled digests into receipts, in their order.
type sender struct {
	sealer  psi.Sealer
	onError func(error)
	// Once closing is closed, the first failure ends the work.
	closing <-chan struct{}
}

func (s *sender) report(err error) {
	if s.onError != nil {
		s.onError(err)
	}
}

// adopt drains the spools of runs that have ended, and counts what stays.
func (s *sender) adopt(ctx context.Context, dir string, runs []string, room *room) (unsealed int, err error) {
	var failure, unreadable error
	for _, run := range runs {
		sp, err := openSpool(dir, run, room)
		if errors.Is(err, errBusy) {
			continue
		} else if err != nil {
			s.report(err)
			unreadable = errors.Join(unreadable, err)
			continue
		}
		sp.catchUp()
		if failure == nil {
			failure = s.drain(ctx, sp)
		}
		unsealed += len(sp.digests())
		sp.release()
	}
	return unsealed, errors.Join(failure, unreadable)
}

// drain returns nil once the spool is empty.
func (s *sender) drain(ctx context.Context, sp *spool) error {
	var held *psi.Receipt
	for backoff := minBackoff; ; {
		items := sp.oldest(batchSize)
		if len(items) == 0 {
			return nil
		}
		lastTry := false
		select {
		case <-s.closing:
			lastTry = true
		default:
		}
		err := s.sendBatch(ctx, sp, items, &held)
		if err == nil {
			backoff = minBackoff
			continue
		}
		if ctx.Err() != nil {
			return err
		}
		if s.report(err); lastTry {
			return err
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-s.closing:
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

// sendBatch seals items until one fails. A record is on disk before its digest
// leaves, and a receipt is before its digest leaves the spool.
func (s *sender) sendBatch(ctx context.Context, sp *spool, items []item, held **psi.Receipt) error {
	if err := syncFile(filepath.Join(sp.run, recordsName)); err != nil {
		return err
	}
	f, size, err := openReceipts(filepath.Join(sp.run, receiptsName))
	if err != nil {
		return err
	}
	defer f.Close()
	done := 0
	for ; done < len(items); done++ {
		var line []byte
		if line, err = s.seal(ctx, items[done].digest, held); err == nil {
			err = writeLine(f, &size, line)
		}
		if err != nil {
			break
		}
	}
	if err := f.Sync(); err != nil {
		return err
	}
	for _, it := range items[:done] {
		sp.remove(it)
	}
	return err
}

// seal returns a digest's line for the receipts file. A receipt whose proof
// could not be had is kept in held, so that the next attempt need not seal again.
func (s *sender) seal(ctx context.Context, digest psi.Hash, held **psi.Receipt) (line []byte, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, sealTimeout)
	defer cancel()
	isOurs := func(r *psi.Receipt) bool { return r != nil && strings.EqualFold(r.DecisionHash, digest.String()) }
	sealed := psi.Sealed{Receipt: *held}
	if *held = nil; !isOurs(sealed.Receipt) {
		if sealed.Receipt, err = s.sealer.Seal(ctx, digest.Digest()); err != nil {
			return nil, err
		} else if !isOurs(sealed.Receipt) {
			return nil, errors.New("the issuer answered with no receipt for the digest")
		}
	}
	if prover, ok := s.sealer.(psi.Prover); ok {
		if sealed.Proof, err = prover.ReceiptProof(ctx, sealed.Receipt.ID); err != nil {
			if interceptor.KindOf(err) != interceptor.NotFound {
				*held = sealed.Receipt
			}
			return nil, err
		}
		if err := sealed.Proof.Check(sealed.Receipt); err != nil {
			return nil, err
		}
	}
	return json.Marshal(&sealed)
}

func syncFile(path string) error {
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// openReceipts opens a receipts file, less any line that a crash tore. That
// line's digest is still in the spool.
func openReceipts(path string) (f *os.File, size int64, err error) {
	if f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o640); err != nil {
		return nil, 0, err
	}
	if size, err = f.Seek(0, io.SeekEnd); err == nil && size == 0 {
		err = disk.SyncDir(filepath.Dir(path))
	} else if err == nil {
		lines := journal.NewBackward(f, size)
		if _, err = lines.Prev(); err == nil && !lines.Terminated() {
			size = lines.Offset()
			err = f.Truncate(size)
		}
	}
	if err != nil {
		f.Close()
		return nil, 0, err
	}
	return f, size, nil
}
