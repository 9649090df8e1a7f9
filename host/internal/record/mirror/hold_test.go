package mirror_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func wantNothingSent(t *testing.T, site *hosttest.Site, before []string) {
	t.Helper()
	if now := site.Bucket.Names(); !slices.Equal(now, before) {
		t.Errorf("the bucket had %q, and has %q", before, now)
	}
}

// rollBack signs, and then restores a backup from before that which has every
// mark. Only the bucket knows better.
func rollBack(site *hosttest.Site) {
	p := site.StartWithKeys()
	p.Sign(2)
	p.Close()
	restore := site.Backup("audit", "audit.mark")
	p = site.Start()
	p.Sign(3)
	p.Close()
	restore()
}

func TestAChainBehindItsMirrorSignsAndSendsNothing(t *testing.T) {
	for _, required := range []bool{true, false} {
		t.Run(fmt.Sprint("required=", required), func(t *testing.T) {
			site := hosttest.NewSite(t, &config.Mirror{Required: required})
			rollBack(site)
			objects, lines := site.Bucket.Names(), site.Read(hosttest.ChainFile)
			p := site.Start()
			hosttest.WantPhrase(t, p.Findings(doctor.Fail), "it has 6 lines, but the mirror covers 9")
			hosttest.WantPhrase(t, p.Audit().Faults, "the mirror")
			p.WantStopped("sealhost audit restore")
			if _, err := p.Mirror.Level(t.Context()); !store.IsLoss(err) {
				t.Errorf("catching up gives %v, want a loss", err)
			}
			site.Bucket.Fail(false)
			p.WantStopped("the mirror covers 9")
			site.Bucket.Mend()
			p.Close()
			wantNothingSent(t, site, objects)
			if !bytes.Equal(site.Read(hosttest.ChainFile), lines) {
				t.Error("the chain took an entry")
			}
		})
	}
}

func TestAChainThatGrewWhileTheMirrorWasDownIsHeldAgainstItLater(t *testing.T) {
	for _, attempts := range []int{1, 5} { // it stays shorter than the mirror, or outgrows it
		t.Run(fmt.Sprint(attempts), func(t *testing.T) {
			site := requiredSite(t)
			rollBack(site)
			objects := site.Bucket.Names()
			site.Bucket.Fail(false)
			p := site.Start()
			for range attempts {
				_, err := p.TrySign()
				hosttest.WantError(t, err, interceptor.Unavailable, "is withheld")
			}
			site.Bucket.Mend()
			p.WantStopped("the mirror")
			p.Close()
			wantNothingSent(t, site, objects)
		})
	}
}

func TestASecondHostWithACopyOfTheChainIsStopped(t *testing.T) {
	site := requiredSite(t)
	first := site.StartWithKeys()
	first.Sign(1)
	second := site.Clone().Start()
	testkit.OK(t, second.Chain.Ready(t.Context()))
	first.Sign(1)
	second.WantStopped("")
	first.Sign(1)
	wantLevel(t, site, first)
}

// The mirror's head is looked for among names that begin like the chain's size.
func TestTheMirrorsHeadIsFoundAtAnySize(t *testing.T) {
	for _, c := range []struct{ sentAt, backupAt, end int64 }{{5, 99, 101}, {5, 100, 101}, {100, 100, 101}, {99, 150, 260}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			site := hosttest.NewSite(t, &config.Mirror{})
			grow := func(size int64) {
				log := file.NewLog(file.Options{Dir: site.Path("audit"), Kind: store.Chain})
				defer log.Close()
				c := chain.New(log, chain.Options{})
				defer c.Close()
				for head := testkit.Must(c.Head(t.Context())); head.Size < size; {
					head = testkit.Must(c.Record(t.Context(), &audit.Entry{Event: audit.EventAccess}))
				}
			}
			send := func() {
				p := site.Start()
				defer p.Close()
				testkit.OK(t, p.Mirror.Sync(t.Context()))
			}
			grow(c.sentAt)
			send()
			grow(c.backupAt)
			restore := site.Backup("audit", "audit.mark")
			grow(c.end)
			send()
			restore()
			hosttest.WantError(t, site.Start().Mirror.Check(t.Context()), interceptor.Unavailable, fmt.Sprint("the mirror covers ", c.end))
		})
	}
}

func TestABackupOfAChainWithASuccessorIsStopped(t *testing.T) {
	site := requiredSite(t)
	p := site.StartWithKeys()
	p.Sign(2)
	p.Close()
	restore := site.Backup("audit", "audit.mark")
	site.Remove("audit")
	p = site.Start()
	next := testkit.Must(p.Recovery.Restore(t.Context(), "")).Origin
	p.Sign(1)
	p.Close()

	restore() // it is whole, and as long as its copy
	objects := site.Bucket.Names()
	p = site.Start()
	p.WantStopped(next)
	hosttest.WantPhrase(t, p.Findings(doctor.Fail), "was replaced")
	hosttest.WantPhrase(t, p.Audit().Faults, "has taken the place of")
	p.Close()
	wantNothingSent(t, site, objects)
}
