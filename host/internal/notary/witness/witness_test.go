package witness_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
	"github.com/sealhost/sealhost/testdata/vouchers"
)

// witnessed returns a site whose checkpoints go to two witnesses.
func witnessed(t *testing.T, mirror *config.Mirror) (site *hosttest.Site, a, b *vouchers.Witness) {
	site = hosttest.NewSite(t, mirror)
	a, b = vouchers.StartWitness(t, "a.example/w"), vouchers.StartWitness(t, "b.example/w")
	site.Config.Audit.Witnesses = &[]config.Witness{{URL: a.URL, Key: a.Key}, {URL: b.URL + "/", Key: b.Key}}
	return site, a, b
}

func wantCosigners(t *testing.T, note string, all []*vouchers.Witness, want string) {
	t.Helper()
	var keys []string
	for _, w := range all {
		keys = append(keys, w.Key)
	}
	present, _ := testkit.Must(cosig.NewPolicy(keys, 0)).Cosigners([]byte(note))
	hosttest.Equal(t, "the cosigners", strings.Join(present, " "), want)
}

func storedNotes(t *testing.T, p *hosttest.Process) int {
	return len(testkit.Must(store.UnstampedNotes(t.Context(), p.Store().Chain().Live())))
}

func answer(status int, body string) vouchers.Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) { http.Error(w, body, status) }
}

func TestEachCheckpointIsCosignedAndStoredOnce(t *testing.T) {
	site, a, b := witnessed(t, nil)
	site.StartWithKeys().Close()
	for range 3 {
		p := site.Start() // it knows nothing of the witnesses' sizes
		p.Sign(2)
		c := p.Checkpoint()
		wantCosigners(t, string(c.Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
		hosttest.Equal(t, "the stored note", string(testkit.Must(p.Notary.Latest(t.Context())).Note), string(c.Note))
		p.Close()
	}
	p := site.Start()
	hosttest.Equal(t, "the notes", storedNotes(t, p), 3)
	p.WantAuditOK()
	hosttest.WantPhrase(t, p.Findings(doctor.OK), "witness b.example/w: answers, and has cosigned")
}

func TestAWitnessThatFailsStopsNothingAndIsCaughtUp(t *testing.T) {
	t.Parallel()
	for want, fault := range map[string]vouchers.Fault{
		"answers 502":             vouchers.Down,
		"with the key notary+":    answer(http.StatusNotFound, "unknown log"),
		"register the origin":     answer(http.StatusForbidden, "unknown log"),
		"no valid cosignature":    answer(http.StatusOK, "— b.example/w AAAAAAAAAAAA"),
		"does not say how many":   answer(http.StatusConflict, "<html>"),
		"refuses the consistency": answer(http.StatusUnprocessableEntity, "whatever is sent"),
	} {
		t.Run(want, func(t *testing.T) {
			site, a, b := witnessed(t, nil)
			both, ctx := []*vouchers.Witness{a, b}, t.Context()
			p := site.StartWithKeys()
			early := p.Sign(1)[0]
			first := p.Checkpoint()
			b.Fail(fault)
			p = site.Start()
			late := p.Sign(1)[0]
			second := p.Checkpoint()
			wantCosigners(t, string(second.Note), both, a.Name)
			hosttest.Equal(t, "the lag", testkit.Must(p.Notary.WitnessLag(ctx))[b.Name], second.Size-first.Size)
			hosttest.WantPhrase(t, p.Findings(doctor.Warn), want)
			hosttest.Equal(t, "an early proof's checkpoint", testkit.Must(p.Notary.ProveEntry(ctx, early.AuditSeq, nil)).Checkpoint, string(first.Note))
			hosttest.Equal(t, "a late proof's checkpoint", testkit.Must(p.Notary.ProveEntry(ctx, late.AuditSeq, nil)).Checkpoint, string(second.Note))
			hosttest.Equal(t, "level while it fails", testkit.Must(p.Notary.CatchUp(ctx)), false)

			b.Fail(nil)
			hosttest.Equal(t, "level", testkit.Must(p.Notary.CatchUp(ctx)), true)
			hosttest.Equal(t, "the lag at the end", testkit.Must(p.Notary.WitnessLag(ctx))[b.Name], 0)
			hosttest.Equal(t, "the notes", storedNotes(t, p), 3)
			// A slower process stores its own note of that size last.
			testkit.OK(t, p.Store().Chain().Live().AddNote(ctx, second.Size, second.Note))
			wantCosigners(t, testkit.Must(p.Notary.ProveEntry(ctx, late.AuditSeq, nil)).Checkpoint, both, "a.example/w b.example/w")
			wantCosigners(t, string(testkit.Must(p.Notary.At(ctx, second.Size)).Note), both, "a.example/w b.example/w")
			p.WantAuditOK()
		})
	}
}

func TestASilentWitnessIsWaitedForOnce(t *testing.T) {
	site, a, b := witnessed(t, nil)
	site.StartWithKeys().Checkpoint()
	a.Fail(vouchers.Silent)
	b.Fail(vouchers.Silent)
	p := site.Start()
	p.Notary.Panel.Patience = 30 * time.Millisecond
	p.Sign(1)
	// This one would answer within its full patience, and against the chain.
	a.Fail(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		select {
		case <-time.After(1900 * time.Millisecond):
			http.Error(w, "99", http.StatusConflict)
		case <-t.Context().Done():
		}
	})
	site.Start().Sign(1)
}

func TestRacingProcessesStopNobody(t *testing.T) {
	site, a, b := witnessed(t, nil)
	site.StartWithKeys().Checkpoint()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 6 {
				p := site.Start()
				_, err := p.Notary.Checkpoint(t.Context(), "")
				hosttest.Equal(t, "the checkpoint's error", err, nil)
				_, err = p.Notary.CatchUp(t.Context())
				hosttest.Equal(t, "the error of catching up", err, nil)
				p.Close()
			}
		})
	}
	wg.Wait()
	p := site.Start()
	wantCosigners(t, string(p.Checkpoint().Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
	p.WantAuditOK()
}

func TestACheckpointThatLosesTheRaceIsSignedAnew(t *testing.T) {
	site, a, b := witnessed(t, nil)
	p := site.StartWithKeys()
	var faster *audit.Checkpoint
	a.Fail(func(w http.ResponseWriter, r *http.Request, service http.HandlerFunc) {
		a.Fail(nil)
		faster = site.Start().Checkpoint()
		service(w, r)
	})
	c := p.Checkpoint()
	wantCosigners(t, string(c.Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
	hosttest.Equal(t, "it is past the other", c.Size > faster.Size, true)
}

func TestACrashAfterCosigningStopsNothing(t *testing.T) {
	site, a, b := witnessed(t, nil)
	p := site.StartWithKeys()
	p.Checkpoint()
	b.Fail(vouchers.Down)
	p.Sign(1)
	p.Checkpoint()
	b.Fail(nil)
	forget := site.Backup("audit/checkpoints", "audit/checkpoint")
	p.Checkpoint()
	forget()

	p = site.Start()
	testkit.Must(p.Notary.CatchUp(t.Context()))
	hosttest.Equal(t, "a checkpoint is due, as only that helps", p.Notary.Due(t.Context()), true)
	p.Sign(1)
	wantCosigners(t, string(p.Checkpoint().Note), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
}

func TestAnArchiveIsCosignedToItsEnd(t *testing.T) {
	t.Parallel()
	for _, down := range []bool{false, true} {
		t.Run(fmt.Sprint("down: ", down), func(t *testing.T) {
			site, a, b := witnessed(t, nil)
			p := site.StartWithKeys()
			if down {
				b.Fail(vouchers.Down)
			}
			rolled := testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
			if down {
				b.Fail(nil)
				site.Start().Checkpoint()
			}
			closing := testkit.Must(p.Store().Chain().Archive(rolled.Closed.Origin).LatestNote(t.Context()))
			wantCosigners(t, string(closing.Text), []*vouchers.Witness{a, b}, "a.example/w b.example/w")
			hosttest.Equal(t, "the witness's size", b.Size(rolled.Closed.Origin), rolled.Closed.Size)
			site.Start().Sign(1)
			p.WantAuditOK()
		})
	}
}

func TestAVerifierDemandsCosignatures(t *testing.T) {
	site, a, b := witnessed(t, nil)
	b.Fail(vouchers.Down)
	p := site.StartWithKeys()
	sig, c := p.Sign(1)[0], p.Checkpoint()
	proof := testkit.Must(p.Notary.ProveEntry(t.Context(), sig.AuditSeq, nil))
	trust := p.Notary.Trust
	trust.Witnesses = testkit.Must(cosig.NewPolicy([]string{a.Key, b.Key}, 0))
	_, err := trust.Check(t.Context(), proof)
	hosttest.WantError(t, err, interceptor.Denied, `1 of the 2 cosignature(s) demanded, and none by "b.example/w"`)
	p.Auditor.Cosigners = trust.Witnesses
	hosttest.WantPhrase(t, p.Audit().Faults, "2 cosignature(s) demanded")

	trust.Witnesses = testkit.Must(cosig.NewPolicy([]string{a.Key, b.Key}, 1))
	testkit.Must(trust.Check(t.Context(), proof))
	p.Auditor.Cosigners = trust.Witnesses
	hosttest.Equal(t, "the cosigned size", p.WantAuditOK().Cosigned.Size, c.Size)

	// A cosignature does not stand in for the notary's, whoever may be that.
	trust.Notaries = nil
	text, signatures, _ := strings.Cut(proof.Checkpoint, "\n\n")
	_, cosignatures, _ := strings.Cut(signatures, "\n")
	proof.Checkpoint = text + "\n\n" + cosignatures
	_, err = trust.Check(t.Context(), proof)
	hosttest.WantError(t, err, interceptor.Denied, "no signature by an identity")
}

func TestNoProofIsGivenUnderARevokedKey(t *testing.T) {
	site, a, _ := witnessed(t, nil)
	p := site.StartWithKeys()
	archived := p.Sign(1)[0]
	testkit.Must(p.Notary.Rollover(t.Context(), p.Chain, ""))
	live := p.Sign(1)[0]
	old := p.Checkpoint()
	testkit.Must(p.Keys.Revoke(t.Context(), "notary", "", ""))
	testkit.Must(p.Keys.Generate(t.Context(), "notary", keys.Options{Rotate: true}))
	queries := []api.ProofQuery{{Signature: archived.Bytes}, {Signature: live.Bytes}}
	for _, q := range queries {
		_, err := p.Notary.FindProof(t.Context(), q)
		hosttest.WantError(t, err, interceptor.NotFound, "is revoked")
	}
	_, err := p.Notary.ProveEntry(t.Context(), live.AuditSeq, nil)
	hosttest.WantError(t, err, interceptor.NotFound, "is revoked")
	_, err = p.Notary.ProveGrowth(t.Context(), old, nil)
	hosttest.WantError(t, err, interceptor.NotFound, "is revoked")

	// The archive's old note has more cosignatures than its new one will get.
	a.Fail(answer(http.StatusForbidden, "unknown key"))
	p.Checkpoint()
	for _, q := range queries {
		_, err := p.Notary.Trust.Check(t.Context(), testkit.Must(p.Notary.FindProof(t.Context(), q)))
		testkit.OK(t, err)
	}
	before := len(site.Entries())
	p.Checkpoint()
	hosttest.Equal(t, "the signatures for the next checkpoint", len(site.Entries())-before, 1)
}
