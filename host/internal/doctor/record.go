package doctor

import (
	"context"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

func (d *Doctor) checkChain(ctx context.Context, f *findings) {
	const subject = "chain"
	report, err := d.Auditor.Verify(ctx, auditor.Options{TimestampRoots: d.checkRoots(f)})
	if interceptor.KindOf(err) == interceptor.NotFound {
		f.add(OK, subject, "", "none yet; it begins with the first key or signature")
		d.checkMirror(ctx, f, audit.Head{Origin: "sealhost/none"})
		return
	}
	if f.failed(subject, "check the permissions of "+d.Store.Chain().Live().Name(), err) {
		return
	}
	for _, fault := range report.Faults {
		f.add(Fail, subject, "if the settings are right, keep what is there as evidence; "+store.Chain.LostHint,
			"%s", fault)
	}
	for _, unread := range report.Unread {
		f.add(Warn, subject, "nothing, if it was moved to other storage; signing does not need it", "%s", unread)
	}
	if len(report.Chains) == 0 || report.Chains[len(report.Chains)-1].Fault != "" {
		return
	}
	live := report.Chains[len(report.Chains)-1]
	f.add(OK, subject, "", "%d lines link up, %d of them under a checkpoint", live.Size, live.Vouched)
	if live.Unfinished > 0 {
		f.add(Warn, subject, "check the space on its disk; the next signature recovers it",
			"it ends in an unfinished write")
	}
	if live.Vouched == 0 {
		f.add(Warn, subject, "run sealhost audit checkpoint regularly, and keep its output elsewhere",
			"it has no checkpoint, so a restored backup of everything, or a full rewrite, would not show")
	}
	d.checkMirror(ctx, f, live.Head)
	d.checkWitnesses(ctx, f, report.Checkpoints > 0)
	d.checkStamps(ctx, f, report.Stamps)
}

func (d *Doctor) checkMirror(ctx context.Context, f *findings, head audit.Head) {
	const subject, hint = "mirror", "check [audit.mirror] and its credentials"
	if d.Mirror == nil {
		return
	}
	sent := d.Mirror.Sent(ctx, head.Origin)
	held, err := d.Mirror.Held(ctx, head.Origin)
	if f.failed(subject, hint, err) || f.failed(subject, hint, d.Mirror.Check(ctx)) {
		return
	}
	switch {
	case held < sent:
		f.add(Fail, subject, "find out who removed them; sealhost audit mirror sends them again",
			"%s", mirror.LostLines(sent, held))
	case held < head.Size:
		f.add(Warn, subject, "sealhost audit mirror", "it lags by %d line(s)", head.Size-held)
	default:
		f.add(OK, subject, "", "answers, and is level with the chain")
	}
}

func (d *Doctor) checkLedger(ctx context.Context, f *findings) {
	lines, err := d.Ledger.Check(ctx)
	if !f.failed("ledger", "check the permissions of "+d.Store.Ledger().Live().Name(), err) && lines > 0 {
		f.add(OK, "ledger", "", "it has all %d lines that it is known to have had", lines)
	}
}
