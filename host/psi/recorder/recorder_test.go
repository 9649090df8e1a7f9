package recorder_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/psi/recorder"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

var errDown = errors.New("the issuer is down")

// A gated issuer asks a function before each seal.
type gated struct {
	*psitest.Issuer
	gate func(context.Context) error
}

func (g gated) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	if err := g.gate(ctx); err != nil {
		return nil, err
	}
	return g.Issuer.Seal(ctx, digest)
}

func down(context.Context) error { return errDown }

func act(t *testing.T, r *recorder.Recorder, n int) {
	for i := range n {
		if _, err := r.Record(recorder.Action{Event: "tool_end", Name: "search", Args: map[string]int{"page": i}}); err != nil {
			t.Error(err)
		}
	}
}

func verify(t *testing.T, issuer *psitest.Issuer, run string, final psi.Hash, records, receipts int) {
	t.Helper()
	file := func(name string) *bytes.Reader {
		return bytes.NewReader(testkit.Must(os.ReadFile(filepath.Join(run, name))))
	}
	report := testkit.Must(psi.Verify(file("records.jsonl"), file("receipts.jsonl"), issuer.Anchor, psi.VerifyOptions{Final: final}))
	if !report.OK || report.Records != records || report.Receipts != receipts {
		t.Errorf("want %d records under %d receipts, got %+v", records, receipts, report)
	}
}

func spooled(dir string) int {
	return len(testkit.Must(filepath.Glob(filepath.Join(dir, ".spool", "*", "*"))))
}

func TestRun(t *testing.T) {
	for finalOnly, receipts := range map[bool]int{false: 301, true: 1} {
		dir, issuer := t.TempDir(), psitest.New(t, false)
		r := testkit.Must(recorder.New(dir, issuer, recorder.Options{FinalOnly: finalOnly}))
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { act(t, r, 100) })
		}
		if _, err := r.Record(recorder.Action{Event: "e", Name: "n", Result: int64(1<<53 + 1)}); interceptor.KindOf(err) != interceptor.Invalid {
			t.Errorf("a bad record: %v", err)
		}
		wg.Wait()
		summary := testkit.Must(r.Close(t.Context()))
		verify(t, issuer, r.Dir(), summary.Final, 301, receipts)
		if _, err := r.Record(recorder.Action{Event: "e", Name: "n"}); err == nil || spooled(dir) != 0 {
			t.Errorf("after Close: %v, with %d in the spool", err, spooled(dir))
		}
	}
}

func TestCloseClosesTheRunOnce(t *testing.T) {
	for name, c := range map[string]struct {
		before  func(*recorder.Recorder)
		records int
		closed  bool
	}{
		"Close alone":   {func(*recorder.Recorder) {}, 3, true},
		"after End":     {func(r *recorder.Recorder) { testkit.Must(r.End("done")) }, 3, true},
		"after Close":   {func(r *recorder.Recorder) { testkit.Must(r.Close(t.Context())) }, 3, true},
		"after Suspend": {func(r *recorder.Recorder) { testkit.Must(r.Suspend(t.Context())) }, 2, false},
	} {
		issuer := psitest.New(t, false)
		r := testkit.Must(recorder.New(t.TempDir(), issuer, recorder.Options{}))
		act(t, r, 2)
		c.before(r)
		testkit.Must(r.Close(t.Context()))
		file := func(name string) *strings.Reader { return strings.NewReader(read(r.Dir(), name)) }
		opts := psi.VerifyOptions{RequireClosed: true}
		report := testkit.Must(psi.Verify(file("records.jsonl"), file("receipts.jsonl"), issuer.Anchor, opts))
		if report.OK != c.closed || report.Records != c.records {
			t.Errorf("%s: %+v", name, report)
		}
	}
}

func TestHungIssuerBlocksNothing(t *testing.T) {
	dir, issuer, hung := t.TempDir(), psitest.New(t, false), make(chan struct{})
	r := testkit.Must(recorder.New(dir, gated{issuer, func(ctx context.Context) error {
		close(hung)
		<-ctx.Done()
		return ctx.Err()
	}}, recorder.Options{MaxSpool: 5}))
	act(t, r, 1)
	<-hung
	act(t, r, 49)
	if n := testkit.Must(recorder.Flush(t.Context(), dir, issuer)); n != 0 || spooled(dir) != 5 {
		t.Errorf("Flush counted %d of a live run, which has %d in the spool", n, spooled(dir))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	summary, err := r.Suspend(ctx)
	if !errors.Is(err, context.Canceled) || len(summary.Unsealed) != 5 || summary.Unsealed[4] != summary.Final {
		t.Fatalf("%+v, %v", summary, err)
	}
	_, _ = r.Suspend(t.Context()) // waits for the background work
	testkit.Must(recorder.Flush(t.Context(), dir, issuer))
	verify(t, issuer, r.Dir(), summary.Final, 50, 5)
}

func TestNextRunSendsWhatWasLeft(t *testing.T) {
	dir, issuer := t.TempDir(), psitest.New(t, false)
	first := testkit.Must(recorder.New(dir, gated{issuer, down}, recorder.Options{Run: "first"}))
	act(t, first, 7)
	summary, err := first.Suspend(t.Context())
	if !errors.Is(err, errDown) || len(summary.Unsealed) != 7 {
		t.Fatalf("%+v, %v", summary, err)
	}
	if n, err := recorder.Flush(t.Context(), dir, gated{issuer, down}); n != 7 || !errors.Is(err, errDown) {
		t.Errorf("Flush: %d, %v", n, err)
	}
	testkit.WriteFile(t, filepath.Join(first.Dir(), "receipts.jsonl"), `{"receipt":{"torn`)
	testkit.Must(testkit.Must(recorder.New(dir, issuer, recorder.Options{})).Suspend(t.Context()))
	verify(t, issuer, first.Dir(), summary.Final, 7, 7)

	for run, want := range map[string]string{"first": "exists", "../out": "plain name", ".spool": "plain name"} {
		if _, err := recorder.New(dir, issuer, recorder.Options{Run: run}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the run %q: %v", run, err)
		}
	}
}

func TestIssuerComesBack(t *testing.T) {
	issuer, back := psitest.New(t, false), make(chan struct{})
	var calls, told atomic.Int64
	r := testkit.Must(recorder.New(t.TempDir(), gated{issuer, func(context.Context) error {
		switch calls.Add(1) {
		case 1, 2:
			return errDown
		case 3:
			close(back)
		}
		return nil
	}}, recorder.Options{OnError: func(error) { told.Add(1) }}))
	act(t, r, 3)
	<-back
	verify(t, issuer, r.Dir(), testkit.Must(r.Suspend(t.Context())).Final, 3, 3)
	if told.Load() != 2 {
		t.Errorf("told of %d failures", told.Load())
	}
}

func TestLinksNoPluginCode(t *testing.T) {
	deps := testkit.Must(exec.Command("go", "list", "-deps", ".", "../client").Output())
	if found := regexp.MustCompile(`.*(grpc|go-plugin|protobuf).*`).Find(deps); found != nil || !bytes.Contains(deps, []byte("host/psi\n")) {
		t.Errorf("the recorder and the client import %q", found)
	}
}

func TestKilledBeforeTheLastRecordWasSpooled(t *testing.T) {
	for _, c := range []struct{ sealed, spooled int }{{0, 0}, {0, 2}, {2, 0}} {
		dir, issuer := t.TempDir(), psitest.New(t, false)
		var calls atomic.Int64
		r := testkit.Must(recorder.New(dir, gated{issuer, func(context.Context) error {
			if calls.Add(1) > int64(c.sealed) {
				return errDown
			}
			return nil
		}}, recorder.Options{}))
		records := c.sealed + c.spooled + 1
		act(t, r, records)
		summary, _ := r.Suspend(t.Context())
		last := testkit.Must(filepath.Glob(filepath.Join(dir, ".spool", "*", "*-"+summary.Final.String())))
		testkit.OK(t, os.Remove(last[0]))
		testkit.Must(recorder.Flush(t.Context(), dir, issuer))
		verify(t, issuer, r.Dir(), summary.Final, records, records)
	}
}
