package auditor_test

import (
	"context"
	"os"
	"path"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAGoodChainPasses(t *testing.T) {
	p := hosttest.NewSite(t, nil).Start()
	_, err := p.Auditor.Verify(t.Context(), auditor.Options{})
	hosttest.WantError(t, err, interceptor.NotFound, "there is no audit chain")
	testkit.Must(p.Keys.Generate(t.Context(), "notary", keys.Options{}))
	p.Checkpoint()
	last := p.Checkpoint()
	report := p.WantAuditOK()
	if report.Checkpoints != 2 {
		t.Errorf("it counts %d checkpoints", report.Checkpoints)
	}
	if got := report.Chains[0].Vouched; got != last.Size {
		t.Errorf("%d lines are witnessed, want %d", got, last.Size)
	}
	if len(report.Warnings) > 0 {
		t.Errorf("it warns: %q", report.Warnings)
	}
}

func TestAnObjectionThatCannotBeWeighedIsNoPass(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	p.Auditor.Objection = func(context.Context) error {
		return interceptor.Errorf(interceptor.Unavailable, "the database went away")
	}
	_, err := p.Auditor.Verify(t.Context(), auditor.Options{})
	hosttest.WantError(t, err, interceptor.Unavailable, "the database went away")
}

func TestARestoredRegistryIsReported(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	restore := site.Backup("keys")
	testkit.Must(p.Keys.Generate(t.Context(), "issuer", keys.Options{Rotate: true}))
	testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	restore()
	p = site.Start()
	report := p.Audit()
	hosttest.WantPhrase(t, report.Faults, `of "k" as active, but entry 5 revoked it`)
	hosttest.WantPhrase(t, report.Faults, `of "issuer" as active, but entry 4 retired it`)
	testkit.Must(p.Keys.Repair(t.Context()))
	if warnings := p.WantAuditOK().Warnings; len(warnings) > 0 {
		t.Errorf("after the repair it warns: %q", warnings)
	}
}

func TestPinsThatLackTheKeyAfterARevokedOneFail(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	restore := site.Backup("keys")
	testkit.Must(p.Keys.Generate(t.Context(), "k", keys.Options{Rotate: true}))
	restore()
	hosttest.WantPhrase(t, p.Audit().Faults, "the registry lacks the key")
	testkit.Must(p.Keys.Repair(t.Context()))
	p.WantAuditOK()
}

func TestCheckpointsOfTheKeyAfterARevokedOneVerifyAfterARepair(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	p.Checkpoint()
	restore := site.Backup("keys")
	testkit.Must(p.Keys.Revoke(t.Context(), "notary", "", ""))
	testkit.Must(p.Keys.Generate(t.Context(), "notary", keys.Options{Rotate: true}))
	p.Checkpoint()
	restore()
	hosttest.WantPhrase(t, p.Audit().Faults, "is not trusted")
	testkit.Must(p.Keys.Repair(t.Context()))
	hosttest.WantPhrase(t, p.WantAuditOK().Warnings, "the stored checkpoint at 4 lines proves nothing")
}

func TestACutTailShowsAgainstEachWitness(t *testing.T) {
	for want, restored := range map[string][]string{
		"the stored checkpoint at 7 lines": {hosttest.ChainFile},
		"audit.mark":                       {"audit"},
		"the checkpoint elsewhere":         {"audit", "audit.mark"},
	} {
		t.Run(want, func(t *testing.T) {
			site := hosttest.NewSite(t, nil)
			p := site.StartWithKeys()
			restore := site.Backup(restored...)
			p.Sign(3)
			var opts auditor.Options
			if kept := p.Checkpoint(); len(restored) == 2 {
				opts.Checkpoints = map[string]*audit.Checkpoint{"elsewhere": kept}
			}
			p.Close()
			restore()
			report := testkit.Must(site.Start().Auditor.Verify(t.Context(), opts))
			hosttest.WantPhrase(t, report.Faults, "cut")
			hosttest.WantPhrase(t, report.Faults, want)
		})
	}
}

func TestADeletedChainIsAFault(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	site.StartWithKeys().Close()
	site.Remove("audit")
	hosttest.WantPhrase(t, site.Start().Audit().Faults, "is missing")
	if _, err := os.Stat(site.Path("audit")); err == nil {
		t.Error("the audit has made the folder")
	}
}

func TestArchivesAreHeldToTheNextGenesis(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	short := site.Read(hosttest.ChainFile)
	p.Sign(2)
	site.Remove(hosttest.ChainFile)
	p.WantStopped("deleted")
	archived := testkit.Must(p.Recovery.AcceptLoss(t.Context(), "a mistake"))[0].Restored
	if chains := p.WantAuditOK().Chains; len(chains) != 2 || chains[0].Head != archived {
		t.Fatalf("got %+v, want the archive first", chains)
	}
	archive := path.Join("audit/archive", path.Base(archived.Origin), "audit_chain.jsonl")
	site.Edit(archive, `"blob"`, `"bolb"`)
	hosttest.WantPhrase(t, p.Audit().Faults, archive)
	testkit.WriteFile(t, site.Path(archive), string(short))
	hosttest.WantPhrase(t, p.Audit().Faults, "the genesis of the next chain")
	site.Remove(archive)
	report := p.Audit()
	hosttest.WantPhrase(t, report.Unread, archived.Origin+" is not here")
	if report.OK || len(report.Faults) > 0 {
		t.Errorf("without the archive, OK is %v and the faults are %q", report.OK, report.Faults)
	}
}

func TestASignatureAfterARevocationIsPointedOut(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	p.Sign(1)
	key := testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	// The first release could write this.
	testkit.Must(p.Chain.Record(t.Context(), &audit.Entry{Event: audit.EventSign, Outcome: audit.OK, Identity: "k", KeyID: key.ID}))
	hosttest.WantPhrase(t, p.WantAuditOK().Warnings, "made 1 signature(s) after entry 5 revoked it")
}
