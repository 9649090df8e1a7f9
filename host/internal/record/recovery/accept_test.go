package recovery_test

import (
	"bytes"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/recovery"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func linesOf(site *hosttest.Site, name string) [][]byte {
	return slices.Collect(bytes.Lines(site.Read(name)))
}

// accept wants the loss of one log accepted.
func accept(t *testing.T, p *hosttest.Process, log string) *recovery.Restoration {
	t.Helper()
	results, err := p.Recovery.AcceptLoss(caller.With(t.Context(), "alice"), "the disk died")
	testkit.OK(t, err)
	if len(results) != 1 || results[0].Log != log {
		t.Fatalf("got %+v, want only the %s", results, log)
	}
	// An owed entry would change the chain under the test's next step.
	for deadline := time.Now().Add(10 * time.Second); p.Chain.Owed() > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the owed entries were never written")
		}
	}
	return results[0]
}

func wantProof(t *testing.T, p *hosttest.Process, receipt *psi.Receipt) {
	t.Helper()
	proof, err := p.Issuer.Proof(t.Context(), receipt.ID)
	testkit.OK(t, err)
	testkit.OK(t, proof.Check(receipt))
}

func TestAcceptLossRefusesWithoutALossOrAReason(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	_, err := site.Start().Recovery.AcceptLoss(t.Context(), "nothing was ever here")
	hosttest.WantError(t, err, interceptor.Invalid, "are whole")
	p := site.StartWithKeys()
	wantMended(t, p)
	p.Close()
	testkit.OK(t, os.WriteFile(site.Path(hosttest.ChainFile), append(site.Read(hosttest.ChainFile), `{"torn`...), 0o640))
	p = site.Start()
	_, err = p.Recovery.AcceptLoss(t.Context(), "a torn line is no loss")
	hosttest.WantError(t, err, interceptor.Invalid, "are whole")

	site.Remove(hosttest.ChainFile)
	for _, reason := range []string{"", " \n", strings.Repeat("x", 1025)} {
		_, err = p.Recovery.AcceptLoss(t.Context(), reason)
		hosttest.WantError(t, err, interceptor.Invalid, "needs a reason")
	}
	p.WantStopped("accept-loss")
}

func TestAnAcceptedLossIsAnEntryAndKeepsWhatIsLeft(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	kept, receipt, checkpoint := p.Sign(2), p.Seal(), p.Checkpoint()
	restoreBackup := site.Backup(hosttest.ChainFile)
	p.Sign(3)
	p.Checkpoint()
	p.Close()
	restoreBackup()
	left := site.Read(hosttest.ChainFile)

	p = site.Start()
	result := accept(t, p, "chain")
	hosttest.WantPhrase(t, result.Warnings, "1 checkpoint(s)")
	if !bytes.Equal(testkit.Must(os.ReadFile(p.Store().Chain().Archive(checkpoint.Origin).Name())), left) {
		t.Error("the archive is not what was left")
	}
	if !bytes.Equal(testkit.Must(os.ReadFile(filepath.Join(result.SetAside, "audit_chain.jsonl"))), left) {
		t.Error("what was left is not set aside")
	}
	genesis, resume := site.Entries()[0], site.Entries()[1]
	if genesis.Origin == checkpoint.Origin {
		t.Errorf("the new chain has the old origin %s", genesis.Origin)
	}
	hosttest.Equal(t, "the head before the genesis", *genesis.Previous, result.Restored)
	hosttest.Equal(t, "the action", resume.Action, "accept_loss")
	hosttest.Equal(t, "the caller", resume.Caller, "alice")
	hosttest.Equal(t, "the reason", resume.Reason, "the disk died")
	hosttest.Equal(t, "the size that was lost", resume.Lost.Size, 12)
	wantMended(t, p)
	hosttest.WantPhrase(t, p.Audit().Warnings, "alice resumed the chain")
	wantProof(t, p, receipt)
	proof := testkit.Must(p.Notary.ProveEntry(t.Context(), kept[1].AuditSeq, checkpoint))
	testkit.Must(p.Notary.Trust.Check(t.Context(), proof))
}

func TestAcceptLossOfEverything(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	p.Seal()
	p.Close()
	site.Remove("audit", "psi")
	p = site.Start()
	results := testkit.Must(p.Recovery.AcceptLoss(t.Context(), "the disk died"))
	if len(results) != 2 || results[0].Lost == nil || results[1].Lost == nil {
		t.Fatalf("got %+v, want a loss of each log", results)
	}
	wantMended(t, p)
}

func TestAcceptLossOfTheLedger(t *testing.T) {
	for name, parts := range map[string][]string{"its file": {hosttest.LedgerFile}, "its folder and marks": {"psi", "psi.mark"}} {
		t.Run(name, func(t *testing.T) {
			site := hosttest.NewSite(t, nil)
			p := site.StartWithKeys()
			kept := p.Seal()
			restoreBackup := site.Backup(parts...)
			lost := p.Seal()
			p.Close()
			restoreBackup()

			p = site.Start()
			result := accept(t, p, "ledger")
			entries := site.Entries()
			resume := entries[len(entries)-1]
			hosttest.Equal(t, "the log", resume.Log, "ledger")
			hosttest.Equal(t, "the ledger's ID", resume.LedgerID, result.Origin)
			hosttest.Equal(t, "the size that was lost", resume.Lost.Size, 3)
			if next := p.Seal(); next.LedgerID == lost.LedgerID {
				t.Errorf("the receipt %d is of the old ledger", next.SequenceNumber)
			}
			wantProof(t, p, kept)
			_, err := p.Issuer.Proof(t.Context(), lost.ID)
			hosttest.WantError(t, err, interceptor.NotFound, "no receipt")
			wantMended(t, p)

			p.Close()
			restoreBackup() // of the ledger that was closed
			_, err = site.Start().TrySeal()
			hosttest.WantError(t, err, interceptor.Unavailable, "receipt ledger")
		})
	}
}

func TestEntriesAfterDamageAreKeptAndStillCount(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	restoreKeys := site.Backup("keys")
	signatures := p.Sign(4)
	testkit.Must(p.Keys.Revoke(t.Context(), "k", "", ""))
	p.Close()
	lines := linesOf(site, hosttest.ChainFile)
	site.Edit(hosttest.ChainFile, string(lines[signatures[1].AuditSeq]), "\x00\x00\x00\n")
	restoreKeys()

	p = site.Start()
	if result := accept(t, p, "chain"); result.Restored.Size != signatures[1].AuditSeq {
		t.Errorf("archived %d lines, want the %d before the damage", result.Restored.Size, signatures[1].AuditSeq)
	}
	site.WantOnRecord(signatures[0], signatures[2], signatures[3])
	p.WantAuditOK()
	restoreKeys()
	_, err := site.Start().TrySign()
	hosttest.WantError(t, err, interceptor.Denied, "revoked")
}

func TestALedgersEntriesAfterDamageAreKept(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	before, _, after := p.Seal(), p.Seal(), p.Seal()
	p.Close()
	site.Edit(hosttest.LedgerFile, string(linesOf(site, hosttest.LedgerFile)[2][:100]), strings.Repeat("\x00", 100))
	p = site.Start()
	wantProof(t, p, after)
	last := linesOf(site, hosttest.LedgerFile)[3]
	accept(t, p, "ledger")
	wantProof(t, p, before)
	if branch := site.Read("psi/archive/" + path.Base(after.LedgerID) + "/branch-1.jsonl"); !bytes.Equal(branch, last) {
		t.Errorf("the branch is %q, want the last entry", branch)
	}
}

func TestARescuedCopyIsArchived(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	restoreBackup := site.Backup(hosttest.ChainFile)
	signatures := p.Sign(3)
	restoreBackup()
	p.WantStopped(".rescued-")
	p.Close()

	p = site.Start()
	if result := accept(t, p, "chain"); result.Lost != nil {
		t.Errorf("it says that %v is lost", result.Lost)
	}
	site.WantOnRecord(signatures...)
	wantMended(t, p)
}

func TestAMissingArchiveIsAdmittedAndHidesNoOlderOne(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	oldest := p.Sign(2)
	resume := func() *recovery.Restoration {
		restoreBackup := site.Backup(hosttest.ChainFile)
		p.Sign(1)
		p.Close()
		restoreBackup()
		p = site.Start()
		return accept(t, p, "chain")
	}
	resume()
	middle := resume().Restored
	site.Remove("audit/archive/" + path.Base(middle.Origin))
	hosttest.WantPhrase(t, p.Audit().Unread, "is not here")

	for range 2 {
		resume()
		if lost := site.Entries()[2].Lost; lost == nil || *lost != middle {
			t.Errorf("the second entry admits %v, want %v", lost, middle)
		}
		site.WantOnRecord(oldest...)
		wantMended(t, p)
	}
}

func TestAMissingArchiveIsALossToAccept(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	site.Remove(hosttest.ChainFile)
	p.WantStopped(".rescued-")
	accept(t, p, "chain")
	site.Remove("audit/archive")
	hosttest.WantPhrase(t, p.Audit().Unread, "is not here")
	accept(t, p, "chain")
	wantMended(t, p)
}
