package notary_test

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/record/transfer"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func rollOver(t *testing.T, p *hosttest.Process) *notary.Rollover {
	t.Helper()
	r, err := p.Notary.Rollover(t.Context(), p.Chain, "")
	testkit.OK(t, err)
	return r
}

func wantProved(t *testing.T, p *hosttest.Process, signatures ...*api.Signature) {
	t.Helper()
	for _, sig := range signatures {
		proof, err := p.Notary.FindProof(t.Context(), api.ProofQuery{Signature: sig.Bytes})
		testkit.OK(t, err)
		_, err = p.Notary.Trust.Check(t.Context(), proof)
		testkit.OK(t, err)
	}
}

func wantHealthy(t *testing.T, p *hosttest.Process) {
	t.Helper()
	p.WantAuditOK()
	if failures := p.Findings(doctor.Fail); len(failures) > 0 {
		t.Errorf("the doctor finds %q", failures)
	}
}

func TestProofsPassAfterRollovers(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p, idle := site.StartWithKeys(), site.Start()
	signatures, old := idle.Sign(2), p.Checkpoint()
	first := rollOver(t, p)
	rollOver(t, p)
	wantProved(t, idle, signatures...)
	signatures = append(signatures, idle.Sign(1)...)
	p.Checkpoint()
	wantProved(t, site.Start(), signatures...)
	wantHealthy(t, p)

	growth, err := p.Notary.ProveGrowth(t.Context(), old, nil)
	testkit.OK(t, err)
	closing := testkit.Must(p.Notary.Trust.Check(t.Context(), growth))
	hosttest.Equal(t, "the origin that it ends in", closing.Origin, first.Closed.Origin)
	hosttest.Equal(t, "the size that it ends at", closing.Size, first.Closed.Size)
	_, err = p.Notary.ProveEntry(t.Context(), int64(len(site.Entries())), nil)
	hosttest.WantPhrase(t, []string{interceptor.HintOf(err)}, "each archived chain has its own seq")
	entry := testkit.Must(p.Notary.ProveEntry(t.Context(), signatures[1].AuditSeq, closing))
	testkit.Must(p.Notary.Trust.Check(t.Context(), entry))
	if copies := testkit.Must(p.Store().Chain().Rescued(t.Context())); len(copies) > 0 {
		t.Errorf("a process took the rollover for a loss, and saved %v", copies)
	}
}

func TestReadersPassBesideRollovers(t *testing.T) {
	t.Parallel()
	for name, read := range map[string]func(*testing.T, *hosttest.Site, *hosttest.Process, *api.Signature){
		"verify": func(_ *testing.T, _ *hosttest.Site, p *hosttest.Process, _ *api.Signature) { p.WantAuditOK() },
		"doctor": func(t *testing.T, _ *hosttest.Site, p *hosttest.Process, _ *api.Signature) {
			hosttest.Equal(t, "failures", strings.Join(p.Findings(doctor.Fail), "\n"), "")
		},
		"proofs": func(t *testing.T, _ *hosttest.Site, p *hosttest.Process, sig *api.Signature) {
			wantProved(t, p, sig)
			latest, err := p.Notary.Latest(t.Context())
			testkit.OK(t, err)
			_, err = p.Notary.ProveEntry(t.Context(), 0, latest)
			testkit.OK(t, err)
		},
		"look-ups": func(t *testing.T, _ *hosttest.Site, p *hosttest.Process, sig *api.Signature) {
			finder := p.Finder()
			finder.PageTime = time.Hour
			page, err := finder.Page(t.Context(), audit.Query{Subject: "blob"}, 1000, nil)
			testkit.OK(t, err)
			last := testkit.Must(audit.ParseEntry([]byte(page.Lines[len(page.Lines)-1])))
			hosttest.Equal(t, "the last one's seq", last.Seq, sig.AuditSeq)
		},
		"export": func(t *testing.T, site *hosttest.Site, p *hosttest.Process, _ *api.Signature) {
			_, err := transfer.Export(t.Context(), p.Store(), site.Path("export"), false)
			testkit.OK(t, err)
			copied := file.New(file.Exported(site.Path("export")), file.Options{})
			defer copied.Close()
			a := &auditor.Auditor{Log: copied.Chain(), Trust: p.Auditor.Trust}
			report := testkit.Must(a.Verify(t.Context(), auditor.Options{}))
			hosttest.Equal(t, "what is wrong", strings.Join(append(report.Faults, report.Unread...), "\n"), "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			site := hosttest.NewSite(t, &config.Mirror{Required: true})
			p, reader := site.StartWithKeys(), site.Start()
			for range 10 {
				signature := p.Sign(1)[0]
				p.Checkpoint()
				done := make(chan error, 1)
				go func() {
					_, err := p.Notary.Rollover(t.Context(), p.Chain, "")
					done <- err
				}()
				for len(done) == 0 && !t.Failed() {
					read(t, site, reader, signature)
				}
				testkit.OK(t, <-done)
			}
		})
	}
}

func TestAReadingKeepsItsChainThroughRollovers(t *testing.T) {
	ctx, p := t.Context(), hosttest.NewSite(t, nil).StartWithKeys()
	p.Checkpoint()
	part := store.ReadLive(ctx, p.Store().Chain())
	closed := rollOver(t, p).Closed
	rollOver(t, p)
	ends := testkit.Must(store.HoldSource(ctx, part, nil))
	hosttest.Equal(t, "its last line", ends.Head.Hash.String(), closed.Hash)
	for _, name := range testkit.Must(part.NoteNames(ctx)) {
		hosttest.Equal(t, name, testkit.Must(testkit.Must(part.Note(ctx, name)).Mark()).Origin, closed.Origin)
	}
	hosttest.Equal(t, "its latest", testkit.Must(testkit.Must(part.LatestNote(ctx)).Mark()).Size, closed.Size)
}

func TestTheStateCarriesOverWithoutTheArchive(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	restoreKeys := site.Backup("keys")
	p.Seal()
	receipt := p.Seal()
	testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	rollOver(t, p)
	rollOver(t, p)
	p.Close()
	site.Remove("audit/archive")
	restoreKeys()

	p = site.Start()
	_, err := p.TrySign()
	hosttest.WantError(t, err, interceptor.Denied, "revoked")
	state := testkit.Must(p.Chain.State(t.Context()))
	hosttest.Equal(t, "the last receipt", state.LastReceipt(receipt.LedgerID), receipt.SequenceNumber)
}

func TestABackupFromBeforeARolloverSignsNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mirror *config.Mirror
		parts  []string
	}{
		"the file":   {nil, []string{hosttest.ChainFile}},
		"the folder": {nil, []string{"audit"}},
		"everything": {&config.Mirror{Required: true}, []string{"audit", "audit.mark"}},
	} {
		t.Run(name, func(t *testing.T) {
			site := hosttest.NewSite(t, c.mirror)
			p := site.StartWithKeys()
			signatures := p.Sign(2)
			restore := site.Backup(c.parts...)
			for range 2 {
				rollOver(t, p)
				signatures = append(signatures, p.Sign(1)...)
			}
			p.Close()
			restore()
			p = site.Start()
			p.WantStopped("was replaced")
			if c.mirror != nil {
				testkit.Must(p.Recovery.Restore(t.Context(), ""))
				site.WantOnRecord(signatures...)
			} else {
				testkit.Must(p.Recovery.AcceptLoss(t.Context(), "an old backup"))
				signatures = signatures[:2]
			}
			p.Checkpoint()
			wantProved(t, p, signatures...)
			wantHealthy(t, p)
		})
	}
}

func TestTheMirrorGetsAClosedChainAndGivesItBack(t *testing.T) {
	t.Parallel()
	for name, required := range map[string]bool{"required": true, "lagging": false} {
		t.Run(name, func(t *testing.T) {
			site := hosttest.NewSite(t, &config.Mirror{Required: required})
			p := site.StartWithKeys()
			if !required {
				site.Bucket.Fail(false)
			}
			signatures := p.Sign(2)
			closed := []audit.Head{rollOver(t, p).Closed, rollOver(t, p).Closed}
			if !required {
				site.Bucket.Mend()
				testkit.OK(t, p.Mirror.Sync(t.Context()))
			}
			for _, head := range closed {
				hosttest.WantPhrase(t, site.Bucket.Names(), head.Origin+"/checkpoints/"+store.NotePrefix(head.Size))
				hosttest.Equal(t, "lines in the mirror", testkit.Must(p.Mirror.Held(t.Context(), head.Origin)), head.Size)
			}
			wantHealthy(t, p)
			p.Close()

			site.Remove("audit", "audit.mark")
			p = site.Start()
			_, err := p.Recovery.Restore(t.Context(), "")
			testkit.OK(t, err)
			wantProved(t, p, signatures...)
			wantHealthy(t, p)
		})
	}
}

func TestTheGenesisStaysSmall(t *testing.T) {
	t.Parallel()
	r := hosttest.Start(t)
	for range 66 {
		_, _, err := r.Chain.Rollover(t.Context(), r.Log, &audit.Entry{Event: audit.EventRollover})
		testkit.OK(t, err)
	}
	genesis := r.Verified(t)[0]
	hosttest.Equal(t, "origins that it supersedes", len(genesis.Supersedes), 64)
	hosttest.Equal(t, "the last of them", genesis.Supersedes[63], genesis.Previous.Origin)
}

// A crash is made of the files from before a rollover, and the first of its steps.
func TestACrashAtAnyStepOfARolloverLosesNothing(t *testing.T) {
	t.Parallel()
	steps := []string{"link", "checkpoints", "checkpoint", "chain", "marks", "mirror.json", ".origin"}
	for last := range steps {
		t.Run(steps[last], func(t *testing.T) {
			site := hosttest.NewSite(t, &config.Mirror{Required: true})
			p := site.StartWithKeys()
			signatures := p.Sign(2)
			p.Checkpoint()
			p.Close()
			finished := site.Clone()
			finished.Config.Audit.Mirror = nil
			other := finished.Start()
			closed, _, err := other.Chain.Rollover(t.Context(), other.Store().Chain().(store.Roller), &audit.Entry{Event: audit.EventRollover})
			testkit.OK(t, err)
			for _, step := range steps[:last+1] {
				takeStep(t, step, site, finished, site.Path("audit/archive/"+path.Base(closed.Origin)))
			}

			p = site.Start()
			latest, err := p.Notary.Latest(t.Context())
			testkit.OK(t, err)
			hosttest.Equal(t, "the latest checkpoint's origin", latest.Origin, closed.Origin)
			wantProved(t, p, signatures...)
			wantHealthy(t, p)
			signatures = slices.Concat(signatures, p.Sign(1))
			p.Checkpoint()
			wantHealthy(t, p)
			rollOver(t, p)
			wantProved(t, site.Start(), signatures...)
			wantHealthy(t, p)
		})
	}
}

func takeStep(t *testing.T, step string, site, finished *hosttest.Site, archive string) {
	take := func(name string) {
		site.Remove(name)
		hosttest.Copy(t, finished.Path(name), site.Path(name))
	}
	switch {
	case step == "link":
		testkit.OK(t, os.MkdirAll(archive, 0o750))
		testkit.OK(t, os.Link(site.Path(hosttest.ChainFile), filepath.Join(archive, "audit_chain.jsonl")))
	case step == "chain":
		take(hosttest.ChainFile)
	case step == "marks":
		take(hosttest.ChainFile + ".size")
		take("audit.mark")
	case strings.HasPrefix(step, "."):
		take(hosttest.ChainFile + step)
	default:
		testkit.OK(t, os.Rename(site.Path("audit/"+step), filepath.Join(archive, step)))
	}
}
