//go:build peers || upgrade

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

		lines := strings.SplitAfter(w.read(chainFile), "\n")
		w.write(chainFile, strings.Join(lines[:4], ""))
		w.says(exitFailed, "was cut", "audit", "verify")
		w.says(exitFailed, "the tail was cut: the chain has 4 lines, but the mirror covers 5", "audit", "verify", "--mirror")

		for _, identity := range []string{"first", "second"} {
			w.says(0, "restored", "audit", "restore")
			w.run("key", "generate", identity)
			w.run("sign-blob", "blob", "-i", identity)
			w.run("audit", "verify", "--mirror", "--certificates", "--checkpoint", "kept.note")
			w.says(0, lines[3], "audit", "log", "--json")
			w.run("gate", "--run-id", "r", "--audit")
			testkit.OK(t, os.Remove(w.path(chainFile)))
			w.says(exitUnfinished, "audit restore", "sign-blob", "blob", "-i", identity)
		}
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit")))
		w.says(0, "restored", "audit", "restore") // the mark outside the folder has the origin
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit")))
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit.mark")))
		w.run("audit", "verify", "--mirror", "--checkpoint", "kept.note")
	})

	t.Run("a restored chain", func(t *testing.T) {
		w := mirrored(t, m, m.LockedBucket(t), true)
		testkit.OK(t, writeRun(w.path("runs/r")))
		w.run("certify", "--run-id", "r")
		origin := strings.TrimSpace(w.read(".aes/audit/audit_chain.jsonl.origin"))
		testkit.OK(t, os.RemoveAll(w.path(".aes/audit")))
		w.run("audit", "restore")

		// Its last lines were under no checkpoint. They get one, once.
		w.says(exitFailed, "under no checkpoint of notary yet", "gate", "--run-id", "r", "--audit")
		w.run("audit", "checkpoint")
		w.run("audit", "checkpoint")
		w.run("gate", "--run-id", "r", "--audit")
		if log := w.run("audit", "log", "--subject", origin+"@4"); strings.Count(log, "\n") != 1 {
			t.Errorf("checkpoints of the restored chain:\n%s", log)
		}
		w.says(exitUsage, "is whole, and is sealhost/", "audit", "restore", "--origin", origin)

		archive := ".aes/audit/archive/" + strings.TrimPrefix(origin, "sealhost/")
		testkit.OK(t, os.Remove(w.path(archive+"/checkpoint")))
		testkit.OK(t, os.RemoveAll(w.path(archive+"/checkpoints")))
		w.write(archive+"/audit_chain.jsonl", strings.Replace(w.read(archive+"/audit_chain.jsonl"), `"subject":"r"`, `"subject":"x"`, 1))
		w.says(0, "is not the chain that was archived", "audit", "checkpoint")
		w.says(exitFailed, "history was rewritten", "audit", "verify")
		w.run("audit", "restore")
		w.run("audit", "verify", "--mirror", "--certificates")

		// A new bucket gets only the live chain.
		w.write("hsm/config.toml", mirrorSettings(m, m.LockedBucket(t), true))
		w.run("audit", "mirror")
		w.says(0, "which the mirror lacks", "audit", "verify", "--mirror")
	})

	t.Run("a mirror that lags", func(t *testing.T) {
		w := mirrored(t, m, m.LockedBucket(t), false)
		settings := w.read("hsm/config.toml")
		w.write("hsm/config.toml", "")
		w.run("sign-blob", "blob")
		w.write("hsm/config.toml", settings)
		w.write(chainFile, strings.Replace(w.read(chainFile), "system_id", "system_ix", 1))
		w.says(0, "the mirror lagged: lines 4 to at least 4", "audit", "restore")
	})

	t.Run("a mirror that loses its tail", func(t *testing.T) {
		bucket := m.LockedBucket(t)
		w := newWorkspace(t)
		w.env = append(w.env, m.Env...)
		w.configure(strings.Replace(mirrorSettings(m, bucket, true), "COMPLIANCE", "GOVERNANCE", 1))
		w.run("key", "generate", "system_id")
		w.run("key", "generate", "notary")
		versions := testkit.Must(m.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &bucket})).Versions
		last := versions[len(versions)-1]
		testkit.Must(m.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{
			Bucket: &bucket, Key: last.Key, VersionId: last.VersionId, BypassGovernanceRetention: new(true),
		}))
		w.says(exitFailed, "it took 3, and now has 2", "audit", "verify", "--mirror")
		w.says(exitFailed, "it took 3, and now has 2", "doctor")
		w.says(0, "sending the chain again", "audit", "mirror")
		w.says(0, "lags by 0", "audit", "verify", "--mirror")
		w.says(0, "level with the chain", "doctor")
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
