package witness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/notary/peer"
	"github.com/sealhost/sealhost/host/internal/record/journal"
)

// maxRounds bounds an exchange in which others keep moving the witness on.
const maxRounds = 6

// ErrUnregistered is wrapped by the error for a witness that does not know the
// origin, or the key that signed the checkpoint.
var ErrUnregistered = errors.New("it does not know this chain, or its key")

// errInconsistent is the answer of a witness whose root at the old size is not
// the one that the proof starts from.
var errInconsistent = errors.New("it refuses the consistency proof")

// A conflict is the answer of a witness whose size is not the old size sent. The
// size is negative if the answer has none.
type conflict struct{ size int64 }

func (c *conflict) Error() string { return "it does not say how many lines it has cosigned" }

// A rebuff is the end of an exchange with a witness that cannot cosign the
// checkpoint, because of another that it has cosigned at size.
type rebuff struct {
	size int64
	// differs is true if that one has another root, and false if it is larger.
	differs bool
}

func (r *rebuff) Error() string {
	if r.differs {
		return fmt.Sprintf("it has cosigned another history of %d lines", r.size)
	}
	return fmt.Sprintf("it has cosigned %d lines already", r.size)
}

// A prover returns the proof that a checkpoint extends the first old lines.
type prover func(old int64) (tlog.TreeProof, error)

// exchange returns the witness's signature line for c. It begins with a guess of
// the witness's size, which may be wrong.
func (w *Witness) exchange(ctx context.Context, c *audit.Checkpoint, old int64, prove prover) ([]byte, error) {
	// A refusal is evidence only at a size that the witness itself has named.
	named := false
	for range maxRounds {
		var proof tlog.TreeProof
		if old > 0 && old < c.Size {
			var err error
			if proof, err = prove(old); err != nil {
				return nil, err
			}
		}
		line, err := w.addCheckpoint(ctx, c, old, proof)
		other, conflicts := errors.AsType[*conflict](err)
		switch {
		case conflicts && other.size > c.Size:
			return nil, &rebuff{size: other.size}
		case conflicts && other.size >= 0 && other.size != old:
			old, named = other.size, true
		case !conflicts && !errors.Is(err, errInconsistent), old == 0:
			return line, err
		case !named:
			old = 0
		case !conflicts || old == c.Size: // at equal sizes, 409 says that the roots differ
			return nil, &rebuff{size: old, differs: true}
		}
	}
	return nil, errors.New("it keeps answering with a conflict")
}

// addCheckpoint makes one call.
func (w *Witness) addCheckpoint(
	ctx context.Context, c *audit.Checkpoint, old int64, proof tlog.TreeProof,
) ([]byte, error) {
	body := fmt.Appendf(nil, "old %d\n", old)
	for _, hash := range proof {
		body = fmt.Appendf(body, "%s\n", hash)
	}
	// A witness has no use for other cosignatures, and may take only 10 KiB.
	bare := cosig.Strip(c.Note)
	body = append(append(body, '\n'), bare...)
	answer, err := peer.Post(ctx, strings.TrimRight(w.URL, "/")+"/add-checkpoint", "text/plain; charset=utf-8",
		body, journal.MaxNote)
	if err != nil {
		return nil, err
	}
	switch answer.Status {
	case http.StatusOK:
		line := w.Key.Line(append(append(bare, bytes.TrimSpace(answer.Body)...), '\n'))
		if line == nil {
			return nil, errors.New("its answer has no valid cosignature by the configured key")
		}
		return line, nil
	case http.StatusConflict:
		size, err := strconv.ParseUint(string(bytes.TrimSpace(answer.Body)), 10, 62)
		if err != nil {
			return nil, &conflict{size: -1}
		}
		return nil, &conflict{size: int64(size)}
	case http.StatusUnprocessableEntity:
		return nil, errInconsistent
	case http.StatusNotFound, http.StatusForbidden: // litewitness sends 403 for both causes
		return nil, fmt.Errorf("%w (%w)", ErrUnregistered, answer.Refusal())
	}
	return nil, answer.Refusal()
}
