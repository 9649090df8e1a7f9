package notary

import (
	"context"
	"slices"

	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// cosignedSizes is how far each witness has cosigned, by the stored notes.
type cosignedSizes struct {
	mu     store.Mutex
	origin string
	// read is the size of the latest checkpoint at the last look. Smaller ones get
	// no more cosignatures, and need not be read again.
	read  int64
	sizes map[*witness.Witness]int64
}

// WitnessLag returns, by the name of each witness, how many of the entries under
// the latest checkpoint are under none that it has cosigned.
func (n *Notary) WitnessLag(ctx context.Context) (map[string]int64, error) {
	lag := map[string]int64{}
	if n.Panel == nil {
		return lag, nil
	}
	live := store.ReadLive(ctx, n.Log)
	latest, err := n.probe(ctx, live)
	if err != nil {
		return nil, err
	}
	for _, w := range n.witnesses() {
		lag[w.Key.Name()] = 0
	}
	if latest == nil {
		return lag, nil
	}
	s := &n.cosigned
	if err := s.mu.Lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	if s.origin != latest.Origin || s.read > latest.Size {
		s.origin, s.read, s.sizes = latest.Origin, 0, map[*witness.Witness]int64{}
	}
	var lagging []*witness.Witness
	for _, w := range n.witnesses() {
		if w.Key.Signed(latest.Note) {
			s.sizes[w] = latest.Size
		} else {
			lagging = append(lagging, w)
		}
	}
	if err := s.readBack(ctx, live, lagging); err != nil {
		return nil, err
	}
	s.read = latest.Size
	for _, w := range n.witnesses() {
		lag[w.Key.Name()] = max(lag[w.Key.Name()], latest.Size-s.sizes[w])
	}
	return lag, nil
}

// readBack finds the newest cosignature of each of the witnesses.
func (s *cosignedSizes) readBack(ctx context.Context, notes store.Checkpoints, witnesses []*witness.Witness) error {
	if len(witnesses) == 0 {
		return nil
	}
	names, err := notes.NoteNames(ctx)
	for _, name := range slices.Backward(names) {
		if len(witnesses) == 0 || name < store.NotePrefix(s.read) {
			break
		}
		c, err := chain.Parse(notes.Note(ctx, name))
		if err != nil {
			return err
		}
		witnesses = slices.DeleteFunc(witnesses, func(w *witness.Witness) bool {
			signed := w.Key.Signed(c.Note)
			if signed {
				s.sizes[w] = max(s.sizes[w], c.Size)
			}
			return signed
		})
	}
	return err
}

// StampLag returns how many stored checkpoints have no time stamp. It is 0 if
// there is no authority.
func (n *Notary) StampLag(ctx context.Context) (lag int64, err error) {
	if n.Authority == nil {
		return 0, nil
	}
	for _, volume := range store.Read(ctx, n.Log) {
		names, err := store.UnstampedNotes(ctx, volume)
		if err != nil {
			return 0, err
		}
		lag += int64(len(names))
	}
	return lag, nil
}
