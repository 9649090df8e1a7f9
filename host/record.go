package host

import (
	"context"
	"iter"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/auditor"
	"github.com/sealhost/sealhost/host/internal/chain"
	"github.com/sealhost/sealhost/host/internal/lookup"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/recovery"
	"github.com/sealhost/sealhost/host/internal/store"
)

// AuditDir returns the folder of the audit chain, which is not used if the
// record is in a database.
func (h *Host) AuditDir() string { return h.record.place.Chain }

// ChainFiles returns the paths of the archived chains that the host's own
// continues, oldest first, and then that of its own. The last may end in lines
// that are not durable yet, which [Host.Lines] leaves out. A database has none.
func (h *Host) ChainFiles() (paths []string) {
	if h.record.database != nil {
		return nil
	}
	for _, volume := range store.Read(context.Background(), h.record.Chain()) {
		paths = append(paths, volume.Name())
	}
	return paths
}

// A Line is an entry that [Host.Lines] found, or a warning of what it left out.
type Line = lookup.Line

// Lines yields the durable entries that match a query, oldest first, from the
// chain and its archives. It verifies nothing. With follow it then waits for more
// until ctx ends. A query by time, subject, file or seq reads only a few lines.
func (h *Host) Lines(ctx context.Context, q audit.Query, follow bool) iter.Seq2[Line, error] {
	return h.finder().Lines(ctx, q, follow)
}

// Page returns up to limit of the entries that match a query, and where to go on.
// If within is set, the page has only entries that it accepts, and tells nothing
// of the others.
func (h *Host) Page(ctx context.Context, q audit.Query, limit int, within func(*audit.Entry) bool) (*audit.Page, error) {
	return h.finder().Page(ctx, q, limit, within)
}

func (h *Host) finder() *lookup.Finder {
	return &lookup.Finder{Log: h.record.Chain(), Live: h.chain.Index()}
}

// A Rollover says which chain [Host.Rollover] closed, and which goes on.
type Rollover = notary.Rollover

// Rollover closes the chain's file under a checkpoint, archives it, and starts a
// new chain that names its head. Other hosts follow by themselves. The identity
// is as for [Host.Checkpoint]. A record in a database is left as it is.
func (h *Host) Rollover(ctx context.Context, identity string) (*Rollover, error) {
	return h.notary.Rollover(ctx, h.chain, identity)
}

// Entries returns up to limit lines of the chain from seq on, without newlines.
func (h *Host) Entries(ctx context.Context, seq int64, limit int) ([][]byte, error) {
	return h.notary.Entries(ctx, seq, limit)
}

// AuditOptions name the witnesses, besides the stored checkpoints, that the
// chain is checked against.
type AuditOptions = auditor.Options

// An AuditReport is the verdict on the chain.
type AuditReport = auditor.Report

// An AuditKey is one whose checkpoints vouch for the chain.
type AuditKey = auditor.Key

// VerifyAudit streams the chain in constant memory and checks it. It adds
// no entry. A chain that fails is a report that is not OK, and no error.
func (h *Host) VerifyAudit(ctx context.Context, opts AuditOptions) (*AuditReport, error) {
	a := h.auditor(h.trusted.Registry())
	a.Objection = h.notary.Recall
	if t := h.cfg.Audit.Timestamp; t != nil {
		a.TimestampRoots = t.CACert
	}
	return a.Verify(ctx, opts)
}

func (h *Host) auditor(registry auditor.Registry) *auditor.Auditor {
	return &auditor.Auditor{
		Log: h.record.Chain(), Trust: h.trust(), Chosen: len(h.opts.Notaries) > 0, Cosigners: h.cosigners,
		Registry: registry, Mirror: h.mirror, Runs: h.Certificates(), Verifier: h.verifier.ForRuns(), Failed: h.examine,
	}
}

// SyncMirror copies whatever the mirror lacks, and returns the head reached. If
// the mirror has lost lines, that is logged and the whole chain is sent again.
func (h *Host) SyncMirror(ctx context.Context) (audit.Head, error) {
	if h.mirror == nil {
		return audit.Head{}, mirror.ErrNone
	}
	head, err := h.mirror.Level(ctx)
	return chain.HeadOf(head), err
}

// MirrorLag returns how many entries the mirror is not known to have. It is 0
// if there is no mirror.
func (h *Host) MirrorLag(ctx context.Context) (int64, error) {
	if h.mirror == nil {
		return 0, nil
	}
	return h.mirror.Lag(ctx)
}

// A Restoration says what [Host.RestoreAudit] or [Host.AcceptLoss] did to a log.
type Restoration = recovery.Restoration

// RestoreAudit brings a lost or damaged chain back from the mirror. The mirror
// may lag, so the record goes on under a new origin whose genesis names the
// restored head. Nothing is deleted, and a chain that is whole is left alone.
// An empty origin means the one that the folder had, or the mirror's only one.
func (h *Host) RestoreAudit(ctx context.Context, origin string) (*Restoration, error) {
	return h.recovery(ctx).Restore(ctx, origin)
}

// AcceptLoss lets signing go on after lines of the chain or of the ledger are
// gone for good. What is left is archived, and the reason is put on record. It
// refuses if both are whole.
func (h *Host) AcceptLoss(ctx context.Context, reason string) ([]*Restoration, error) {
	return h.recovery(ctx).AcceptLoss(ctx, reason)
}

// recovery first gives the running replicas time to tell what they remember. One that
// is late refuses a revoked key all the same, and records that when it next looks.
func (h *Host) recovery(ctx context.Context) *recovery.Recovery {
	_ = h.tellReplicas(ctx)
	return &recovery.Recovery{
		Store: h.record, Chain: h.chain, Keys: h.keys, Mirror: h.mirror, Witnesses: h.notary,
		LedgerMarks: h.issuer.Marks, LostRules: h.desk.LostRules,
	}
}
