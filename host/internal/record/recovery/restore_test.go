package recovery_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func mirroredSite(t *testing.T) *hosttest.Site {
	return hosttest.NewSite(t, &config.Mirror{Required: true})
}

func restore(t *testing.T, p *hosttest.Process) *recovery.Restoration {
	t.Helper()
	result, err := p.Recovery.Restore(t.Context(), "")
	testkit.OK(t, err)
	return result
}

// wantMended checks all that should work after a log was resumed.
func wantMended(t *testing.T, p *hosttest.Process) {
	t.Helper()
	p.Sign(1)
	p.Seal()
	p.Checkpoint()
	p.WantAuditOK()
	if failures := p.Findings(doctor.Fail); len(failures) > 0 {
		t.Errorf("the doctor finds %q", failures)
	}
	_, err := p.Recovery.AcceptLoss(t.Context(), "again")
	hosttest.WantError(t, err, interceptor.Invalid, "are whole")
	if p.Mirror != nil {
		_, err = p.Recovery.Restore(t.Context(), "")
		hosttest.WantError(t, err, interceptor.Invalid, "nothing to restore")
	}
}

func TestRestoreBringsBackWhatTheMirrorHas(t *testing.T) {
	for name, damage := range map[string]func(site *hosttest.Site, restoreBackup func()){
		"a backup with its marks": func(_ *hosttest.Site, restoreBackup func()) { restoreBackup() },
		"no file":                 func(site *hosttest.Site, _ func()) { site.Remove(hosttest.ChainFile) },
		"no folder":               func(site *hosttest.Site, _ func()) { site.Remove("audit") },
		"a new machine":           func(site *hosttest.Site, _ func()) { site.Remove("audit", "audit.mark") },
		"an edited line":          func(site *hosttest.Site, _ func()) { site.Edit(hosttest.ChainFile, `"blob"`, `"bolb"`) },
		"a damaged genesis":       func(site *hosttest.Site, _ func()) { site.Edit(hosttest.ChainFile, `{`, `?`) },
	} {
		t.Run(name, func(t *testing.T) {
			site := mirroredSite(t)
			p := site.StartWithKeys()
			signatures := p.Sign(2)
			restoreBackup := site.Backup("audit", "audit.mark")
			signatures = append(signatures, p.Sign(3)...)
			checkpoint := p.Checkpoint()
			head := testkit.Must(p.Chain.Head(t.Context()))
			p.Close()
			damage(site, restoreBackup)

			p = site.Start()
			result := restore(t, p)
			if want := (audit.Head{Origin: head.Origin, Size: head.Size, Hash: head.Hash.String()}); result.Restored != want {
				t.Errorf("restored %v, want %v", result.Restored, want)
			}
			if result.Lost != nil {
				t.Errorf("it says that %v is lost", result.Lost)
			}
			first := site.Entries()[1]
			hosttest.Equal(t, "the first entry's event", first.Event, audit.EventResume)
			hosttest.Equal(t, "the first entry's action", first.Action, "restore")
			site.WantOnRecord(signatures...)
			wantMended(t, p)
			proof := testkit.Must(p.Notary.ProveEntry(t.Context(), signatures[4].AuditSeq, checkpoint))
			testkit.Must(p.Notary.Trust.Check(t.Context(), proof))
		})
	}
}

func TestAStoppedProcessSignsOnAfterAnotherRestores(t *testing.T) {
	site := mirroredSite(t)
	server := site.StartWithKeys()
	signatures := server.Sign(3)
	site.Remove("audit")
	server.WantStopped("while in use")
	restore(t, site.Start())
	site.WantOnRecord(signatures...)
	wantMended(t, server)
}

func TestRestoreKeepsBothHistoriesOfABucket(t *testing.T) {
	for _, c := range []struct{ first, second int }{{3, 2}, {2, 5}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			site := mirroredSite(t)
			p := site.StartWithKeys()
			signatures := p.Sign(1)
			// A release that did not look at the mirror's head signs on from a backup.
			fork := site.Clone()
			fork.Config.Audit.Mirror = nil
			signatures = slices.Concat(signatures, p.Sign(c.first), fork.Start().Sign(c.second))
			p.Close()
			hosttest.Copy(t, fork.Dir, site.Dir)
			testkit.OK(t, site.Bucket.Put(t.Context(), &interceptor.PutRequest{
				Name: fmt.Sprintf("%s/entries/%020d-%020d.jsonl", site.Entries()[0].Origin, 5, 5+c.second),
				Data: slices.Concat(linesOf(site, hosttest.ChainFile)[5:]...),
			}))

			p = site.Start()
			hosttest.WantPhrase(t, p.Audit().Faults, "disagree on line 6")
			hosttest.WantPhrase(t, restore(t, p).Warnings, "kept beside the archive")
			site.WantOnRecord(signatures...)
			wantMended(t, p)
			hosttest.WantPhrase(t, p.Audit().Warnings, "has kept those lines")
			p.Close()

			site.Remove("audit")
			p = site.Start()
			restore(t, p)
			site.WantOnRecord(signatures...)
			wantMended(t, p)
		})
	}
}

func TestRestoreFollowsSuccessors(t *testing.T) {
	site := mirroredSite(t)
	p := site.StartWithKeys()
	signatures := p.Sign(1)
	restoreBackup := site.Backup("audit", "audit.mark")
	var newest string
	for range 2 {
		p.Close()
		site.Remove("audit")
		p = site.Start()
		newest = restore(t, p).Origin
		signatures = append(signatures, p.Sign(2)...)
	}
	p.Close()
	restoreBackup()

	p = site.Start()
	if got := restore(t, p).Restored.Origin; got != newest {
		t.Errorf("restored %s, want the newest, %s", got, newest)
	}
	site.WantOnRecord(signatures...)
	wantMended(t, p)
}

func TestRestoreSaysWhatALaggingMirrorLacks(t *testing.T) {
	site := hosttest.NewSite(t, &config.Mirror{})
	p := site.StartWithKeys()
	mirrored := p.Sign(2)
	testkit.OK(t, p.Mirror.Sync(t.Context()))
	site.Bucket.Fail(false)
	p.Sign(2)
	testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	p.Close()
	site.Remove("audit")

	p = site.Start()
	_, err := p.Recovery.Restore(t.Context(), "")
	hosttest.WantError(t, err, interceptor.Unavailable, "listing the mirror")
	_, err = p.Recovery.AcceptLoss(t.Context(), "too soon")
	hosttest.WantError(t, err, interceptor.Unavailable, "it may have lines that are lost here")
	site.Bucket.Mend()
	result := restore(t, p)
	hosttest.WantPhrase(t, result.Warnings, "the mirror lagged: lines 7 to at least 9")
	if want := []recovery.Revocation{{Identity: "k", KeyID: mirrored[0].KeyID}}; !slices.Equal(result.Revoked, want) {
		t.Errorf("it carried %v over, want %v", result.Revoked, want)
	}
	_, err = p.TrySign()
	hosttest.WantError(t, err, interceptor.Denied, "is revoked")
	site.WantOnRecord(mirrored...)
	hosttest.WantPhrase(t, p.WantAuditOK().Warnings, "had reached line 9")
}

func TestRestoreAsksWhichChainOfSeveral(t *testing.T) {
	site := mirroredSite(t)
	other := site.Clone()
	other.Backend = &hosttest.Backend{}
	other.StartWithKeys().Sign(1)
	p := site.StartWithKeys()
	signatures, origin := p.Sign(1), site.Entries()[0].Origin
	_, err := p.Recovery.Restore(t.Context(), other.Entries()[0].Origin)
	hosttest.WantError(t, err, interceptor.Invalid, "is whole")
	p.Close()
	site.Remove("audit", "audit.mark")

	p = site.Start()
	_, err = p.Recovery.Restore(t.Context(), "")
	hosttest.WantError(t, err, interceptor.Invalid, "the mirror has 2 chains")
	_, err = p.Recovery.Restore(t.Context(), "sealhost/none")
	hosttest.WantError(t, err, interceptor.NotFound, origin)
	testkit.Must(p.Recovery.Restore(t.Context(), origin))
	site.WantOnRecord(signatures...)
}

func TestRestoreNeedsAMirror(t *testing.T) {
	_, err := hosttest.NewSite(t, nil).Start().Recovery.Restore(t.Context(), "")
	hosttest.WantError(t, err, interceptor.Invalid, "accept-loss")
}
