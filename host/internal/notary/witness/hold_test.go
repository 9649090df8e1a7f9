package witness_test

import (
	"testing"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/testdata/testkit"
	"github.com/sealhost/sealhost/testdata/vouchers"
)

// wentBack restores a backup of everything, after a checkpoint of later lines. It
// returns that checkpoint's size, and what brings those lines back.
func wentBack(site *hosttest.Site) (cosigned int64, undo func()) {
	everything := []string{"audit", "audit.mark", "keys"}
	p := site.StartWithKeys()
	p.Checkpoint()
	p.Close()
	restore := site.Backup(everything...)
	p = site.Start()
	p.Sign(3)
	cosigned = p.Checkpoint().Size
	p.Close()
	undo = site.Backup(everything...)
	restore()
	return cosigned, undo
}

func failAll(fault vouchers.Fault, witnesses ...*vouchers.Witness) {
	for _, w := range witnesses {
		w.Fail(fault)
	}
}

func TestARestoredBackupOfEverythingSignsNothing(t *testing.T) {
	site, a, b := witnessed(t, nil)
	cosigned, _ := wentBack(site)
	b.Fail(vouchers.Down)
	hosttest.WantPhrase(t, site.Start().Findings(doctor.Fail), "but the witness a.example/w covers")
	entries := len(site.Entries())
	site.Start().WantStopped("but the witness a.example/w covers")

	a.Fail(vouchers.Down)
	p := site.Start()
	p.WantStopped("but the witness a.example/w covers")
	hosttest.Equal(t, "the entries", len(site.Entries()), entries)
	hosttest.WantPhrase(t, p.Audit().Faults, "but the witness a.example/w covers")

	failAll(nil, a, b)
	resumed := testkit.Must(p.Recovery.AcceptLoss(t.Context(), "a restored snapshot"))[0]
	hosttest.Equal(t, "what is on record as lost", resumed.Lost.Size, cosigned)
	p.Sign(1)
	wantCosigners(t, string(p.Checkpoint().Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
	site.Start().Sign(1)
	p.WantAuditOK()
}

func TestPuttingTheLinesBackEndsAnObjection(t *testing.T) {
	site, a, b := witnessed(t, nil)
	_, undo := wentBack(site)
	p := site.Start()
	p.WantStopped("was cut")
	keep := site.Backup(hosttest.ChainFile+".findings", "audit.mark/audit_chain.jsonl.findings")
	p.Close()
	undo()
	keep()
	failAll(vouchers.Down, a, b)
	site.Start().Sign(1)
}

func TestRestoreFromTheMirrorEndsAnObjection(t *testing.T) {
	site, a, b := witnessed(t, &config.Mirror{})
	wentBack(site)
	site.Bucket.Fail(false)
	p := site.Start()
	p.WantStopped("the witness")
	site.Bucket.Mend()
	hosttest.Equal(t, "what is lost", testkit.Must(p.Recovery.Restore(t.Context(), "")).Lost, nil)
	p.Sign(1)
	wantCosigners(t, string(p.Checkpoint().Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
	p.WantAuditOK()
}

func TestAForkThatGrewWhileTheWitnessesWereDown(t *testing.T) {
	t.Parallel()
	for name, grow := range map[string]func(*hosttest.Process){
		"past their size":                     func(p *hosttest.Process) { p.Sign(9) },
		"to a checkpoint of their size":       func(p *hosttest.Process) { p.Sign(3); p.Checkpoint() },
		"to a checkpoint past their size":     func(p *hosttest.Process) { p.Sign(9); p.Checkpoint() },
		"to one of their size, and then more": func(p *hosttest.Process) { p.Sign(3); p.Checkpoint(); p.Checkpoint() },
	} {
		t.Run(name, func(t *testing.T) {
			site, a, b := witnessed(t, nil)
			cosigned, _ := wentBack(site)
			failAll(vouchers.Down, a, b)
			finder, bystander := site.Start(), site.Start()
			grow(finder)
			bystander.Sign(1)
			failAll(nil, a, b)
			_, err := finder.Notary.CatchUp(t.Context())
			hosttest.Equal(t, "catching up finds the fork", store.Differs(err), true)

			failAll(vouchers.Down, a, b)
			bystander.Notary.Listen(t.Context())
			for _, p := range []*hosttest.Process{finder, bystander, site.Start()} {
				p.WantStopped("has cosigned another history")
			}
			resumed := testkit.Must(site.Start().Recovery.AcceptLoss(t.Context(), "two histories"))[0]
			hosttest.Equal(t, "what is on record as lost", resumed.Lost.Size, cosigned)
			site.Start().Sign(1)
		})
	}
}

func TestABackupFromBeforeAnyCheckpointIsFoundByTheNext(t *testing.T) {
	site, _, _ := witnessed(t, nil)
	p := site.StartWithKeys()
	copied := site.Clone().Start()
	p.Sign(2)
	p.Checkpoint()
	_, err := copied.Notary.Checkpoint(t.Context(), "")
	hosttest.Equal(t, "the checkpoint finds the loss", store.IsLoss(err), true)
	hosttest.Equal(t, "the notes", storedNotes(t, copied), 0)
	copied.WantStopped("the witness")
	p.Sign(1)
}

func TestABackupFromBeforeARolloverSignsNothing(t *testing.T) {
	site, _, _ := witnessed(t, nil)
	p := site.StartWithKeys()
	p.Checkpoint()
	copied := site.Clone()
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	copied.Start().WantStopped("the witness")
}

func TestAWitnessThatIsTakenOutStopsNothing(t *testing.T) {
	site, a, b := witnessed(t, nil)
	site.StartWithKeys().Checkpoint()
	a.Fail(answer(409, "1000000"))
	site.Start().WantStopped("the witness a.example/w covers 1000000")
	site.Config.Audit.Witnesses = &[]config.Witness{{URL: b.URL, Key: b.Key}}
	site.Start().Sign(1)
}
