//go:build upgrade

package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	twoActions = `{"event": "tool_end", "name": "refund", "result": 18.5}
{"event": "decision", "name": "approve", "result": true}
`
)

// A fleet is upgraded one machine at a time, and may be rolled back. So the two
// builds take turns on one workspace, and each checks all that was written so far.
func TestUpgradeAndRollBack(t *testing.T) {
	t.Parallel()
	released := testkit.ReleasedBin(t)
	h := &history{workspace: newWorkspace(t)}
	h.bin = released
	h.setUp()
	for _, turn := range []struct{ name, writer, reader string }{
		{"released", released, binDir},
		{"upgraded", binDir, released},
		{"rolled-back", released, binDir},
		{"upgraded-again", binDir, released},
	} {
		t.Logf("turn %q: %s writes", turn.name, turn.writer)
		h.bin = turn.writer
		h.work(turn.name)
		h.verify()

		t.Logf("turn %q: %s reads", turn.name, turn.reader)
		h.bin = turn.reader
		h.verify()
		h.verifyRevocations()
	}
}

// A history is a workspace, and what was released from it in each turn.
type history struct {
	*workspace
	turns      []string
	signatures []string
	receipts   []int64 // their sequence numbers
	chain      string  // its whole lines after the last turn
}

func (h *history) setUp() {
	h.configure("[audit]\nidentity = \"notary\"\n[psi]\nidentity = \"issuer\"")
	h.run("key", "generate", "notary", "--usage", "checkpoint")
	h.run("key", "generate", "issuer")
	h.run("key", "generate", "release")
	h.run("key", "generate", "release@pqc")
	h.env = append(h.env, "PQC_ENABLED=true")
	h.run("key", "generate", "review@pqc")
	h.run("key", "generate", "review", "--algorithm", "ECDSA-P256-SHA256")
	h.write("actions.jsonl", twoActions)
}

// work adds one of everything to the workspace, in files named after the turn.
// It ends as a crash would, so the next turn begins by mending the other build's logs.
func (h *history) work(turn string) {
	h.write(turn+".blob", turn)
	h.keepSignature(h.run("sign-blob", turn+".blob", "-i", "release", "--json"))
	h.certify(turn, "-i", "release", "-i", "review")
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

	chain := h.read(chainFile)
	if !strings.HasPrefix(chain, h.chain) {
		h.t.Fatalf("the turn %q changed earlier lines of the chain", turn)
	}
	h.chain = chain
	h.write(chainFile, chain+`{"algorithm":"ED2`)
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

// verify checks the evidence of every turn, and adds nothing to the record.
func (h *history) verify() {
	h.write("anchor.json", h.run("psi", "anchor"))
	args := []string{"audit", "verify", "--certificates"}
	for _, turn := range h.turns {
		h.run("verify-blob", turn+".blob", "-i", "release")
		h.run("gate", "--run-id", turn, "--audit", "--signer", "release", "--signer", "review")
		h.run("psi", "verify", "actions.jsonl", "--receipts", turn+".receipts", "--trust-anchor", "anchor.json")
		h.run("audit", "check", turn+".proof")
		h.write("growth.proof", h.run("audit", "prove", "--from", turn+".note"))
		h.run("audit", "check", "growth.proof", "--from", turn+".note")
		args = append(args, "--checkpoint", turn+".note")
	}
	report := h.run(args...)
	for _, want := range []string{"unfinished write", fmt.Sprintf("%d certificate(s)", 2*len(h.turns))} {
		if !strings.Contains(report, want) {
			h.t.Errorf("audit verify did not say %q:\n%s", want, report)
		}
	}
	if got, want := strings.Count(h.read(chainFile), `"event":"recovered"`), len(h.turns)-1; got != want {
		h.t.Errorf("the chain has %d recoveries, want %d", got, want)
	}
	recorded := h.recorded()
	for _, signature := range h.signatures {
		if !recorded.has(signature) {
			h.t.Errorf("the signature %q is not in the chain", signature)
		}
	}
}

// verifyRevocations checks that a key stays revoked, whichever build revoked it.
func (h *history) verifyRevocations() {
	for _, turn := range h.turns {
		h.says(exitFailed, "revoked_key", "gate", "--run-id", turn+"-lost", "--json")
	}
	// A refusal is an entry, which would mend the torn line before the next turn.
	spare := newWorkspace(h.t)
	spare.bin, spare.env = h.bin, h.env
	testkit.CopyTree(h.t, spare.dir, h.dir)
	for _, turn := range h.turns {
		spare.says(exitFailed, "is revoked", "sign-blob", turn+".blob", "-i", turn+"-lost")
	}
}
