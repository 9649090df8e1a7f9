package node

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/store/postgres"
	"github.com/sealhost/sealhost/host/internal/record/transfer"
	"github.com/sealhost/sealhost/interceptor"
)

// A record is a store, which a host shares with those that take over from it.
type record struct {
	store.Store
	place place
	// files is the store in the folders, even if the record is in a database.
	files    *file.Store
	database *postgres.Store // nil if it is in the folders
	hosts    atomic.Int64
}

// A place says where a record is. The URL is a secret, and empty for files.
type place struct {
	file.Folders
	url string
}

func (h *Host) folders() file.Folders {
	folders := file.Folders{
		Chain:  h.inRoot(cmp.Or(h.Config.Audit.Dir, ".aes/audit")),
		Ledger: h.inRoot(cmp.Or(h.Config.PSI.Dir, ".aes/psi")),
		Keys:   h.inRoot(cmp.Or(h.Config.Registry.Dir, ".aes/keys")),
	}
	if h.opts.Export != "" {
		folders = file.Exported(h.inRoot(h.opts.Export))
	}
	if h.opts.TrustRoot != "" {
		folders.Keys = h.inRoot(h.opts.TrustRoot)
	}
	return folders
}

func (h *Host) openRecord(before *record) (*record, error) {
	at := place{Folders: h.folders()}
	if source := h.Config.Store.Postgres; source != "" && h.opts.Export == "" {
		url, err := interceptor.ReadSecret(source)
		if err != nil {
			return nil, interceptor.Errorf(interceptor.Invalid, "%s: %w",
				cmp.Or(h.Config.Locate("store.postgres"), "[store]"), err).
				WithHint("it must hold the database's URL")
		}
		at.url = strings.TrimSpace(url)
	}
	if before != nil && before.place == at && before.hosts.Add(1) > 1 {
		return before, nil
	}
	chainOptions := h.opts.StandIns.Chain
	chainOptions.Synced = h.opts.Synced
	r := &record{place: at, files: file.New(at.Folders, chainOptions)}
	r.Store = r.files
	r.hosts.Add(1)
	if at.url == "" {
		return r, nil
	}
	opts := postgres.Options{
		URL:      at.url,
		Chain:    postgres.LogOptions{Memo: file.MemoBeside(at.Chain, store.Chain), Synced: h.opts.Synced},
		Ledger:   postgres.LogOptions{Memo: file.MemoBeside(at.Ledger, store.Ledger)},
		MayStart: r.files.CheckUnused,
		Also:     r.files.InspectBeside,
	}
	if before != nil && before.place.Folders == at.Folders {
		opts.Before = before.database
	}
	var err error
	if r.database, err = postgres.New(opts); err != nil {
		r.files.Close()
		return nil, err
	}
	r.Store = r.database
	return r, nil
}

// Store returns the record.
func (h *Host) Store() store.Store { return h.record.Store }

func (r *record) release() {
	if r.hosts.Add(-1) > 0 {
		return
	}
	r.files.Close()
	if r.database != nil {
		r.database.Close()
	}
}

var errNoDatabase = interceptor.Errorf(interceptor.Invalid, "no database is configured").
	WithHint(`add postgres = "env:NAME" under [store], and put its URL in that variable`)

// InitStore makes or upgrades the schema of the database under [store], and grants
// an existing role what signing and importing need. It takes the owner's URL.
func (h *Host) InitStore(ctx context.Context, role string) (*postgres.Schema, error) {
	if h.record.database == nil {
		return nil, errNoDatabase
	}
	return h.record.database.Init(ctx, role)
}

// ImportStore verifies the record in the workspace's folders, and moves it into
// the empty database under [store]. The folders take no entry afterwards. After
// a failure it can be called again.
func (h *Host) ImportStore(ctx context.Context) (*transfer.Imported, error) {
	if h.record.database == nil {
		return nil, errNoDatabase
	}
	opts, cfg := h.opts, *h.Config
	cfg.Store, opts.Config = config.Store{}, &cfg
	old, err := New(opts)
	if err != nil {
		return nil, err
	}
	defer old.Close()
	move := &transfer.Import{
		From: old.record.files, Pins: old.Keys.Registry(), To: h.record.database,
		Ready: old.Chain.Ready, CheckLedger: old.Issuer.Check,
		Verify: func(ctx context.Context) (faults, unread []string, err error) {
			report, err := old.Auditor().Verify(ctx, auditor.Options{})
			if err != nil {
				return nil, nil, err
			}
			return report.Faults, report.Unread, nil
		},
	}
	return move.Run(ctx)
}

// ExportAudit brings a folder up to the chain, its checkpoints and the public
// keys, and with ledger also the receipt ledger. It adds only what is new.
// [Options.Export] reads such a folder.
func (h *Host) ExportAudit(ctx context.Context, dir string, ledger bool) (*transfer.Exported, error) {
	if err := h.CheckExportable(ctx); err != nil {
		return nil, err
	}
	return transfer.Export(ctx, h.record, filepath.Clean(dir), ledger)
}

// CheckExportable refuses a chain that lacks lines at its end. Damage shows in a copy too, and that would not.
func (h *Host) CheckExportable(ctx context.Context) error {
	if err := h.Chain.Check(ctx); store.IsLoss(err) && !store.Differs(err) {
		return interceptor.Errorf(interceptor.Denied, "nothing was exported: %w", err)
	}
	return nil
}

// Offer returns what answers an export to another machine.
func (h *Host) Offer() transfer.Offer { return transfer.Offer{Store: h.record} }
