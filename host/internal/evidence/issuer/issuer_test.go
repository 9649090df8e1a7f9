package issuer_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func wantCut(t *testing.T, p *hosttest.Process) {
	t.Helper()
	const phrase = "receipt ledger"
	for range 3 {
		_, err := p.TrySeal()
		hosttest.WantError(t, err, interceptor.Unavailable, phrase)
	}
	_, err := p.Issuer.Check(t.Context())
	hosttest.WantError(t, err, interceptor.Unavailable, phrase)
	hosttest.WantError(t, p.Issuer.Ready(t.Context()), interceptor.Unavailable, phrase)
}

func TestACutLedgerGivesNoNumberTwice(t *testing.T) {
	for _, parts := range [][]string{{hosttest.LedgerFile}, {"psi"}, {"psi", "psi.mark"}} {
		t.Run(strings.Join(parts, " and "), func(t *testing.T) {
			site := hosttest.NewSite(t, nil)
			p := site.StartWithKeys()
			p.Seal()
			restore := site.Backup(parts...)
			p.Seal()
			p.Seal()
			putBack := site.Backup(parts...)
			restore()
			hosttest.WantError(t, site.Start().Issuer.Ready(t.Context()), interceptor.Unavailable, "was cut")
			wantCut(t, site.Start())
			wantCut(t, p)
			p.Sign(1) // the chain is not affected
			putBack()
			if n := p.Seal().SequenceNumber; n != 4 {
				t.Errorf("the next number is %d, want 4", n)
			}
		})
	}
}

func TestAnIdleProcessKnowsTheNumbersThatOthersGave(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	idle := site.StartWithKeys()
	idle.Seal()
	backup := site.Clone()
	other := site.Start()
	other.Seal()
	other.Close()
	for _, name := range []string{"psi", "psi.mark"} {
		hosttest.Copy(t, backup.Path(name), site.Path(name))
	}
	wantCut(t, idle)
}

func TestProcessesShareTheNumbers(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	var numbers sync.Map
	var wg sync.WaitGroup
	for _, p := range []*hosttest.Process{site.StartWithKeys(), site.Start(), site.Start()} {
		for range 20 {
			wg.Go(func() {
				sealed, err := p.TrySeal()
				if err != nil {
					t.Error(err)
				} else if _, twice := numbers.LoadOrStore(sealed.Receipt.SequenceNumber, true); twice {
					t.Errorf("the number %d was given twice", sealed.Receipt.SequenceNumber)
				}
			})
		}
	}
	wg.Wait()
}

func TestSealAllOutlastsARotation(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	digests := make([]psi.Hash, 200)
	for i := range digests {
		digests[i][0] = byte(i)
	}
	var wg sync.WaitGroup
	wg.Go(func() { testkit.Must(p.Keys.Generate(t.Context(), "issuer", keys.Options{Rotate: true})) })
	all, err := p.Issuer.SealAll(t.Context(), digests)
	wg.Wait()
	testkit.OK(t, err)
	anchor := testkit.Must(p.Issuer.TrustAnchor(t.Context()))
	var last int64
	for i, sealed := range all {
		testkit.OK(t, anchor.Check(sealed.Receipt))
		if sealed.Proof.Leaf != digests[i] {
			t.Fatalf("receipt %d is for another digest", i)
		}
		if sealed.Receipt.SequenceNumber <= last {
			t.Fatalf("the number %d follows %d", sealed.Receipt.SequenceNumber, last)
		}
		last = sealed.Receipt.SequenceNumber
	}
}
