package doctor_test

import (
	"bytes"
	"testing"

	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAHealthySetUpHasNoFailureAndIsNotChanged(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	hosttest.WantPhrase(t, site.Start().Findings(doctor.Fail), "key notary: the configuration names it")
	p := site.StartWithKeys()
	hosttest.WantPhrase(t, p.Findings(doctor.Warn), "it has no checkpoint")
	p.Seal()
	p.Checkpoint()
	before := site.Read(hosttest.ChainFile)
	p = site.Start()
	if failures := p.Findings(doctor.Fail); len(failures) > 0 {
		t.Errorf("it finds %q", failures)
	}
	hosttest.WantPhrase(t, p.Findings(doctor.OK), "in hsm matches its pin")
	hosttest.WantPhrase(t, p.Findings(doctor.OK), "ledger: it has all 2 lines")
	if !bytes.Equal(site.Read(hosttest.ChainFile), before) {
		t.Error("the chain has changed")
	}
}

func TestAKeyThatDiffersFromItsPinFails(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	site.Backend.Put("k", hosttest.NewKey())
	hosttest.WantPhrase(t, p.Findings(doctor.Fail), "differs from the pinned key")
	hosttest.WantPhrase(t, p.Findings(doctor.Fail), "sealhost key rotate k")
	testkit.Must(p.Keys.Pin(t.Context(), "k", keys.Options{Rotate: true}))
	if failures := p.Findings(doctor.Fail); len(failures) > 0 {
		t.Errorf("after the hint it finds %q", failures)
	}
}

func TestEachRestoredFolderFails(t *testing.T) {
	for folder, want := range map[string]string{"audit": "accept-loss", "psi": "ledger: the receipt ledger", "keys": "sealhost key repair"} {
		t.Run(folder, func(t *testing.T) {
			site := hosttest.NewSite(t, nil)
			p := site.StartWithKeys()
			p.Seal()
			restore := site.Backup(folder)
			p.Seal()
			testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
			p.Close()
			restore()
			hosttest.WantPhrase(t, site.Start().Findings(doctor.Fail), want)
		})
	}
}
