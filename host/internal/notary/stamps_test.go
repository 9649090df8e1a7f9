package notary_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/testdata/testkit"
	"github.com/sealhost/sealhost/testdata/vouchers"
)

func stamped(t *testing.T, mirror *config.Mirror) (*hosttest.Site, *vouchers.Authority) {
	site, authority := hosttest.NewSite(t, mirror), vouchers.StartAuthority(t, vouchers.AuthorityOptions{})
	site.Config.Audit.Timestamp = &config.Timestamp{URL: authority.URL, CACert: authority.Root}
	return site, authority
}

func mirroredStamps(site *hosttest.Site) int {
	return strings.Count(strings.Join(site.Bucket.Names(), " "), ".tsr")
}

func TestLateStampsReachTheMirrorAndComeBack(t *testing.T) {
	site, authority := stamped(t, &config.Mirror{Required: true})
	p, ctx := site.StartWithKeys(), t.Context()
	p.Checkpoint()
	authority.Fail(vouchers.Down)
	p.Checkpoint()
	last := p.Checkpoint()
	hosttest.Equal(t, "the lag", testkit.Must(p.Notary.StampLag(ctx)), 2)
	hosttest.WantPhrase(t, p.Findings(doctor.Warn), "2 checkpoint(s) have none")

	// The newest comes first, and the one before it only in a later round.
	authority.Fail(func(w http.ResponseWriter, r *http.Request, service http.HandlerFunc) {
		authority.Fail(vouchers.Down)
		service(w, r)
	})
	hosttest.Equal(t, "level after one stamp", testkit.Must(p.Notary.CatchUp(ctx)), false)
	dated := p.WantAuditOK().Stamped
	hosttest.Equal(t, "the lines that are dated", dated[len(dated)-1].Size, last.Size)
	hosttest.Equal(t, "the time is about now", time.Until(dated[len(dated)-1].By).Abs() < time.Minute, true)
	authority.Fail(nil)
	hosttest.Equal(t, "level", testkit.Must(p.Notary.CatchUp(ctx)), true)
	hosttest.Equal(t, "the stamps in the mirror", mirroredStamps(site), 3)
	p.Close()

	site.Remove("audit")
	p = site.Start()
	testkit.Must(p.Recovery.Restore(ctx, ""))
	hosttest.Equal(t, "the stamps after a restore", len(testkit.Must(filepath.Glob(site.Path("audit/archive/*/checkpoints/*.tsr")))), 3)
	p.WantAuditOK()
}

func TestAnArchivesLateStampReachesTheMirror(t *testing.T) {
	site, authority := stamped(t, &config.Mirror{Required: true})
	p := site.StartWithKeys()
	authority.Fail(vouchers.Down)
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	authority.Fail(nil)
	testkit.Must(p.Notary.CatchUp(t.Context()))
	hosttest.Equal(t, "the stamps in the mirror", mirroredStamps(site), 3)
	hosttest.Equal(t, "the stamps that verify", p.WantAuditOK().Stamps, 3)
}

func TestStampsCanBeDemanded(t *testing.T) {
	site, authority := stamped(t, nil)
	p := site.StartWithKeys()
	faults := func() []string {
		return testkit.Must(p.Auditor.Verify(t.Context(), auditor.Options{Stamped: true})).Faults
	}
	authority.Fail(vouchers.Down)
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	hosttest.WantPhrase(t, faults(), "has the time stamp demanded for 0 of its")
	hosttest.WantPhrase(t, faults(), "no trusted checkpoint of the chain")
	authority.Fail(nil)
	testkit.Must(p.Notary.CatchUp(t.Context()))
	hosttest.Equal(t, "faults once all is stamped", len(faults()), 0)
}

func TestTheAuditorChecksStamps(t *testing.T) {
	site, _ := stamped(t, nil)
	p := site.StartWithKeys()
	p.Checkpoint()
	p.Checkpoint()
	root := p.Auditor.TimestampRoots
	stamps := testkit.Must(filepath.Glob(site.Path("audit/checkpoints/*.tsr")))

	p.Auditor.TimestampRoots = vouchers.StartAuthority(t, vouchers.AuthorityOptions{}).Root
	hosttest.WantPhrase(t, p.Audit().Faults, "unknown authority")

	p.Auditor.TimestampRoots = ""
	report := p.WantAuditOK()
	hosttest.WantPhrase(t, report.Warnings, "2 time stamp(s) cannot be checked")
	hosttest.Equal(t, "times without a root", len(report.Stamped), 0)

	hosttest.Copy(t, stamps[0], stamps[1])
	for _, p.Auditor.TimestampRoots = range []string{"", root} {
		report = p.Audit()
		hosttest.WantPhrase(t, report.Faults, "not the time stamp of this checkpoint")
		hosttest.Equal(t, "times after a fault", len(report.Stamped), 0)
	}
	testkit.WriteFile(t, stamps[1], strings.Repeat("x", 1<<20))
	hosttest.WantPhrase(t, p.Audit().Faults, filepath.Base(stamps[1]))

	// A damaged stamp does not follow its note into an archive.
	testkit.OK(t, os.Truncate(site.Path(hosttest.ChainFile), int64(len(site.Read(hosttest.ChainFile))-20)))
	p = site.Start()
	hosttest.WantPhrase(t, testkit.Must(p.Recovery.AcceptLoss(t.Context(), "cut"))[0].Warnings, "is not in the archive")
	hosttest.Equal(t, "the stamps in the archive", p.WantAuditOK().Stamps, 1)
}
