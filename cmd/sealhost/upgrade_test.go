//go:build upgrade

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	twoActions = `{"event": "tool_end", "name": "refund", "result": 18.5}
{"event": "decision", "name": "approve", "result": true}
`
)

// The release fills a workspace, with one key for blobs and certificates as it allowed.
func TestUpgradeOfAWorkspace(t *testing.T) {
	t.Parallel()
	h := &history{workspace: newWorkspace(t)}
	h.bin = testkit.ReleasedBin(t)
	h.setUp()
	h.work("archived", "release")
	h.run("audit", "rollover")
	h.work("released", "release")
	h.tear()

	h.bin = binDir
	h.verify()
	testkit.OK(t, writeRun(h.path("runs/refused")))
	h.work("upgraded", "evaluator")
	h.says(exitFailed, "has the purpose blob", "certify", "--run-id", "refused", "-i", "release")
	h.verify()

	// The release restated nothing, so its archive is needed until the next rollover.
	h.move(".aes/audit/archive", "away")
	h.remove(chainFile + ".state")
	h.says(exitUnfinished, "put it back", "sign-blob", "released.blob", "-i", "release")
	h.move("away", ".aes/audit/archive")
	h.run("audit", "rollover")
	h.remove(".aes/audit/archive")
	h.run("sign-blob", "released.blob", "-i", "release")
}

func TestUpgradeOfAKeyThatSignedABlobAndThenACertificate(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.bin = testkit.ReleasedBin(t)
	w.write("blob", "text")
	testkit.OK(t, writeRun(w.path("runs/r")))
	w.run("key", "generate", "k")
	w.run("sign-blob", "blob", "-i", "k")
	w.run("certify", "--run-id", "r", "-i", "k")
	message, _ := w.signedBytes("r")
	w.write("forged", strings.Replace(string(message), `"run_id": "r"`, `"run_id": "forged"`, 1))

	w.bin = binDir
	w.run("sign-blob", "blob", "-i", "k")
	w.says(exitFailed, "this blob could be one", "sign-blob", "forged", "-i", "k")
	w.says(exitFailed, "has the purpose blob", "certify", "--run-id", "r", "-i", "k")
	w.run("key", "rotate", "k", "--generate")
	w.run("sign-blob", "forged", "-i", "k")
	w.run("gate", "--run-id", "r")
}

// A history is a workspace, and what was released from it in each turn.
type history struct {
	*workspace
	turns      []string
	signatures []string
	receipts   []int64 // their sequence numbers
}

func (h *history) setUp() {
	h.configure("[audit]\nidentity = \"notary\"\n[psi]\nidentity = \"issuer\"")
	h.run("key", "generate", "notary", "--usage", "checkpoint")
	h.run("key", "generate", "issuer")
	h.run("key", "generate", "release")
	h.run("key", "generate", "release@pqc")
	h.env = append(h.env, "PQC_ENABLED=true")
	h.run("key", "generate", "evaluator")
	h.run("key", "generate", "evaluator@pqc")
	h.run("key", "generate", "review@pqc")
	h.run("key", "generate", "review", "--algorithm", "ECDSA-P256-SHA256")
	h.write("actions.jsonl", twoActions)
}

// work adds one of everything to the workspace, in files named after the turn.
func (h *history) work(turn, certifier string) {
	h.write(turn+".blob", turn)
	h.keepSignature(h.run("sign-blob", turn+".blob", "-i", "release", "--json"))
	h.certify(turn, "-i", certifier, "-i", "review")
	h.seal(turn)

	lost := turn + "-lost"
	h.run("key", "generate", lost)
	h.run("key", "generate", lost+"@pqc")
	h.certify(lost, "-i", lost)
	h.run("key", "revoke", lost)

	h.write(turn+".note", h.run("audit", "checkpoint"))
	h.write(turn+".proof", h.run("audit", "prove", "1"))
	for _, identity := range []string{"release", "issuer", "notary"} {
		h.run("key", "rotate", identity, "--generate")
	}
	h.run("audit", "checkpoint")
	h.turns = append(h.turns, turn)
}

// tear ends both logs as a crash would.
func (h *history) tear() {
	h.write(chainFile, h.read(chainFile)+`{"algorithm":"ED2`)
	h.write(ledgerFile, h.read(ledgerFile)+`{"decision_ha`)
}

func (h *history) certify(run string, flags ...string) {
	testkit.OK(h.t, writeRun(h.path("runs/"+run)))
	h.keepSignature(h.run(append([]string{"certify", "--run-id", run, "--json"}, flags...)...))
}

func (h *history) keepSignature(answer string) {
	h.signatures = append(h.signatures, firstGroup(`"signature": "(\w+)"`, answer))
}

// seal gets receipts, whose numbers must go on from those of the last turn.
func (h *history) seal(turn string) {
	h.run("psi", "seal", "actions.jsonl", "--output", turn+".receipts")
	for line := range strings.Lines(h.read(turn + ".receipts")) {
		var sealed psi.Sealed
		testkit.OK(h.t, json.Unmarshal([]byte(line), &sealed))
		number := sealed.Receipt.SequenceNumber
		if len(h.receipts) > 0 && number <= slices.Max(h.receipts) {
			h.t.Fatalf("the turn %q gave the receipt number %d after %v", turn, number, h.receipts)
		}
		h.receipts = append(h.receipts, number)
	}
}

// verify checks the evidence of every turn.
func (h *history) verify() {
	h.write("anchor.json", h.run("psi", "anchor"))
	args := []string{"audit", "verify", "--certificates"}
	for _, turn := range h.turns {
		h.run("verify-blob", turn+".blob", "-i", "release")
		h.run("gate", "--run-id", turn, "--audit", "--signer", "review")
		h.run("psi", "verify", "actions.jsonl", "--receipts", turn+".receipts", "--trust-anchor", "anchor.json")
		h.run("audit", "check", turn+".proof")
		h.write("growth.proof", string(testkit.Must(h.command("audit", "prove", "--from", turn+".note").Output())))
		h.run("audit", "check", "growth.proof", "--from", turn+".note")
		args = append(args, "--checkpoint", turn+".note")
	}
	h.says(0, fmt.Sprintf("%d certificate(s)", 2*len(h.turns)), args...)
	recorded := signatureHashes{}
	for line := range strings.Lines(h.run("audit", "log", "--json")) {
		if e, err := audit.ParseEntry([]byte(line)); err == nil { // a torn line gets a warning
			recorded[e.SignatureHash()] = true
		}
	}
	for _, signature := range h.signatures {
		if !recorded.has(signature) {
			h.t.Errorf("the signature %q is not in the chain", signature)
		}
	}
	for _, turn := range h.turns {
		h.run("audit", "prove", "--signature", turn+".blob.sig")
		h.says(exitFailed, "revoked_key", "gate", "--run-id", turn+"-lost", "--json")
		h.says(exitFailed, "is revoked", "sign-blob", "actions.jsonl", "-i", turn+"-lost")
	}
}
