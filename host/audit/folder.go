package audit

import (
	"context"
	"fmt"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
)

// ReadCheckpoint parses a file.
func ReadCheckpoint(path string) (*Checkpoint, error) { return parseNote(file.ReadNote(path)) }

// LatestCheckpoint returns the newest checkpoint stored in a chain's folder,
// or an error of kind NotFound.
func LatestCheckpoint(dir string) (*Checkpoint, error) {
	return parseNote(file.ChainIn(dir).LatestNote(context.Background()))
}

func parseNote(note *store.Note, err error) (*Checkpoint, error) {
	if err != nil {
		return nil, err
	}
	if note == nil {
		return nil, interceptor.Errorf(interceptor.NotFound, "the audit chain has no checkpoint yet").
			WithHint("sealhost audit checkpoint")
	}
	c, err := ParseCheckpoint(note.Text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", note.Where, err)
	}
	return c, nil
}
