package notary_test

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// certify has "k" sign a certificate for the run "run".
func certify(t *testing.T, p *hosttest.Process) certificate.Signature {
	sig := testkit.Must(p.Signer.Sign(t.Context(), &api.SignRequest{
		Identity: "k", Purpose: interceptor.Certificate, Subject: "run", Payload: interceptor.Payload{Message: []byte(rand.Text())},
	}))
	return certificate.Signature{Identity: "k", KeyID: sig.KeyID, Bytes: sig.Bytes}
}

func gate(t *testing.T, trust notary.Trust, prove notary.Finder, sig certificate.Signature) error {
	return trust.AuditedBy(prove)(t.Context(), &certificate.Certificate{RunID: "run"}, sig)
}

func wantNotAudited(t *testing.T, err error, phrase string) {
	t.Helper()
	failure, ok := errors.AsType[*certificate.Failure](err)
	if !ok || failure.Reason != certificate.NotAudited {
		t.Fatalf("got %v, want not_audited", err)
	}
	hosttest.WantPhrase(t, []string{failure.Detail}, phrase)
}

func always(proof *audit.Proof) notary.Finder {
	return func(context.Context, api.ProofQuery) (*audit.Proof, error) { return proof, nil }
}

func TestOnlyTheNotarysCheckpointsCountAtTheGate(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	n, sig := p.Notary, certify(t, p)
	both := []interceptor.Purpose{interceptor.Certificate, interceptor.Checkpoint}
	testkit.Must(p.Keys.Pin(t.Context(), "k", keys.Options{Usage: both}))
	own := testkit.Must(n.Checkpoint(t.Context(), "k"))
	wantNotAudited(t, gate(t, n.Trust, n.FindProof, sig), "under no checkpoint of notary")
	selfVouched := always(testkit.Must(n.ProveEntry(t.Context(), 4, own)))
	wantNotAudited(t, gate(t, n.Trust, selfVouched, sig), `the notary is "notary"`)

	p.Checkpoint()
	testkit.Must(n.Checkpoint(t.Context(), "k")) // a later one by another hides nothing
	testkit.OK(t, gate(t, n.Trust, n.FindProof, sig))
}

func TestANotaryCanBeHeldToOneKey(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	first := testkit.Must(p.Keys.Keyring(t.Context(), "notary")).Active()
	trust := notary.Trust{Keys: p.Keys, Notaries: []certificate.TrustedSigner{{Identity: "notary", KeyID: first.ID}}}
	sig := certify(t, p)
	p.Checkpoint()
	testkit.OK(t, gate(t, trust, p.Notary.FindProof, sig))
	testkit.Must(p.Keys.Generate(t.Context(), "notary", keys.Options{Rotate: true}))
	p.Checkpoint()
	wantNotAudited(t, gate(t, trust, p.Notary.FindProof, sig), "which is not the notary's")
	testkit.OK(t, gate(t, p.Notary.Trust, p.Notary.FindProof, sig))
	testkit.Must(p.Keys.Revoke(t.Context(), "notary", "", ""))
	wantNotAudited(t, gate(t, p.Notary.Trust, p.Notary.FindProof, sig), "is revoked")
}

func TestTheProverIsNotTrusted(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	n, sig, other := p.Notary, certify(t, p), certify(t, p)
	p.Checkpoint()
	proof := testkit.Must(n.FindProof(t.Context(), api.ProofQuery{RunID: "run", Signature: other.Bytes}))
	wantNotAudited(t, gate(t, n.Trust, always(proof), sig), "the proof is of another entry")
	proof.Entry = testkit.Must(n.FindProof(t.Context(), api.ProofQuery{RunID: "run", Signature: sig.Bytes})).Entry
	wantNotAudited(t, gate(t, n.Trust, always(proof), sig), "not on record")
	testkit.Must(p.Keys.Generate(t.Context(), "blobs", keys.Options{}))
	blob := &api.SignRequest{Identity: "blobs", Subject: "run", Payload: interceptor.Payload{Message: []byte("a blob")}}
	sig.Bytes = testkit.Must(p.Signer.Sign(t.Context(), blob)).Bytes
	wantNotAudited(t, gate(t, n.Trust, n.FindProof, sig), "no entry in which it was made")
}

func TestProofsOfEntriesAndOfGrowth(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	n := p.Notary
	_, err := n.ProveEntry(t.Context(), 0, nil)
	hosttest.WantError(t, err, interceptor.NotFound, "no checkpoint yet")
	old := p.Checkpoint()
	p.Sign(5)
	latest := p.Checkpoint()
	for seq := range latest.Size {
		testkit.Must(n.Trust.Check(t.Context(), testkit.Must(n.ProveEntry(t.Context(), seq, nil))))
	}
	_, err = n.ProveEntry(t.Context(), old.Size, testkit.Must(n.At(t.Context(), old.Size)))
	hosttest.WantError(t, err, interceptor.NotFound, "under no checkpoint")
	_, err = n.ProveEntry(t.Context(), latest.Size+1, nil)
	hosttest.WantError(t, err, interceptor.Invalid, "there is no entry")
	testkit.Must(n.Trust.Check(t.Context(), testkit.Must(n.ProveGrowth(t.Context(), old, nil))))
	_, err = n.ProveGrowth(t.Context(), latest, old)
	hosttest.WantError(t, err, interceptor.Invalid, "the new one only")
}

func TestACheckpointIsDueOnlyAfterNews(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	want := func(due bool, when string) {
		t.Helper()
		if got := p.Notary.Due(t.Context()); got != due {
			t.Errorf("due is %v %s", got, when)
		}
	}
	testkit.Must(p.Keys.Generate(t.Context(), "other", keys.Options{}))
	want(true, "without a checkpoint")
	p.Checkpoint()
	want(false, "after a checkpoint")
	p.Sign(1)
	want(true, "after a signature")
	testkit.Must(p.Notary.Checkpoint(t.Context(), "other"))
	want(true, "after a checkpoint by another")
	p.Checkpoint()
	want(false, "after the next checkpoint")
}

func TestARewrittenChainGetsNoCheckpoint(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	fork := site.Clone()
	p.Sign(1)
	p.Checkpoint()
	p.Close()
	fork.Start().Sign(4)
	hosttest.Copy(t, fork.Dir, site.Dir) // all but the checkpoints is the fork's now
	p = site.Start()
	_, err := p.Notary.Checkpoint(t.Context(), "")
	hosttest.WantError(t, err, interceptor.Denied, "was rewritten")
	p.WantStopped("its last checkpoint")
}

func TestArchivedSignaturesStayProvable(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	sig := certify(t, p)
	site.Remove(hosttest.ChainFile)
	p.WantStopped("deleted")
	testkit.Must(p.Recovery.AcceptLoss(t.Context(), "a mistake"))
	wantNotAudited(t, gate(t, p.Notary.Trust, p.Notary.FindProof, sig), "under no checkpoint")
	p.Checkpoint()
	testkit.OK(t, gate(t, p.Notary.Trust, p.Notary.FindProof, sig))
	site.Remove("audit/archive")
	wantNotAudited(t, gate(t, p.Notary.Trust, p.Notary.FindProof, sig), "is not here")
}
