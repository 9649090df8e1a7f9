package audit_test

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var notary = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

func verifierKey() string {
	return testkit.Must(audit.VerifierKey("notary", notary.Public().(ed25519.PublicKey)))
}

// sample returns a chain of the entries, and its checkpoint.
func sample(t testing.TB, entries ...audit.Entry) ([]byte, *audit.Checkpoint) {
	data, head, err := journal.NewGenesis(nil, nil)
	testkit.OK(t, err)
	for _, e := range entries {
		line := testkit.Must(chain.Place(&e, head))
		data, head = append(append(data, '\n'), line...), head.After(line)
	}
	data = append(data, '\n')
	var leaves tree.Stack
	for line := range bytes.Lines(data) {
		leaves.Push(tlog.RecordHash(line[:len(line)-1]))
	}
	return data, testkit.Must(audit.SignCheckpoint(head.Origin, tlog.Tree{N: head.Size, Hash: leaves.Root()}, verifierKey(),
		func(text []byte) ([]byte, error) { return ed25519.Sign(notary, text), nil }))
}

func signed(subject string) audit.Entry {
	return audit.Entry{Event: audit.EventSign, Outcome: audit.OK, Subject: subject}
}

func TestLinesAreCanonical(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	text := func() string {
		pieces := []string{"a", "\n", "\"", `\`, "\x00", "\x7f", "<", "é", "\u2028", "\uffff", "😀", "\xff"}
		var b strings.Builder
		for range random.IntN(6) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	var entries []audit.Entry
	for i := range 200 {
		e := audit.Entry{
			Event: []string{audit.EventSign, audit.EventKey}[i%2], Outcome: audit.OK, Identity: text(), Interceptor: text(),
			Subject: text(), Caller: text(), RequestID: text(), Error: text(), KeyID: text(), Algorithm: interceptor.Algorithm(text()),
		}
		e.SignatureSHA256, e.Opaque = text(), i%3 == 0
		e.Proof = interceptor.Proof{"\uffff": text(), "😀": text(), strings.ToValidUTF8(text(), "?"): text()}
		entries = append(entries, e)
	}
	data, _ := sample(t, entries...)
	for line := range bytes.Lines(data) {
		canonical := jsontext.Value(bytes.Clone(line))
		if err := canonical.Canonicalize(); err != nil || string(canonical)+"\n" != string(line) {
			t.Fatalf("not RFC 8785 (%v):\n%s%s", err, line, canonical)
		}
	}
	if r := testkit.Must(chain.Verify(bytes.NewReader(data), nil, nil)); r.Fault != "" || r.Size != 201 {
		t.Errorf("%+v", r)
	}
}

func TestAnyChangedByteIsCaught(t *testing.T) {
	data, checkpoint := sample(t, signed("a"), signed("b"))
	witnesses := []chain.Sighting{chain.Sighted(checkpoint, "the checkpoint")}
	if r := testkit.Must(chain.Verify(bytes.NewReader(data), witnesses, nil)); r.Fault != "" || r.Vouched != 3 {
		t.Fatalf("%+v", r)
	}
	for i := range data {
		changed := bytes.Clone(data)
		changed[i] ^= 1 << (i % 7)
		if r := testkit.Must(chain.Verify(bytes.NewReader(changed), witnesses, nil)); r.Fault == "" {
			t.Fatalf("byte %d changed unnoticed", i)
		}
	}
}

func TestVerifyNamesHowAFileWasSaved(t *testing.T) {
	data, _ := sample(t, signed("a"), signed("b"))
	for want, damaged := range map[string]string{
		"line 1 (seq 0) ends in CRLF":       strings.ReplaceAll(string(data), "\n", "\r\n"),
		"byte order mark":                   "\ufeff" + string(data),
		"line 2 (seq 1) is not an entry":    strings.Replace(string(data), "\n", "\n\n", 1),
		"line 4 (seq 3) is not an entry":    string(data) + "junk\n",
		"line 4 (seq 3) has seq 0":          string(data) + string(data),
		"the file is empty":                 "",
		"is longer than the limit of 1 MiB": string(data) + strings.Repeat("x", 2<<20),
		"needs a newer sealhost":            strings.Replace(string(data), `"version":1`, `"version":2`, 1),
	} {
		if r := testkit.Must(chain.Verify(strings.NewReader(damaged), nil, nil)); !strings.Contains(r.Fault, want) {
			t.Errorf("got %q, want %q", r.Fault, want)
		}
	}
}

func TestCheckpointIsAC2SPNote(t *testing.T) {
	_, c := sample(t, signed("a"))
	opened, err := note.Open(c.Note, note.VerifierList(testkit.Must(note.NewVerifier(verifierKey()))))
	if err != nil || opened.Text != fmt.Sprintf("%s\n2\n%s\n", c.Origin, c.Root) {
		t.Fatalf("%v: %q", err, c.Note)
	}
	for _, saved := range []string{"\ufeff" + string(c.Note), strings.TrimSpace(string(c.Note)), string(c.Note) + "\n\n"} {
		if !testkit.Must(audit.ParseCheckpoint([]byte(saved))).SignedBy(verifierKey()) {
			t.Errorf("%q does not verify", saved)
		}
	}
	if _, err := audit.ParseCheckpoint(bytes.ReplaceAll(c.Note, []byte("\n"), []byte("\r\n"))); err == nil || !strings.Contains(err.Error(), "CRLF") {
		t.Errorf("got %v", err)
	}
	if testkit.Must(audit.ParseCheckpoint(bytes.Replace(c.Note, []byte("\n2\n"), []byte("\n1\n"), 1))).SignedBy(verifierKey()) {
		t.Error("a changed size verifies")
	}
}

func FuzzCheckpointAndProof(f *testing.F) {
	_, c := sample(f, signed("a"))
	f.Add(c.Note)
	f.Add(fmt.Appendf(nil, `{"seq":1,"entry":"{}","checkpoint":%q,"hashes":[%q]}`, c.Note, c.Root))
	f.Fuzz(func(t *testing.T, data []byte) {
		if parsed, err := audit.ParseCheckpoint(data); err == nil && parsed.SignedBy(verifierKey()) && parsed.Size != c.Size {
			t.Fatalf("another size verifies: %q", data)
		}
		if proof, err := audit.ParseProof(data); err == nil {
			if _, err := proof.Check(func(*audit.Checkpoint) error { return nil }); err != nil && interceptor.KindOf(err) != interceptor.Denied {
				t.Fatal(err)
			}
		}
	})
}
