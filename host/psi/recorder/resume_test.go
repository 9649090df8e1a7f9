package recorder_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/psi/recorder"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func read(path ...string) string { return string(testkit.Must(os.ReadFile(filepath.Join(path...)))) }

func TestResumeAfterAKill(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage  func(records string) string
		records int
	}{
		"whole":      {func(records string) string { return records }, 6},
		"no newline": {func(records string) string { return records[:len(records)-1] }, 6},
		"torn":       {func(records string) string { return records + `{"event":"torn` }, 7},
	} {
		dir, issuer := t.TempDir(), psitest.New(t, false)
		first := testkit.Must(recorder.New(dir, gated{issuer, down}, recorder.Options{Run: "r"}))
		act(t, first, 3)
		_, _ = first.Suspend(t.Context())
		testkit.OK(t, os.RemoveAll(filepath.Join(dir, ".spool")))
		testkit.WriteFile(t, filepath.Join(first.Dir(), "records.jsonl"), c.damage(read(first.Dir(), "records.jsonl")))

		second := testkit.Must(recorder.New(dir, issuer, recorder.Options{Run: "r", Resume: true}))
		act(t, second, 2)
		testkit.Must(second.End("done"))
		testkit.Must(second.End("done"))
		verify(t, issuer, second.Dir(), testkit.Must(second.Suspend(t.Context())).Final, c.records, c.records)
		if held := strings.Contains(read(second.Dir(), "records.jsonl"), `{\"event\":\"torn`); held != (name == "torn") {
			t.Errorf("%s: a marker holds the torn line: %v", name, held)
		}
	}
}

func TestAlteredRunIsNotResumed(t *testing.T) {
	t.Parallel()
	dir, issuer := t.TempDir(), psitest.New(t, false)
	r := testkit.Must(recorder.New(dir, issuer, recorder.Options{Run: "r"}))
	act(t, r, 2)
	testkit.Must(r.Suspend(t.Context()))
	testkit.WriteFile(t, filepath.Join(r.Dir(), "records.jsonl"), strings.Replace(read(r.Dir(), "records.jsonl"), "search", "delete", 1))
	_, err := recorder.New(dir, issuer, recorder.Options{Run: "r", Resume: true})
	testkit.ErrorHas(t, err, "line 2: its prev")
}

func TestFlushSealsNothingTwice(t *testing.T) {
	t.Parallel()
	dir, issuer := t.TempDir(), psitest.New(t, false)
	r := testkit.Must(recorder.New(dir, issuer, recorder.Options{Run: "r"}))
	act(t, r, 2)
	final := testkit.Must(r.Suspend(t.Context())).Final
	// A kill came after the receipt was written, and before its digest left the spool.
	testkit.WriteFile(t, filepath.Join(dir, ".spool", "r", "000000000002-"+final.String()), "")
	testkit.Must(recorder.Flush(t.Context(), dir, issuer))
	verify(t, issuer, r.Dir(), final, 2, 2)
}

// A proofless issuer seals, and gives no proofs.
type proofless struct {
	gated
	err error
}

func (p proofless) ReceiptProof(context.Context, string) (*psi.Proof, error) { return nil, p.err }

func TestReceiptOutlivesAMissingProof(t *testing.T) {
	t.Parallel()
	for _, gone := range []bool{false, true} {
		dir, issuer := t.TempDir(), psitest.New(t, false)
		var seals atomic.Int64
		counted := gated{issuer, func(context.Context) error { seals.Add(1); return nil }}
		r := testkit.Must(recorder.New(dir, proofless{counted, errDown}, recorder.Options{}))
		act(t, r, 1)
		summary, _ := r.Suspend(t.Context())
		want := int64(1)
		if gone {
			_, _ = recorder.Flush(t.Context(), dir, proofless{counted, interceptor.Errorf(interceptor.NotFound, "no such receipt")})
			if aside := read(r.Dir(), "unproved.jsonl"); !strings.Contains(aside, `"sequence_number":1,`) {
				t.Errorf("set aside: %s", aside)
			}
			want = 2
		}
		testkit.Must(recorder.Flush(t.Context(), dir, counted))
		verify(t, issuer, r.Dir(), summary.Final, 1, 1)
		if seals.Load() != want {
			t.Errorf("sealed %d times, want %d", seals.Load(), want)
		}
	}
}

// gappy seals whole batches, and loses the first proof of each.
type gappy struct{ *psitest.Issuer }

func (g gappy) SealBatch(ctx context.Context, digests []psi.Hash) (all []psi.Sealed, err error) {
	for _, digest := range digests {
		receipt := testkit.Must(g.Seal(ctx, digest.Digest()))
		all = append(all, psi.Sealed{Receipt: receipt, Proof: testkit.Must(g.ReceiptProof(ctx, receipt.ID))})
	}
	all[0].Proof = nil
	return all, errDown
}

func TestNoReceiptOfAFailedBatchIsSealedAgain(t *testing.T) {
	t.Parallel()
	dir, issuer := t.TempDir(), psitest.New(t, false)
	r := testkit.Must(recorder.New(dir, gated{issuer, down}, recorder.Options{}))
	act(t, r, 5)
	summary, _ := r.Suspend(t.Context())
	if _, err := recorder.Flush(t.Context(), dir, gappy{issuer}); err == nil {
		t.Error("a batch with a lost proof did not fail")
	}
	testkit.Must(recorder.Flush(t.Context(), dir, gated{issuer, down})) // it gives only proofs
	verify(t, issuer, r.Dir(), summary.Final, 5, 5)
}
