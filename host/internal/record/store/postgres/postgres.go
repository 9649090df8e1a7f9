// Package postgres keeps the record in a PostgreSQL database, for any number of
// replicas. schema1.sql describes the tables.
//
// A commit takes two round trips. The first takes the log's lock and returns its
// last lines, and the second adds the batch and commits. Nothing outlasts a
// transaction, so a pooler may stand in between.
package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
)

// Advisory locks have a class and an ID. Those of claims have the next class.
const (
	lockClass  = 0x5ea1405
	claimClass = lockClass + 1

	initLock, chainLock, ledgerLock = 0, 1, 2
)

// A Memo keeps a log's head on this machine, where a database that goes
// backwards cannot take it along.
type Memo interface {
	// Name is what messages call it.
	Name() string
	Marks() []store.Mark
	// Note may fail, which Writable then tells.
	Note(journal.Head)
	Writable() error
	// Origins tell an earlier state of this record from another record.
	Origins() []string
	NoteOrigins([]string)
	// These are as in [store.Memory].
	Findings(context.Context) ([]store.Finding, error)
	Keep(context.Context, ...store.Finding) error
}

// LogOptions are the optional settings of the chain or of the ledger.
type LogOptions struct {
	Memo Memo
	// Synced is told how long each commit took.
	Synced func(time.Duration)
}

// Options describe a store. Only URL is required.
type Options struct {
	// URL is a libpq connection string. No error shows any part of it.
	URL           string
	Chain, Ledger LogOptions
	Timeout       time.Duration
	// MayStart, if set, is asked before an empty database gets its first line.
	MayStart func(context.Context) error
	// Also, if set, adds to what [Store.Inspect] finds.
	Also func(context.Context) []store.Problem
	// Before is a store that this one takes over from, under another URL. All
	// that it has seen of the logs is expected here too.
	Before *Store
}

// A Store is a [store.Store] in a database.
type Store struct {
	db            *pool
	chain, ledger *Log
	keyrings      *Keyrings
	also          func(context.Context) []store.Problem
	presence      presence
}

// New returns a store, which the caller must close. It does not connect yet.
func New(opts Options) (*Store, error) {
	if opts.Timeout == 0 {
		opts.Timeout = store.DefaultTimeout
	}
	db, err := newPool(opts.URL, opts.Timeout)
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, also: opts.Also}
	s.keyrings = &Keyrings{db: db}
	s.chain = newLog(db, s.keyrings, store.Chain, opts.Chain)
	s.ledger = newLog(db, s.keyrings, store.Ledger, opts.Ledger)
	s.keyrings.chain = s.chain
	s.chain.mayStart, s.ledger.mayStart = opts.MayStart, opts.MayStart
	if opts.Before != nil {
		s.chain.seen, s.ledger.seen = opts.Before.chain.seen, opts.Before.ledger.seen
		s.chain.opts.Memo, s.ledger.opts.Memo = opts.Before.chain.opts.Memo, opts.Before.ledger.opts.Memo
	}
	return s, nil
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
	wg.Go(s.leave)
	wg.Wait()
	s.db.close()
	return nil
}
