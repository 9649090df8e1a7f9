package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Processes seal side by side, and most are killed on the way. Every receipt that
// came out must then stand in the one ledger, under its own number.
func TestPSISealSurvivesKills(t *testing.T) {
	const workers, rounds, records = 3, 8, 100
	dir := t.TempDir()
	run := func(ctx context.Context, stdin string, args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(binDir, "sealhost"), args...)
		cmd.Dir, cmd.Env, cmd.Stdin = dir, []string{"HOME=" + dir, "TMPDIR=" + os.TempDir()}, strings.NewReader(stdin)
		return cmd.Run()
	}
	testkit.OK(t, run(t.Context(), "", "key", "generate", "system_id"))
	seal := func(limit time.Duration, name string) error {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		var in strings.Builder
		for i := range records {
			fmt.Fprintf(&in, `{"event":"e","name":%q,"result":%d}`, name, i)
		}
		return run(ctx, in.String(), "psi", "seal", "-", "--output", name+".receipts")
	}
	start := time.Now()
	testkit.OK(t, seal(time.Minute, "first"))
	took := time.Since(start)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for round := range rounds {
				_ = seal(rand.N(workers*took), fmt.Sprint(w, "-", round))
			}
			if err := seal(time.Minute, fmt.Sprint(w, "-last")); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()

	ledger := bytes.Split(testkit.Must(os.ReadFile(filepath.Join(dir, ".aes/psi/ledger.jsonl"))), []byte("\n"))
	for _, file := range testkit.Must(filepath.Glob(filepath.Join(dir, "*.receipts"))) {
		count, last := 0, int64(0)
		for line := range bytes.Lines(testkit.Must(os.ReadFile(file))) {
			var s psi.Sealed
			testkit.OK(t, json.Unmarshal(line, &s))
			testkit.OK(t, s.Proof.Check(s.Receipt))
			n := s.Receipt.SequenceNumber
			if n <= last || !bytes.Contains(ledger[n], fmt.Appendf(nil, `"decision_hash":%q`, s.Receipt.DecisionHash)) {
				t.Fatalf("%s: the number %d, after %d, is in the ledger as %s", file, n, last, ledger[n])
			}
			count, last = count+1, n
		}
		if count != records {
			t.Errorf("%s has %d receipts", file, count)
		}
	}
}
