package notary_test

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// record appends an entry as it is given, and returns its seq.
func record(t *testing.T, p *hosttest.Process, e audit.Entry) int64 {
	testkit.Must(p.Chain.Append(t.Context(), func(chain.Turn) (*audit.Entry, error) { return &e, nil }))
	return e.Seq
}

func proofOfEntry(t *testing.T, p *hosttest.Process, e audit.Entry) []*audit.Proof {
	seq := record(t, p, e)
	return []*audit.Proof{testkit.Must(p.Notary.ProveEntry(t.Context(), seq, p.Checkpoint()))}
}

func hexSum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// blobWithEntry returns a blob of "k", and the entry that would record it.
func blobWithEntry(t *testing.T, p *hosttest.Process) (notary.Blob, audit.Entry) {
	key, content := testkit.Must(p.Keys.Keyring(t.Context(), "k")).Active(), []byte("a release")
	blob := notary.Blob{Identity: "k", Key: key, Signature: []byte(rand.Text()), Digest: notary.DigestOf(interceptor.Payload{Message: content})}
	e := audit.Entry{
		Event: audit.EventSign, Outcome: audit.OK, Identity: "k", Purpose: interceptor.Blob, KeyID: key.ID,
	}
	e.PayloadKind, e.PayloadSHA256, e.SignatureSHA256 = "message", hexSum(content), hexSum(blob.Signature)
	return blob, e
}

func TestAnEntryMustSayAllThatABlobClaims(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	blob, right := blobWithEntry(t, p)
	for phrase, change := range map[string]func(*audit.Entry){
		`its outcome is "refused"`: func(e *audit.Entry) { e.Outcome = audit.Refused },
		"records no signature":     func(e *audit.Entry) { e.Event = audit.EventAccess },
		"another signature":        func(e *audit.Entry) { e.SignatureSHA256 = audit.HashSignature(nil) },
		`the identity "twin"`:      func(e *audit.Entry) { e.Identity = "twin" },
		"for the key":              func(e *audit.Entry) { e.KeyID = hexSum(nil) },
		`purpose "certificate"`:    func(e *audit.Entry) { e.Purpose = interceptor.Certificate },
		"for other content":        func(e *audit.Entry) { e.PayloadSHA256 = hexSum(nil) },
		"other content":            func(e *audit.Entry) { e.PayloadKind = "digest" },
	} {
		wrong := right
		change(&wrong)
		proofs := proofOfEntry(t, p, wrong)
		_, err := p.Notary.Trust.CheckBlob(t.Context(), blob, proofs)
		wantNotAudited(t, err, phrase)

		// A wrong proof does not hide the right one after it.
		proofs = append(proofs, proofOfEntry(t, p, right)...)
		if got := testkit.Must(p.Notary.Trust.CheckBlob(t.Context(), blob, proofs)); got != proofs[1] {
			t.Errorf("%s: entry %d passed", phrase, got.Seq)
		}
	}
}

func TestAnEntryMustSayAllThatACertificateClaims(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	c := testkit.Must(certificate.Parse(testkit.Must(os.ReadFile("../../../testdata/formats/workspace/runs/second/run_manifest.json"))))
	s := c.Signatures[0]
	right := audit.Entry{
		Event: audit.EventSign, Outcome: audit.OK, Identity: s.Identity, Purpose: interceptor.Certificate, Subject: c.RunID,
		KeyID: s.KeyID,
	}
	right.PayloadKind, right.PayloadSHA256, right.Signature = "message", hexSum(c.Message(s)), hex.EncodeToString(s.Bytes)
	check := func(e audit.Entry) error {
		return p.Notary.Trust.AuditedByProofs(proofOfEntry(t, p, e))(t.Context(), c, s)
	}
	testkit.OK(t, check(right))
	for phrase, change := range map[string]func(*audit.Entry){
		`the identity "twin"`: func(e *audit.Entry) { e.Identity = "twin" },
		`the run "other"`:     func(e *audit.Entry) { e.Subject = "other" },
		`the purpose "blob"`:  func(e *audit.Entry) { e.Purpose = interceptor.Blob },
		"other content":       func(e *audit.Entry) { e.PayloadSHA256 = hexSum(nil) },
	} {
		wrong := right
		change(&wrong)
		wantNotAudited(t, check(wrong), phrase)
	}
}

func TestNothingIsOnRecordUnlessANotaryIsNamed(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	sig, c := certify(t, p), &certificate.Certificate{RunID: "run"}
	blob, entry := blobWithEntry(t, p)
	proofs := proofOfEntry(t, p, entry)
	proofs = append(proofs, testkit.Must(p.Notary.FindProof(t.Context(), api.ProofQuery{Signature: sig.Bytes})))
	for name, check := range map[string]func(notary.Trust) error{
		"a finder": func(trust notary.Trust) error { return trust.AuditedBy(p.Notary.FindProof)(t.Context(), c, sig) },
		"proofs":   func(trust notary.Trust) error { return trust.AuditedByProofs(proofs)(t.Context(), c, sig) },
		"a blob": func(trust notary.Trust) error {
			_, err := trust.CheckBlob(t.Context(), blob, proofs)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.OK(t, check(p.Notary.Trust))
			hosttest.WantError(t, check(notary.Trust{Keys: p.Keys}), interceptor.Invalid, "no notary is named")
		})
	}
}

func TestWhichOfSeveralEntriesWithOneSignatureIsProved(t *testing.T) {
	p := hosttest.NewSite(t, nil).StartWithKeys()
	blob, e := blobWithEntry(t, p)
	want := func(q api.ProofQuery, seq int64) {
		t.Helper()
		q.Signature = blob.Signature
		if got := testkit.Must(p.Notary.FindProof(t.Context(), q)).Seq; got != seq {
			t.Errorf("got entry %d, want %d", got, seq)
		}
	}
	e.Purpose, e.Subject = interceptor.Certificate, "run"
	forRun := proofOfEntry(t, p, e)[0].Seq
	want(api.ProofQuery{}, forRun)

	e.Purpose = interceptor.Blob
	own := record(t, p, e)
	e.Identity = "twin"
	twins := record(t, p, e)
	e.Purpose = interceptor.Certificate
	twinsRun := record(t, p, e)
	p.Checkpoint()
	e.Purpose = interceptor.Blob
	record(t, p, e) // under no checkpoint
	want(api.ProofQuery{}, twins)
	want(api.ProofQuery{Identity: "k"}, own)
	want(api.ProofQuery{RunID: "run"}, twinsRun)
	want(api.ProofQuery{RunID: "run", Identity: "k"}, forRun)

	_, err := p.Notary.FindProof(t.Context(), api.ProofQuery{Signature: blob.Signature[1:]})
	hosttest.WantError(t, err, interceptor.NotFound, "no entry in which it was made")
	_, err = p.Notary.FindProof(t.Context(), api.ProofQuery{})
	hosttest.WantError(t, err, interceptor.Invalid, "is empty")
}

func TestProofsFromAnArchiveAndTheLiveChainShareAFile(t *testing.T) {
	site := hosttest.NewSite(t, nil)
	p := site.StartWithKeys()
	testkit.Must(p.Keys.Generate(t.Context(), "blobs", keys.Options{}))
	repeatable := &api.SignRequest{Identity: "blobs", Payload: interceptor.Payload{Message: []byte("a release")}}
	testkit.Must(p.Signer.Sign(t.Context(), repeatable))
	signatures := []certificate.Signature{certify(t, p)}
	site.Remove(hosttest.ChainFile)
	p.WantStopped("deleted")
	testkit.Must(p.Recovery.AcceptLoss(t.Context(), "a mistake"))
	signatures = append(signatures, certify(t, p))
	live := p.Checkpoint()

	var proofs []*audit.Proof
	for _, s := range signatures {
		proofs = append(proofs, testkit.Must(p.Notary.FindProof(t.Context(), api.ProofQuery{Signature: s.Bytes, RunID: "run"})))
	}
	if proofs[0].Checkpoint == proofs[1].Checkpoint {
		t.Error("both are under one checkpoint")
	}
	audited := p.Notary.Trust.AuditedByProofs(testkit.Must(audit.ParseProofs(testkit.Must(audit.FormatProofs(proofs...)))))
	for _, s := range signatures {
		testkit.OK(t, audited(t.Context(), &certificate.Certificate{RunID: "run", Signatures: signatures}, s))
	}

	// A repeat that no checkpoint covers yet does not hide the archived entry.
	again := testkit.Must(p.Signer.Sign(t.Context(), repeatable))
	if proof := testkit.Must(p.Notary.FindProof(t.Context(), api.ProofQuery{Signature: again.Bytes})); strings.HasPrefix(proof.Checkpoint, live.Origin) {
		t.Errorf("entry %d of the live chain was proved", proof.Seq)
	}
}
