package witness_test

import (
	"testing"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestARolloverDoesNotHideARewrite(t *testing.T) {
	site, a, b := witnessed(t, nil)
	demanded := testkit.Must(cosig.NewPolicy([]string{a.Key, b.Key}, 0))
	p := site.StartWithKeys()
	rewritten := site.Clone()
	p.Sign(3)
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	p.Auditor.Cosigners = demanded
	hosttest.Equal(t, "the warnings for the true history", len(p.WantAuditOK().Warnings), 0)

	// The other history is closed without the witnesses, who then get its successor.
	witnesses := site.Config.Audit.Witnesses
	rewritten.Config.Audit.Witnesses = nil
	p = rewritten.Start()
	p.Sign(1)
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	p.Close()
	rewritten.Config.Audit.Witnesses = witnesses
	p = rewritten.Start()
	p.Checkpoint()
	p.Auditor.Cosigners = demanded
	report := p.Audit()
	hosttest.WantPhrase(t, report.Faults, "has the 2 cosignature(s) demanded for 0 of its")
	rest := testkit.Must(p.Auditor.Verify(t.Context(), auditor.Options{Origin: report.Cosigned.Origin}))
	hosttest.Equal(t, "the chain after it passes", rest.OK, true)
}
