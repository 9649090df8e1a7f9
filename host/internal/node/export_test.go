package node

import "github.com/sealhost/sealhost/host/internal/record/store"

// NewOn is like New, with the given store in place of the one that opts describe.
func NewOn(s store.Store, opts Options) (*Host, error) {
	first, err := New(opts)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	first.record.Close()
	first.record.Store = s
	return first.Reopen(opts)
}

// Owed returns how many entries the host has still to write in the background.
func Owed(h *Host) int { return h.Chain.Owed() }
