package psi_test

import (
	"bytes"
	"encoding/hex"
	stdjson "encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// evidence is the lines of the two files, and what they are checked with.
type evidence struct {
	records, receipts []string
	anchor            psi.TrustAnchor
	opts              psi.VerifyOptions
	final             psi.Hash
}

func sealRun(t testing.TB, issuer *psitest.Issuer, n int, chained bool) *evidence {
	e := &evidence{anchor: *issuer.Anchor}
	var chain psi.Chain
	for i := range n {
		r := testkit.Must(psi.ParseRecord([]byte(withResult(fmt.Sprint(i + 1)))))
		if chained {
			r = testkit.Must(chain.Add(r))
		}
		receipt := testkit.Must(issuer.Seal(t.Context(), r.Digest.Digest()))
		line := testkit.Must(json.Marshal(psi.Sealed{Receipt: receipt, Proof: testkit.Must(issuer.ReceiptProof(t.Context(), receipt.ID))}))
		e.records, e.receipts, e.final = append(e.records, string(r.JSON)), append(e.receipts, string(line)), r.Digest
	}
	return e
}

// verdict verifies a changed copy, and lists each problem as reason@record.
func (e evidence) verdict(change func(*evidence)) string {
	e.records, e.receipts, e.anchor.Keys = slices.Clone(e.records), slices.Clone(e.receipts), slices.Clone(e.anchor.Keys)
	change(&e)
	file := func(lines []string) *strings.Reader { return strings.NewReader(strings.Join(lines, "\n")) }
	report := testkit.Must(psi.Verify(file(e.records), file(e.receipts), &e.anchor, e.opts))
	if report.OK {
		return "ok"
	}
	var found []string
	for _, p := range report.Problems {
		found = append(found, fmt.Sprintf("%s@%d", p.Reason, p.Record))
	}
	return strings.Join(found, " ")
}

func alter(n int) func(*evidence) {
	return func(e *evidence) { e.records[n-1] = strings.Replace(e.records[n-1], `"n"`, `"m"`, 1) }
}

func drop(from, to int) func(*evidence) {
	return func(e *evidence) { e.records = slices.Delete(e.records, from-1, to) }
}

func move(from, to int) func(*evidence) {
	return func(e *evidence) {
		line := e.records[from-1]
		e.records = slices.Insert(slices.Delete(e.records, from-1, from), to-1, line)
	}
}

func TestTamperedRecords(t *testing.T) {
	issuer := psitest.New(t, false)
	each, loose := sealRun(t, issuer, 8, true), sealRun(t, issuer, 8, false)
	final := *each
	final.receipts = each.receipts[7:]
	cutBoth := func(e *evidence) { e.records, e.receipts = e.records[:6], e.receipts[:min(6, len(e.receipts))] }
	for _, c := range []struct {
		name               string
		change             func(*evidence)
		each, final, loose string
	}{
		{"untouched", func(e *evidence) { e.opts.Final = e.final }, "ok", "ok", "ok"},
		{"receipts shuffled", func(e *evidence) { slices.Reverse(e.receipts); e.receipts = append(e.receipts, e.receipts[0]) }, "ok", "ok", "ok"},
		{"altered", alter(4), "altered@4", "broken_chain@4 uncovered@1", "altered@4"},
		{"first altered", alter(1), "altered@1", "broken_chain@1 uncovered@1", "altered@1"},
		{"last altered", alter(8), "altered@8", "broken_chain@8 uncovered@1", "altered@8"},
		{"left out", drop(4, 5), "left_out@4", "broken_chain@3 uncovered@1", "left_out@4"},
		{"first left out", drop(1, 1), "left_out@1", "left_out@1", "left_out@1"},
		{"last left out", drop(8, 8), "left_out@0", "broken_chain@7 uncovered@1", "left_out@0"},
		{"moved down", move(2, 6), "moved@6", "moved@6", "moved@6"},
		{"moved to the top", move(5, 1), "moved@1", "moved@1", "moved@1"},
		{"repeated", func(e *evidence) { e.records = slices.Insert(e.records, 3, e.records[2]) }, "inserted@4", "inserted@4", "uncovered@4"},
		{"forged", func(e *evidence) { e.records = slices.Insert(e.records, 3, withResult("0")) }, "uncovered@4", "uncovered@4", "uncovered@4"},
		{"appended", func(e *evidence) { e.records = append(e.records, withResult("0")) }, "uncovered@9", "uncovered@9", "uncovered@9"},
		{"left out with its receipt", func(e *evidence) {
			drop(4, 4)(e)
			if len(e.receipts) > 1 {
				e.receipts = slices.Delete(e.receipts, 3, 4)
			}
		}, "left_out@4", "broken_chain@3 uncovered@1", "ok"},
		{"both cut", cutBoth, "ok", "broken_chain@6 uncovered@1", "ok"},
		{"both cut, with the final digest", func(e *evidence) { cutBoth(e); e.opts.Final = e.final },
			"final_mismatch@6", "broken_chain@6 uncovered@1 final_mismatch@6", "final_mismatch@6"},
		{"no receipts", func(e *evidence) { e.receipts = nil }, "uncovered@1", "uncovered@1", "uncovered@1"},
		{"no records", drop(1, 8), "malformed@0", "malformed@0", "malformed@0"},
	} {
		got := [3]string{each.verdict(c.change), final.verdict(c.change), loose.verdict(c.change)}
		if want := [3]string{c.each, c.final, c.loose}; got != want {
			t.Errorf("%s: got %q, want %q", c.name, got, want)
		}
	}
	second := sealRun(t, issuer, 2, true)
	if got := each.verdict(func(e *evidence) {
		e.records, e.receipts = append(e.records, second.records...), append(e.receipts, second.receipts...)
	}); got != "inserted@9" {
		t.Errorf("two runs in a file: %s", got)
	}
}

// Every list of up to four out of three records is tried, and only the run passes.
func TestOnlyTheRunPasses(t *testing.T) {
	issuer := psitest.New(t, false)
	each := sealRun(t, issuer, 3, true)
	final := *each
	final.receipts = each.receipts[2:]
	for _, e := range []*evidence{each, &final, sealRun(t, issuer, 3, false)} {
		var try func(records []string)
		try = func(records []string) {
			if got := e.verdict(func(e *evidence) { e.records = records }); (got == "ok") != slices.Equal(records, e.records) {
				t.Errorf("%q: %s", records, got)
			}
			for i := 0; i < len(e.records) && len(records) < 4; i++ {
				try(append(records, e.records[i]))
			}
		}
		try(nil)
	}
}

func TestTamperedReceipts(t *testing.T) {
	e := sealRun(t, psitest.New(t, true), 4, true)
	e.receipts = e.receipts[3:]
	edit := func(pattern, with string) func(*evidence) {
		return func(e *evidence) { e.receipts[0] = regexp.MustCompile(pattern).ReplaceAllString(e.receipts[0], with) }
	}
	status := func(i int, status string, until time.Duration) func(*evidence) {
		return func(e *evidence) {
			e.anchor.Keys[i].Status, e.anchor.Keys[i].ValidUntil = status, time.Now().Add(until)
		}
	}
	for i, c := range []struct {
		change func(*evidence)
		want   string
	}{
		{func(e *evidence) { e.opts.RequireHybrid = true }, "ok"},
		{func(e *evidence) {
			e.receipts[0] = regexp.MustCompile(`"(signature|leaf)":"\w+"`).ReplaceAllStringFunc(e.receipts[0], func(m string) string {
				name, value, _ := strings.Cut(m, ":")
				return name + " : " + strings.ToUpper(value)
			})
		}, "ok"},
		{edit(`"pq_(key_id|signature)":"\w+",`, ""), "bad_signature@4"},
		{edit(`"sequence_number":4`, `"sequence_number":5`), "bad_signature@4"},
		{edit(`"schema"`, `"approved":true,"schema"`), "bad_signature@4"},
		{edit(`"merkle_profile":"[^"]+",`, ""), "malformed@4"},
		{edit(`"sequence_number":4,`, ""), "malformed@4"},
		{edit(`"leaf_index":3,"tree_size":4`, `"leaf_index":5,"tree_size":6`), "ok"}, // the same path: a tree's size is not signed
		{edit(`"leaf_index":3`, `"leaf_index":2`), "bad_proof@4"},
		{edit(`"audit_path":\["\w+",`, `"audit_path":[`), "bad_proof@4"},
		{edit(`,"proof":.*`, "}"), "bad_proof@4"},
		{status(0, "retired", time.Hour), "ok"},
		{status(0, "retired", -time.Minute), "key_not_valid@4"},
		{status(0, "revoked", time.Hour), "revoked_key@4"},
		{status(1, "compromised", time.Hour), "revoked_key@4"},
		{func(e *evidence) { e.anchor.Keys[0].ValidFrom = time.Now().Add(time.Minute) }, "key_not_valid@4"},
		{func(e *evidence) { e.anchor.Keys = e.anchor.Keys[:1] }, "unknown_key@4"},
		{func(e *evidence) { e.anchor.Keys[1] = psitest.New(t, true).Anchor.Keys[1] }, "bad_signature@4"},
		{func(e *evidence) { e.anchor.Keys[0] = psitest.New(t, false).Anchor.Keys[0] }, "bad_signature@4"},
	} {
		if got := strings.TrimSuffix(e.verdict(c.change), " uncovered@1"); got != c.want {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestEveryByteOfAReceiptCounts(t *testing.T) {
	e := sealRun(t, psitest.New(t, false), 2, true)
	e.receipts = e.receipts[1:]
	for i := range strings.Index(e.receipts[0], `"root"`) {
		changed := []byte(e.receipts[0])
		changed[i] ^= 1
		if e.verdict(func(e *evidence) { e.receipts[0] = string(changed) }) == "ok" {
			t.Errorf("byte %d is not checked: %s", i, changed)
		}
	}
}

// lone returns the line of a receipt that is alone in its window.
func lone(t *testing.T, issuer *psitest.Issuer, record string, entry psi.Entry) string {
	entry.Digest = testkit.Must(psi.ParseRecord([]byte(record))).Digest
	entry.Root, entry.ReceiptID = psi.Hash(tlog.RecordHash(entry.Digest[:])), "id"
	receipt := testkit.Must(psi.Issue(t.Context(), &entry, issuer.Key, nil))
	return string(testkit.Must(json.Marshal(psi.Sealed{Receipt: receipt, Proof: &psi.Proof{Leaf: entry.Digest, TreeSize: 1}})))
}

func TestWhatAnIssuerShouldNotSign(t *testing.T) {
	issuer, now := psitest.New(t, false), time.Now()
	for _, c := range []struct {
		second psi.Entry
		hybrid bool
		want   string
	}{
		{psi.Entry{SequenceNumber: 9, Time: now}, false, "ok"},
		{psi.Entry{SequenceNumber: 1, Time: now, LedgerID: "replica"}, false, "ok"},
		{psi.Entry{SequenceNumber: 1, Time: now}, false, "ledger_conflict@0"},
		{psi.Entry{SequenceNumber: 2, Time: now}, false, "ledger_conflict@0"},
		{psi.Entry{SequenceNumber: 9, Time: now.Add(time.Hour)}, false, "not_yet_valid@2 uncovered@2"},
		{psi.Entry{SequenceNumber: 9, Time: now}, true, "not_hybrid@1 not_hybrid@2 uncovered@1"},
	} {
		e := evidence{records: []string{withResult("1"), withResult("2")}, anchor: *issuer.Anchor}
		e.receipts = []string{lone(t, issuer, e.records[0], psi.Entry{SequenceNumber: 1, Time: now}), lone(t, issuer, e.records[1], c.second)}
		if got := e.verdict(func(e *evidence) { e.opts.RequireHybrid = c.hybrid }); got != c.want {
			t.Errorf("%+v: got %s, want %s", c.second, got, c.want)
		}
	}
}

func TestUnknownMembersAreKeptAndSigned(t *testing.T) {
	issuer, h := psitest.New(t, false), strings.Repeat("AB", 32)
	body := jsontext.Value(fmt.Sprintf(`{"schema":"PSI-SEAL/1.0.0","receipt_id":"r","decision_hash":%q,"prev_hash":%[1]q,"merkle_root":%[1]q,
		"sequence_number":7,"merkle_profile":"RFC6962-SHA256","issued_at":%q,"key_id":"classical","anchor":{"z":1.0,"a":null}}`, h, time.Now().Format(time.RFC3339)))
	testkit.OK(t, body.Canonicalize())
	signature := hex.EncodeToString(testkit.Must(issuer.Key.Sign(t.Context(), "", body)))
	var first, second psi.Receipt
	testkit.OK(t, json.Unmarshal([]byte(`{"signature":"`+signature+`",`+string(body[1:])), &first))
	testkit.OK(t, stdjson.Unmarshal(testkit.Must(stdjson.Marshal(first)), &second))
	testkit.OK(t, issuer.Anchor.Check(&second))
}

func TestBadAnchors(t *testing.T) {
	good := string(testkit.Must(json.Marshal(psitest.New(t, false).Anchor)))
	saved := "\ufeff" + regexp.MustCompile(`"valid_from":"[^"]+"`).ReplaceAllString(good, `"valid_from":"2026-01-02 05:00:00+0200","valid_until":null`) + "\r\n"
	if from := testkit.Must(psi.ReadTrustAnchor(strings.NewReader(saved))).Keys[0].ValidFrom; !from.Equal(time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)) {
		t.Errorf("valid_from is %v", from)
	}
	for text, want := range map[string]string{
		"":                                     "empty",
		good + good:                            "more after its end",
		strings.Replace(good, "-v1", "-v2", 1): "its spec",
		strings.Replace(good, `"public_key":"`, `"public_key":"00`, 1): "not a raw Ed25519 key",
		strings.Replace(good, `"active"}`, `"Retired"}`, 1):            "needs valid_until",
		strings.Replace(good, `"valid_from":"`, `"valid_from":"x`, 1):  "valid_from",
	} {
		if _, err := psi.ReadTrustAnchor(strings.NewReader(text)); interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzVerify(f *testing.F) {
	e := sealRun(f, psitest.New(f, false), 3, true)
	f.Add(strings.Join(e.records, "\n"), strings.Join(e.receipts, "\n"), testkit.Must(json.Marshal(&e.anchor)))
	f.Fuzz(func(t *testing.T, records, receipts string, text []byte) {
		anchor, err := psi.ReadTrustAnchor(bytes.NewReader(text))
		if err != nil {
			return
		}
		report, err := psi.Verify(strings.NewReader(records), strings.NewReader(receipts), anchor, psi.VerifyOptions{})
		if err != nil || report.OK != (len(report.Problems) == 0) {
			t.Fatalf("%+v, %v", report, err)
		}
	})
}
