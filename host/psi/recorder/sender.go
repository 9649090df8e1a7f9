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
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	syncEvery   = 64 // receipts, unless they came at once
	sealTimeout = 30 * time.Second
	minBackoff  = 100 * time.Millisecond
	maxBackoff  = 30 * time.Second
)

var errNoReceipt = errors.New("the issuer answered with no receipt for the digest")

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

// retry calls try until it succeeds, or fails while the sender is closing.
func (s *sender) retry(ctx context.Context, try func() error) error {
	for backoff := minBackoff; ; backoff = min(2*backoff, maxBackoff) {
		lastTry := false
		select {
		case <-s.closing:
			lastTry = true
		default:
		}
		err := try()
		if err == nil || ctx.Err() != nil {
			return err
		}
		s.report(err)
		if lastTry {
			return err
		}
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-s.closing:
		}
	}
}

// drain returns nil once the spool is empty.
func (s *sender) drain(ctx context.Context, sp *spool) error {
	for len(sp.oldest(1)) > 0 {
		if err := s.retry(ctx, func() error { return s.sendBatch(ctx, sp) }); err != nil {
			return err
		}
	}
	return nil
}

// sendBatch seals the oldest items until one fails. A record is on disk before
// its digest leaves, and a receipt is before its digest leaves the spool.
func (s *sender) sendBatch(ctx context.Context, sp *spool) error {
	items := sp.oldest(psi.MaxBatch)
	if err := syncFile(filepath.Join(sp.run, recordsName)); err != nil {
		return err
	}
	f, size, err := openReceipts(filepath.Join(sp.run, receiptsName))
	if err != nil {
		return err
	}
	defer f.Close()
	var issued []*psi.Receipt // for the first items, of which done are written
	done := 0
	for err == nil && done < min(len(items), syncEvery) {
		var all []psi.Sealed
		all, err = s.seal(ctx, items[done:])
		for _, sealed := range all {
			issued = append(issued, sealed.Receipt)
		}
		for _, sealed := range all {
			if err != nil && sealed.Proof == nil {
				break
			}
			if failure := writeReceipt(f, &size, sealed); failure != nil {
				err = failure
				break
			}
			done++
		}
	}
	if failure := f.Sync(); failure != nil {
		err, done = failure, 0
	}
	for _, it := range items[:done] {
		sp.remove(it)
	}
	switch {
	case done == len(issued):
		return err
	case items[done].held != nil && hasNoProof(err):
		return errors.Join(err, sp.setAside(items[done]))
	}
	return errors.Join(err, sp.hold(items[done:], issued[done:]))
}

func writeReceipt(f *os.File, size *int64, sealed psi.Sealed) error {
	line, err := json.Marshal(&sealed)
	if err != nil {
		return err
	}
	return writeLine(f, size, line)
}

// hasNoProof reports whether the issuer itself has said that it has no good
// proof. A 404 from a proxy in front of it says nothing.
func hasNoProof(err error) bool {
	if status, ok := errors.AsType[*client.StatusError](err); ok {
		return status.Kind == interceptor.NotFound
	}
	_, wrong := errors.AsType[*psi.Problem](err)
	return wrong || interceptor.KindOf(err) == interceptor.NotFound
}

// A batchSealer seals many digests at once, in their order. A host is one, and
// so is a client of a server.
type batchSealer interface {
	// SealBatch returns receipts and proofs for the first digests, and for at
	// least one unless it fails. With an error it may return receipts whose
	// proofs could not be had.
	SealBatch(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error)
}

// seal is like [batchSealer.SealBatch], with any sealer.
func (s *sender) seal(ctx context.Context, items []item) ([]psi.Sealed, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, sealTimeout)
	defer cancel()
	batcher, ok := s.sealer.(batchSealer)
	if !ok || items[0].held != nil {
		return s.sealOne(ctx, items[0])
	}
	var digests []psi.Hash
	for _, it := range items {
		if it.held != nil {
			break
		}
		digests = append(digests, it.digest)
	}
	all, err := batcher.SealBatch(ctx, digests)
	for i, sealed := range all {
		if i == len(digests) || !isFor(sealed.Receipt, digests[i]) {
			return all[:i], errNoReceipt
		}
	}
	if len(all) == 0 && err == nil {
		return nil, errNoReceipt
	}
	return all, err
}

func (s *sender) sealOne(ctx context.Context, it item) (all []psi.Sealed, err error) {
	receipt := it.held
	if receipt == nil {
		if receipt, err = s.sealer.Seal(ctx, it.digest.Digest()); err != nil {
			return nil, err
		}
	}
	if !isFor(receipt, it.digest) {
		return nil, errNoReceipt
	}
	prover, ok := s.sealer.(psi.Prover)
	if !ok {
		return []psi.Sealed{{Receipt: receipt}}, nil
	}
	proof, err := prover.ReceiptProof(ctx, receipt.ID)
	if err == nil {
		err = proof.Check(receipt)
	}
	if err != nil {
		return []psi.Sealed{{Receipt: receipt}}, err
	}
	return []psi.Sealed{{Receipt: receipt, Proof: proof}}, nil
}

func isFor(r *psi.Receipt, digest psi.Hash) bool {
	return r != nil && strings.EqualFold(r.DecisionHash, digest.String())
}

func syncFile(path string) error {
	f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// mendEnd ends a receipts file with a newline, and returns its size. A last line
// that lacks only that is a receipt, and stays.
func mendEnd(f *os.File, size int64) (int64, error) {
	lines := journal.NewBackward(f, size)
	last, err := lines.Prev()
	switch {
	case err != nil || lines.Terminated():
		return size, err
	case jsontext.Value(last).IsValid():
		err = writeLine(f, &size, nil)
		return size, err
	}
	return lines.Offset(), f.Truncate(lines.Offset())
}

// openReceipts opens a receipts file, less any line that a crash tore. That
// line's digest is still in the spool.
func openReceipts(path string) (f *os.File, size int64, err error) {
	if f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, 0, err
	}
	size, err = f.Seek(0, io.SeekEnd)
	if err == nil && size == 0 {
		err = disk.SyncDir(filepath.Dir(path))
	} else if err == nil {
		size, err = mendEnd(f, size)
	}
	if err != nil {
		f.Close()
		return nil, 0, err
	}
	return f, size, nil
}
