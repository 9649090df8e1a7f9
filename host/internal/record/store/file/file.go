// Package file keeps the record in folders.
//
// A log's folder holds, for the chain (the ledger's file is ledger.jsonl):
//
//	audit_chain.jsonl          the live volume
//	audit_chain.jsonl.lock     held by whoever appends
//	audit_chain.jsonl.origin   shows that the log has been started
//	audit_chain.jsonl.size     the size mark: the head after the last commit
//	audit_chain.jsonl.findings revoked keys, damage and witnesses' objections
//	audit_chain.jsonl.moved    shows that a database has taken the log over
//	checkpoints/, checkpoint   every checkpoint, and the latest again
//	archive/ID/                an earlier volume, laid out alike
//
// The size mark and the findings are in FOLDER.mark/ too, beside the folder, so
// that a restored backup of the whole folder still meets them.
package file

import (
	"sync"

	"github.com/sealhost/sealhost/host/internal/record/store"
)

// The names of the live volumes.
const (
	ChainName  = "audit_chain.jsonl"
	LedgerName = "ledger.jsonl"
)

// Folders say where a record is.
type Folders struct {
	Chain, Ledger, Keys string
	// ReadOnly keeps the logs from taking an entry.
	ReadOnly bool
}

// A Store is a [store.Store] in folders.
type Store struct {
	chain, ledger *Log
	keyrings      *Keyrings
}

// New returns the store in the folders. Of the chain's options it takes those that say nothing of its place.
func New(folders Folders, opts Options) *Store {
	opts.Dir, opts.Kind, opts.ReadOnly = folders.Chain, store.Chain, folders.ReadOnly
	opts.Others = []string{folders.Ledger, folders.Keys}
	chain := NewLog(opts)
	ledger := NewLog(Options{
		Dir: folders.Ledger, Kind: store.Ledger, Others: []string{folders.Chain, folders.Keys},
		ReadOnly: folders.ReadOnly,
	})
	return &Store{chain: chain, ledger: ledger, keyrings: NewKeyrings(folders.Keys, chain)}
}

// Chain implements [store.Store].
func (s *Store) Chain() store.Log { return s.chain }

// Ledger implements [store.Store].
func (s *Store) Ledger() store.Log { return s.ledger }

// Keyrings implements [store.Store].
func (s *Store) Keyrings() store.Keyrings { return s.keyrings }

// Close implements [store.Store]. The error is always nil.
func (s *Store) Close() error {
	var wg sync.WaitGroup
	wg.Go(s.chain.Close)
	wg.Go(s.ledger.Close)
	wg.Wait()
	return nil
}
