package node

import (
	"context"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/lookup"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
)

// AuditDir returns the folder of the audit chain, which is not used if the
// record is in a database.
func (h *Host) AuditDir() string { return h.record.place.Chain }

// Finder returns what looks entries up, in the chain and its archives.
func (h *Host) Finder() *lookup.Finder {
	return &lookup.Finder{Log: h.record.Chain(), Live: h.Chain.Index(), PageTime: 2 * time.Second}
}

// RecordConfig writes an entry with the configuration's digest, callers and approval
// rules, unless the last such entry has the same. From then on those rules bind
// every host of this record. A server calls it before each request that writes;
// after the first success it does nothing, unless lines have been lost.
func (h *Host) RecordConfig(ctx context.Context) error {
	return h.Desk.RecordSettings(ctx, func() *audit.Entry {
		e := &audit.Entry{Event: audit.EventConfig, Outcome: audit.OK, Caller: caller.Of(ctx)}
		e.ConfigSHA256, e.Callers = h.Config.SHA256(), h.Config.Server.Grants()
		for _, w := range h.Config.Server.Webhooks {
			e.Webhooks = append(e.Webhooks, w.ID())
		}
		return e
	})
}

// Auditor returns what verifies the chain.
func (h *Host) Auditor() *auditor.Auditor {
	a := &auditor.Auditor{
		Log: h.record.Chain(), Trust: h.Trust(), Chosen: len(h.opts.Notaries) > 0, Cosigners: h.cosigners,
		Registry: h.trusted.Registry(), Mirror: h.Mirror, Runs: h.Certificates(), Verifier: h.Verifier.ForRuns(),
		Failed: h.examine, Objection: h.Notary.Recall,
	}
	if t := h.Config.Audit.Timestamp; t != nil {
		a.TimestampRoots = t.CACert
	}
	return a
}

// SyncMirror copies whatever the mirror lacks, and returns the head reached. If
// the mirror has lost lines, that is logged and the whole chain is sent again.
func (h *Host) SyncMirror(ctx context.Context) (audit.Head, error) {
	if h.Mirror == nil {
		return audit.Head{}, mirror.ErrNone
	}
	head, err := h.Mirror.Level(ctx)
	return chain.HeadOf(head), err
}

// Recovery returns the way on after a loss. It first gives the running replicas time to tell what they
// remember. One that is late refuses a revoked key all the same, and records that when it next looks.
func (h *Host) Recovery(ctx context.Context) *recovery.Recovery {
	_ = h.tellReplicas(ctx)
	return &recovery.Recovery{
		Store: h.record, Chain: h.Chain, Keys: h.Keys, Mirror: h.Mirror, Witnesses: h.Notary,
		LedgerMarks: h.Issuer.Marks, LostRules: h.Desk.LostRules,
		CheckStamp: func(stamp, note []byte) error {
			_, err := timestamp.Check(stamp, note, nil)
			return err
		},
	}
}
