// Package transfer moves a record from folders into a database, and copies one
// from either into a folder for an auditor.
package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Folders are a store that can be stopped for good.
type Folders interface {
	store.Store
	HasRecord(ctx context.Context) bool
	MovedTo() (id string, moved bool)
	LockMove(ctx context.Context) (release func(), err error)
	Move(ctx context.Context, id string) error
	Unmove(ctx context.Context) error
}

// A Database is a store that can take over another's record.
type Database interface {
	store.Store
	ID(ctx context.Context) (string, error)
	CheckEmpty(ctx context.Context) error
	Import(ctx context.Context, from store.Store) (mayHaveCommitted bool, err error)
}

// Pins read a store's keyrings.
type Pins interface {
	Identities(ctx context.Context) ([]string, error)
	Keyring(ctx context.Context, identity string) (*registry.Keyring, error)
}

// An Import moves the record in From to To.
type Import struct {
	From Folders
	Pins Pins // of From
	To   Database
	// Verify checks the chain in From. Ready holds it against the mirror too, and
	// CheckLedger holds the ledger against the chain.
	Verify      func(context.Context) (faults, unread []string, err error)
	Ready       func(context.Context) error
	CheckLedger func(context.Context) (lines int64, err error)
}

// Imported says what the database has of the folders.
type Imported struct {
	Chain audit.Head `json:"chain"`
	// Ledger is nil if no receipt was ever issued.
	Ledger     *audit.Head `json:"ledger,omitzero"`
	Archives   int         `json:"archives"`
	Identities int         `json:"identities"`
	// Already is true if an earlier run did the work.
	Already bool `json:"already"`
}

// Run stops the folders before the database has a line, so the two never both
// take entries. A crash leaves them stopped, and Run can be repeated.
func (i *Import) Run(ctx context.Context) (*Imported, error) {
	id, err := i.To.ID(ctx)
	if err != nil {
		return nil, err
	}
	movedTo, moved := i.From.MovedTo()
	if moved && movedTo != id {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"this workspace's record has moved to another database, and a second copy would fork it").
			WithHint("check the URL; " +
				"to change databases, use pg_dump, or import the output of sealhost audit export --ledger")
	}
	if moved && i.arrived(ctx) {
		return i.result(ctx, true)
	}
	if err := i.To.CheckEmpty(ctx); err != nil {
		return nil, err
	}
	if err := i.check(ctx, moved); err != nil {
		return nil, err
	}
	release, err := i.From.LockMove(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if nowTo, now := i.From.MovedTo(); now != moved || nowTo != movedTo {
		release()
		return i.Run(ctx) // another import has run meanwhile
	}
	mayHaveCommitted := false
	if err = i.From.Move(ctx, id); err == nil {
		mayHaveCommitted, err = i.To.Import(ctx, i.From)
	}
	if err == nil {
		return i.result(ctx, false)
	}
	// An earlier run's commit may be under way still, so only the first gives up.
	if !mayHaveCommitted && !moved && i.From.Unmove(context.WithoutCancel(ctx)) == nil {
		return nil, fmt.Errorf("nothing was imported, and the folders sign as before: %w", err)
	}
	return nil, interceptor.Errorf(interceptor.Unavailable,
		"the import did not finish, and the folders sign no more: %w", err).
		WithHint("mend the cause, and run sealhost store import again")
}

// arrived reports whether the database's chain has all lines of the folder's.
func (i *Import) arrived(ctx context.Context) bool {
	ends, err := store.HoldSource(ctx, i.From.Chain().Live(), nil)
	if ends == nil || err != nil {
		return false
	}
	_, err = store.HoldSource(ctx, i.To.Chain().Live(), []store.Mark{{Head: ends.Head}})
	return err == nil
}

// check verifies all that is to be copied.
func (i *Import) check(ctx context.Context, moved bool) error {
	identities, err := i.Pins.Identities(ctx)
	if err != nil {
		return err
	}
	for _, identity := range identities {
		if _, err := i.Pins.Keyring(ctx, identity); err != nil {
			return err
		}
	}
	if !i.From.HasRecord(ctx) {
		if len(identities) > 0 {
			return nil
		}
		return interceptor.Errorf(interceptor.NotFound,
			"there is no record to import: no chain at %s, and no key in %s",
			i.From.Chain().Live().Name(), i.From.Keyrings().Name()).
			WithHint("check --root; a new record needs no import")
	}
	faults, unread, err := i.Verify(ctx)
	if err != nil {
		return err
	}
	if len(faults) > 0 {
		return unfit(faults[0])
	}
	if len(unread) > 0 {
		return interceptor.Errorf(interceptor.NotFound, "%s", unread[0]).
			WithHint("put it back in the chain's folder: a database takes the whole record")
	}
	if !moved {
		if err := i.Ready(ctx); err != nil {
			return err
		}
	}
	if lines, err := i.CheckLedger(ctx); lines == 0 || err != nil {
		return err
	}
	return checkLinks(ctx, i.From.Ledger().Live())
}

func unfit(fault string) error {
	return interceptor.Errorf(interceptor.Denied, "nothing was imported, since the record does not verify: %s", fault).
		WithHint("mend it under a configuration without [store]; sealhost doctor says how")
}

func checkLinks(ctx context.Context, source store.Source) error {
	lines, err := source.Open(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	_, err = journal.Scan(store.Stream(ctx, lines), journal.Head{}, nil)
	if fault, ok := errors.AsType[*journal.Fault](err); ok {
		return unfit(source.Name() + ": " + fault.Error())
	}
	return err
}

// result also has this machine note the database's heads.
func (i *Import) result(ctx context.Context, already bool) (*Imported, error) {
	result := &Imported{Already: already}
	head, err := i.To.Chain().Head(ctx)
	if err != nil {
		return nil, err
	}
	// The first look-up would do this otherwise, and keep an auditor waiting.
	if view, err := tree.NewIndex(i.To.Chain().Live()).View(ctx); err == nil {
		view.Close()
	}
	result.Chain = chain.HeadOf(head)
	result.Archives = len(store.Read(ctx, i.To.Chain()).Archives())
	if _, err := store.Genesis(ctx, i.To.Ledger().Live()); !errors.Is(err, store.ErrMissing) {
		if head, err = i.To.Ledger().Head(ctx); err != nil {
			return nil, err
		}
		result.Ledger = new(chain.HeadOf(head))
	}
	identities, err := i.To.Keyrings().Identities(ctx)
	result.Identities = len(identities)
	return result, err
}
