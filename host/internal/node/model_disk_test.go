package node_test

import (
	"context"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
)

// A diskFault is one way in which a full disk shows.
type diskFault int32

const (
	noFault diskFault = iota
	// writeLost writes nothing, writeTorn half, and writeApplied all but reports
	// a failure.
	writeLost
	writeTorn
	writeApplied
	syncFails
	// keyringLost fails a key's change before its entry, and keyringBehind after it.
	keyringLost
	keyringBehind
	diskFaults
)

// A faultyStore is the file store of one process, on a disk that can be full.
type faultyStore struct {
	chain, ledger *file.Log
	keyrings      *file.Keyrings
	fault         atomic.Int32
	// paused keeps the process's background work away from the logs, so that the
	// files can be copied or replaced in one moment.
	paused sync.RWMutex
}

func newFaultyStore(root string) *faultyStore {
	s := &faultyStore{}
	wrap := func(f file.Handle) file.Handle { return faultyFile{f, s} }
	s.chain = file.NewLog(file.Options{Dir: filepath.Join(root, ".aes", "audit"), Kind: store.Chain, Wrap: wrap})
	s.ledger = file.NewLog(file.Options{Dir: filepath.Join(root, ".aes", "psi"), Kind: store.Ledger, Wrap: wrap})
	s.keyrings = file.NewKeyrings(filepath.Join(root, ".aes", "keys"), s.Chain())
	return s
}

func (s *faultyStore) has(fault diskFault) bool { return s.fault.Load() == int32(fault) }

func (s *faultyStore) Chain() store.Log                        { return pausableLog{s.chain, s} }
func (s *faultyStore) Ledger() store.Log                       { return pausableLog{s.ledger, s} }
func (s *faultyStore) Keyrings() store.Keyrings                { return faultyKeyrings{s.keyrings, s} }
func (s *faultyStore) Inspect(context.Context) []store.Problem { return nil }

func (s *faultyStore) Close() error {
	s.chain.Close()
	s.ledger.Close()
	return nil
}

type pausableLog struct {
	*file.Log
	store *faultyStore
}

func (l pausableLog) Append(ctx context.Context, encode store.Encoder) (journal.Head, error) {
	l.store.paused.RLock()
	defer l.store.paused.RUnlock()
	return l.Log.Append(ctx, encode)
}

func (l pausableLog) Head(ctx context.Context) (journal.Head, error) { return l.Append(ctx, nil) }

func (l pausableLog) Ready(ctx context.Context) error {
	l.store.paused.RLock()
	defer l.store.paused.RUnlock()
	return l.Log.Ready(ctx)
}

type faultyFile struct {
	file.Handle
	store *faultyStore
}

func (f faultyFile) Write(p []byte) (int, error) {
	switch {
	case f.store.has(writeLost):
		return 0, syscall.ENOSPC
	case f.store.has(writeTorn):
		p = p[:len(p)/2]
	case !f.store.has(writeApplied):
		return f.Handle.Write(p)
	}
	n, _ := f.Handle.Write(p)
	return n, syscall.ENOSPC
}

// Sync does not reach the disk: the model kills processes, and cuts no power.
func (f faultyFile) Sync() error {
	if f.store.has(syncFails) {
		return syscall.ENOSPC
	}
	return nil
}

type faultyKeyrings struct {
	*file.Keyrings
	store *faultyStore
}

func (k faultyKeyrings) Update(ctx context.Context, identity string, change store.KeyringChange, record store.Recorder) error {
	if record == nil {
		record = func(_ store.Appender, apply func() error) error { return apply() }
	}
	return k.Keyrings.Update(ctx, identity, change, func(chain store.Appender, apply func() error) error {
		err := record(chain, func() error {
			if k.store.has(keyringLost) {
				return syscall.ENOSPC
			}
			return apply()
		})
		if err == nil && k.store.has(keyringBehind) {
			return syscall.ENOSPC
		}
		return err
	})
}
