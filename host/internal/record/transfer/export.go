package transfer

import (
	"context"
	"errors"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
)

// Exported says what a folder has after an export.
type Exported struct {
	// Head is that of the folder's chain, and Covered the size of its latest checkpoint.
	audit.Head
	Covered int64 `json:"covered"`
	// Added counts the bytes of lines that this run wrote.
	Added    int64    `json:"added_bytes"`
	Warnings []string `json:"warnings"`
}

// Export brings a folder up to the store's chain, checkpoints and public keys,
// and its ledger if asked to. It refuses a log that has lost lines, since the
// copy has no marks and would pass for whole.
func Export(ctx context.Context, from store.Store, dir string, ledger bool) (*Exported, error) {
	record, err := whole(ctx, from, ledger)
	if err != nil {
		return nil, err
	}
	return export(ctx, record, dir)
}

func whole(ctx context.Context, from store.Store, ledger bool) (file.Record, error) {
	record := file.Record{Chain: from.Chain(), Keyrings: from.Keyrings()}
	started, err := checkWhole(ctx, store.Chain, from.Chain())
	if err == nil && ledger {
		record.Ledger = from.Ledger()
		_, err = checkWhole(ctx, store.Ledger, from.Ledger())
	}
	if err == nil && !started {
		err = interceptor.Errorf(interceptor.NotFound, "there is no audit chain at %s", from.Chain().Live().Name()).
			WithHint("it begins with the first key or signature; check --root and the configuration")
	}
	return record, err
}

func export(ctx context.Context, record file.Record, dir string) (*Exported, error) {
	done, err := file.Export(ctx, record, dir)
	if err != nil {
		return nil, err
	}
	result := &Exported{Added: done.Added, Warnings: done.Away}
	copied := file.ChainIn(dir)
	ends, err := store.HoldSource(ctx, copied, nil)
	if ends != nil {
		result.Head = chain.HeadOf(ends.Head)
	}
	latest, noteErr := chain.Parse(copied.LatestNote(ctx))
	if latest != nil {
		result.Covered = latest.Size
	}
	return result, errors.Join(err, noteErr)
}

func checkWhole(ctx context.Context, kind store.Kind, log store.Log) (started bool, err error) {
	marks, err := log.Marks(ctx)
	if err != nil {
		return false, err
	}
	ends, err := kind.Check(ctx, log.Live(), marks)
	if store.IsLoss(err) {
		return false, interceptor.Errorf(interceptor.Denied, "nothing was exported: %w", err).
			WithHint("%s", kind.LostHint)
	}
	return ends != nil, err
}
