//go:build peers

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func mirrorSettings(m *peers.MinIO, bucket string, required bool) string {
	return fmt.Sprintf(`[audit]
identity = "notary"
[audit.mirror]
plugin = "s3"
required = %v
config = { bucket = %q, endpoint = %q, path_style = true, mode = "COMPLIANCE", retain_days = 1 }
`, required, bucket, m.Endpoint)
}

func mirrored(t *testing.T, m *peers.MinIO, bucket string, required bool) *workspace {
	w := newWorkspace(t)
	w.env = append(w.env, m.Env...)
	w.configure(mirrorSettings(m, bucket, required))
	w.write("blob", "text")
	w.run("key", "generate", "system_id")
	w.run("key", "generate", "notary")
	return w
}

func TestPeerMirror(t *testing.T) {
	m := peers.StartMinIO(t)

	t.Run("a bucket without the lock", func(t *testing.T) {
		bucket := m.PlainBucket(t)
		strict := mirrored(t, m, bucket, true)
		strict.says(exitUnfinished, "Object Lock", "sign-blob", "blob")
		strict.says(0, "is withheld", "audit", "log", "--outcome", "failed")
		if _, err := os.Stat(strict.path("blob.sig")); err == nil {
			t.Error("a signature was released")
		}

		lax := mirrored(t, m, bucket, false)
		lax.says(0, "lag=4", "sign-blob", "blob")
		lax.write("hsm/config.toml", mirrorSettings(m, m.LockedBucket(t), false))
		lax.says(0, "lags by 4", "audit", "verify", "--mirror")
		lax.run("audit", "mirror")
		lax.says(0, "lags by 0", "audit", "verify", "--mirror")
	})

	t.Run("restore", func(t *testing.T) {
		w := mirrored(t, m, m.LockedBucket(t), true)
		testkit.OK(t, writeRun(w.path("runs/r")))
		w.run("certify", "--run-id", "r")
		w.write("kept.note", w.run("audit", "checkpoint"))
		w.says(exitUsage, "is whole", "audit", "restore")

		const chain = ".aes/audit/audit_chain.jsonl"
		lines := strings.SplitAfter(w.read(chain), "\n")
		w.write(chain, strings.Join(lines[:4], ""))
		w.run("audit", "verify")
		w.says(exitFailed, "the tail was cut: the chain has 4 lines, but the mirror covers 5", "audit", "verify", "--mirror")

		for range 2 {
			w.says(0, "restored", "audit", "restore")
			w.run("sign-blob", "blob")
			w.run("audit", "verify", "--mirror", "--certificates", "--checkpoint", "kept.note")
			w.says(0, lines[3], "audit", "log", "--json")
			w.run("gate", "--run-id", "r", "--audit")
			testkit.OK(t, os.Remove(w.path(chain)))
			w.says(exitUnfinished, "audit restore", "sign-blob", "blob")
		}
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit")))
		w.says(exitUsage, "pass --origin", "audit", "restore")
		w.run("audit", "verify", "--mirror", "--checkpoint", "kept.note")
	})

	t.Run("tampering in the bucket", func(t *testing.T) {
		bucket := m.LockedBucket(t)
		w := mirrored(t, m, bucket, true)
		objects := testkit.Must(m.Client.ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &bucket})).Contents
		testkit.Must(m.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &bucket, Key: objects[0].Key}))
		w.says(exitFailed, *objects[0].Key+" has a delete marker", "audit", "verify", "--mirror")
		testkit.Must(m.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &bucket, Key: objects[1].Key, Body: strings.NewReader("forged\n")}))
		w.says(exitFailed, *objects[1].Key+" has a second version", "audit", "verify", "--mirror")

		// The locked versions are still there.
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit")))
		w.says(0, "restored 3 lines", "audit", "restore")
	})
}

func TestPeerReplicasShareKeysAndBucket(t *testing.T) {
	m, first, second := peers.StartMinIO(t), newWorkspace(t), newWorkspace(t)
	first.env = append(first.env, m.Env...)
	first.withSoftHSM("hsm-release", "hsm-issuer", "notary")
	first.configure(mirrorSettings(m, m.LockedBucket(t), true) + "[psi]\nidentity = \"hsm-issuer\"")
	token := first.allowCaller()
	second.env = first.env

	agent := newWorkspace(t)
	agent.env = append(agent.env, "SEALHOST_TOKEN="+token)
	agent.write("actions.jsonl", `{"event": "decision", "name": "approve", "result": true}`)
	ledgers := map[string]bool{}
	for w, s := range map[*workspace]*serving{first: first.serve(), second: second.serve()} {
		client := newSigningClient("hsm-release", token)
		for range 10 {
			client.sign(s.url)
		}
		// Each replica is an issuer of its own, under the one anchor.
		agent.run("psi", "seal", "actions.jsonl", "--server", s.url, "--output", "receipts.jsonl")
		agent.write("anchor.json", first.run("psi", "anchor"))
		agent.run("psi", "verify", "actions.jsonl", "--receipts", "receipts.jsonl", "--trust-anchor", "anchor.json")
		ledgers[firstGroup(`"ledger_id":"(.*?)"`, agent.read("receipts.jsonl"))] = true
		s.kill()
		client.allRecorded(w)
	}
	for _, w := range []*workspace{first, second} {
		if out := w.run("audit", "verify", "--mirror"); strings.Count(out, "mirrored chain") != 2 || !strings.Contains(out, "lags by 0") || len(ledgers) != 2 {
			t.Errorf("%d ledgers, and:\n%s", len(ledgers), out)
		}
	}
}
