package psi_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestDemands(t *testing.T) {
	t.Parallel()
	issuer, start := psitest.New(t, false), time.Now().Add(-30*time.Minute).Truncate(time.Second)
	minute := func(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }
	receipt := func(r *psi.Record, at int) string {
		entry := &psi.Entry{ReceiptID: "id", LedgerID: "l", SequenceNumber: int64(2 * at), Digest: r.Digest, Root: psi.Hash(tlog.RecordHash(r.Digest[:])), Time: minute(at)}
		sealed := psi.Sealed{Receipt: testkit.Must(psi.Issue(t.Context(), entry, issuer.Key, nil)), Proof: &psi.Proof{Leaf: r.Digest, TreeSize: 1}}
		return string(testkit.Must(json.Marshal(sealed)))
	}
	chain := psi.Chain{NoSalt: true}
	add := func(text string) *psi.Record { return testkit.Must(chain.Keep(&psi.Input{Text: []byte(text)}))[0] }
	first := add(withResult(`"<script>\u202e"`))
	chain.NoSalt = false
	lookalike := add(`{"event":"run_closed","name":"recorder","result":"done"}`)
	end, other := testkit.Must(chain.End("done")), testkit.Must(new(psi.Chain).End("done"))
	run := evidence{
		records:  []string{string(first.JSON), string(lookalike.JSON), string(end.JSON)},
		receipts: []string{receipt(lookalike, 1), receipt(end, 2), receipt(first, 9)}, anchor: *issuer.Anchor,
	}
	closed := psi.VerifyOptions{RequireClosed: true}
	for _, c := range []struct {
		name, want string
		change     func(*evidence)
	}{
		{"closed", "ok", func(e *evidence) { e.opts = closed }},
		{"both cut", "not_closed@2", func(e *evidence) { e.opts, e.records, e.receipts = closed, e.records[:2], e.receipts[:1] }},
		{"end unsealed", "uncovered@3 not_closed@3", func(e *evidence) { e.opts, e.receipts = closed, e.receipts[:1] }},
		{"another run's end", "inserted@3", func(e *evidence) { e.opts, e.records[2], e.receipts[1] = closed, string(other.JSON), receipt(other, 2) }},
		{"sealed again later", "ok", func(e *evidence) { e.opts.SealedBefore = minute(2) }},
		{"the end is late", "sealed_late@3", func(e *evidence) { e.opts.SealedBefore = minute(1) }},
		{"all is late", "sealed_late@1", func(e *evidence) { e.opts.SealedBefore = start }},
		{"salt", "not_salted@1", func(e *evidence) { e.opts.RequireSalt = true }},
	} {
		if got := run.verdict(c.change); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}

	page := func(records []string) string {
		file := func(lines []string) *strings.Reader { return strings.NewReader(strings.Join(lines, "\n")) }
		var out strings.Builder
		testkit.OK(t, testkit.Must(psi.Verify(file(records), file(run.receipts), issuer.Anchor, psi.VerifyOptions{Timeline: true})).WriteHTML(&out, "r"))
		return out.String()
	}
	for want, records := range map[string][]string{
		`&lt;script&gt;\u202e`:               run.records,
		"Receipt number 2, through record 2": run.records,
		"Something was left out":             slices.Delete(slices.Clone(run.records), 1, 2),
		"not checked":                        {run.records[0], "<script>"},
	} {
		got := page(records)
		if !strings.Contains(got, want) {
			t.Errorf("want %s in\n%s", want, got)
		}
		if strings.Contains(got, "<script") {
			t.Errorf("there is a script in\n%s", got)
		}
	}
}
