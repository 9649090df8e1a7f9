//go:build bench

package main

import (
	"crypto/fips140"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/cloudflare/circl/simd/keccakf1600"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// BenchmarkPeers runs sealhost beside each peer, in turns, and prints medians.
func BenchmarkPeers(b *testing.B) {
	// Like the peers, sealhost runs as it is installed.
	binDir = filepath.Join(testkit.Root(), "bin")
	w := newWorkspace(b)
	fmt.Printf("%d cores, %s, files in %s\n%s%scosign %s\n", runtime.NumCPU(), runtime.Version(), os.TempDir(),
		w.output("vault", "version"), w.output("openssl", "version"), firstGroup(`GitVersion:\s+(\S+)`, w.output("cosign", "version")))
	table := &results{}
	defer table.print()
	for _, part := range []struct {
		name string
		run  func(*testing.B, *results)
	}{
		{"vault", benchVault}, {"many", benchManyAtOnce}, {"softhsm", benchSoftHSM}, {"slow", benchSlowToken}, {"blob", benchBlob},
		{"postgres", benchPostgres}, {"cosign", benchCosign},
		{"trace", benchTrace}, {"evidence", benchEvidence}, {"chain", benchChain}, {"receipts", benchReceipts},
		{"lookups", benchLookUps}, {"identities", benchIdentities}, {"proxy", benchProxy}, {"batch", benchBatch},
		{"module", benchModule},
	} {
		b.Run(part.name, func(b *testing.B) { part.run(b, table) })
	}
}

type results struct{ rows []string }

// add notes a ratio of ours to theirs, whose target is a least, a most, or none
// if the bound is empty.
func (r *results) add(work, beside, unit string, ours, theirs float64, bound string, target float64) {
	ratio, verdict := ours/theirs, "met"
	if (bound == ">=" && ratio < target) || (bound == "<=" && ratio > target) {
		verdict = "MISSED"
	}
	figure := func(v float64) string {
		if v >= 100 {
			return fmt.Sprintf("%.0f %s", v, unit)
		}
		return fmt.Sprintf("%.1f %s", v, unit)
	}
	row := fmt.Sprintf("%s\t%s\t%s\t%s\t%.2f\t", work, figure(ours), beside, figure(theirs), ratio)
	if bound == "" {
		r.rows = append(r.rows, row+"none\t")
	} else {
		r.rows = append(r.rows, row+fmt.Sprintf("%s %g\t%s", bound, target, verdict))
	}
}

func (r *results) print() {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nWORK\tSEALHOST\tBESIDE\t\tRATIO\tTARGET\t\n%s\n\n", strings.Join(r.rows, "\n"))
	w.Flush()
}

// medians takes each measurement in turn, and again, so that all of them see
// the same changes in the machine's load.
func medians(rounds int, measure ...func() float64) []float64 {
	samples := make([][]float64, len(measure))
	for range rounds {
		for i, m := range measure {
			samples[i] = append(samples[i], m())
		}
	}
	result := make([]float64, len(measure))
	for i := range samples {
		result[i] = median(samples[i])
	}
	return result
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// tool returns a command of a peer, or of sealhost.
func (w *workspace) tool(name string, args ...string) *exec.Cmd {
	if name == "sealhost" {
		name = filepath.Join(binDir, name)
	}
	cmd := exec.Command(testkit.Tool(w.t, name), args...)
	cmd.Dir, cmd.Env = w.dir, w.env
	return cmd
}

func (w *workspace) output(name string, args ...string) string {
	out, err := w.tool(name, args...).CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// timed measures a command in milliseconds.
func (w *workspace) timed(name string, args ...string) func() float64 {
	return func() float64 {
		start := time.Now()
		w.output(name, args...)
		return time.Since(start).Seconds() * 1000
	}
}

// memory returns the peak of a run of sealhost, in MiB.
func (w *workspace) memory(args ...string) float64 {
	out := w.output("time", append([]string{"-f", "peak=%M", w.tool("sealhost").Path}, args...)...)
	return testkit.Must(strconv.ParseFloat(firstGroup(`peak=(\d+)`, out), 64)) / 1024
}

func benchCosign(b *testing.B, table *results) {
	w := newWorkspace(b)
	w.env = append(w.env, "COSIGN_PASSWORD=", "HOME="+w.dir)
	testkit.OK(b, writeRun(w.path("runs/r")))
	w.run("key", "generate", "system_id")
	w.run("certify", "--run-id", "r")
	w.output("cosign", "generate-key-pair")
	w.output("cosign", "sign-blob", "--key", "cosign.key", "--use-signing-config=false", "--tlog-upload=false",
		"--new-bundle-format=false", "--output-signature", "sig", "runs/r/run.jsonl")
	ms := medians(51, w.timed("sealhost", "gate", "--run-id", "r"), w.timed("cosign", "verify-blob", "--key", "cosign.pub",
		"--insecure-ignore-tlog=true", "--new-bundle-format=false", "--signature", "sig", "runs/r/run.jsonl"))
	table.add("gate, small run", "cosign verify-blob", "ms", ms[0], ms[1], "<=", 0.25)
}

func benchTrace(b *testing.B, table *results) {
	w := newWorkspace(b)
	w.run("key", "generate", "system_id")
	line := `{"event": "tool_result", "tool": "lookup_order", "result": {"order": "A-1042", "status": "delivered", "total": 18.5}, "_seq": 7}` + "\n"
	certify := func(run string, size int) func() float64 {
		w.write("runs/"+run+"/run.jsonl", strings.Repeat(line, size/len(line)))
		trace := w.path("runs/" + run + "/run.jsonl")
		return func() float64 { // an unsealed trace, finished a while ago
			testkit.OK(b, os.Truncate(trace, int64(size/len(line)*len(line))))
			testkit.OK(b, os.Chtimes(trace, time.Time{}, time.Now().Add(-time.Hour)))
			w.output("sync", trace)
			return w.timed("sealhost", "certify", "--run-id", run)()
		}
	}
	ms := medians(5, certify("large", 1<<30), w.timed("openssl", "dgst", "-sha3-256", "runs/large/run.jsonl"), certify("tenth", 1<<30/10))
	table.add("certify, 1 GiB trace", "openssl dgst -sha3-256", "ms", ms[0], ms[1], "<=", 1.15)
	table.add("  its memory", "the limit", "MiB", w.memory("certify", "--run-id", "large"), 64, "<=", 1)
	table.add("  its growth", "a tenth of the input", "ms", ms[0], ms[2], "<=", 11)
}

func benchEvidence(b *testing.B, table *results) {
	w := newWorkspace(b)
	w.run("key", "generate", "system_id")
	digest := []string{"dgst", "-sha3-256"}
	for run, count := range map[string]int{"large": 2000, "tenth": 200} {
		testkit.OK(b, writeRun(w.path("runs/"+run)))
		for i := range count {
			name := fmt.Sprintf("runs/%s/%d.bin", run, i)
			w.write(name, string(testkit.Must(io.ReadAll(io.LimitReader(rand.Reader, 256<<10)))))
			if run == "large" {
				digest = append(digest, name)
			}
		}
		w.run("certify", "--run-id", run)
	}
	w.output("sync")
	w.env = append(w.env, "GOMAXPROCS=2") // the target is for two cores
	ms := medians(7, w.timed("sealhost", "gate", "--run-id", "large"), w.timed("openssl", digest...), w.timed("sealhost", "gate", "--run-id", "tenth"))
	target := 0.6
	if fourAtOnce() {
		target = 0.3
	}
	table.add("gate, 2,000 files of 256 KiB", "openssl dgst -sha3-256", "ms", ms[0], ms[1], "<=", target)
	table.add("  its growth", "a tenth of the input", "ms", ms[0], ms[2], "<=", 11)
}

// fourAtOnce reports whether sealhost hashes four files to a core here. The host's
// own answer is in an internal package, out of this one's reach.
func fourAtOnce() bool {
	return runtime.GOARCH == "amd64" && keccakf1600.IsEnabledX4() && !fips140.Enabled()
}

// chainOf returns a workspace whose chain has as many entries, each as long as
// a real one, under a checkpoint.
func chainOf(b *testing.B, entries int64) *workspace {
	w := newWorkspace(b)
	w.write("blob", "text")
	w.run("key", "generate", "system_id")
	w.run("key", "generate", "notary")
	w.run("sign-blob", "blob")
	sample := testkit.Must(audit.ParseEntry([]byte(w.run("audit", "log", "--json", "--subject", "blob"))))
	w.appendCopies(*sample, sample.Seq+entries)
	w.run("audit", "checkpoint", "-i", "notary")
	return w
}

func benchChain(b *testing.B, table *results) {
	large, tenth, empty := chainOf(b, 1_000_000), chainOf(b, 100_000), chainOf(b, 0)
	ms := medians(5, large.timed("sealhost", "audit", "verify"), large.timed("openssl", "dgst", "-sha256", ".aes/audit/audit_chain.jsonl"),
		tenth.timed("sealhost", "audit", "verify"))
	table.add("audit verify, a million entries", "openssl dgst -sha256", "ms", ms[0], ms[1], "<=", 8)
	table.add("  its memory", "the limit", "MiB", large.memory("audit", "verify"), 64, "<=", 1)
	table.add("  its growth", "a tenth of the input", "ms", ms[0], ms[2], "<=", 11)
	ms = medians(51, large.timed("sealhost", "sign-blob", "blob"), empty.timed("sealhost", "sign-blob", "blob"))
	table.add("sign-blob on that chain", "on an empty chain", "ms", ms[0], ms[1], "<=", 1.2)
}

func benchReceipts(b *testing.B, table *results) {
	w := newWorkspace(b)
	w.run("key", "generate", "system_id")
	var seal, verify []func() float64
	for _, count := range []int{20000, 2000} {
		records := fmt.Sprint(count, ".jsonl")
		w.write("raw", strings.Repeat(`{"event": "tool_end", "name": "refund", "result": 18.5}`+"\n", count))
		w.write(records, w.output("sh", "-c", "sealhost psi record <raw"))
		seal = append(seal, w.timed("sealhost", "psi", "seal", records, "--output", records+".receipts"))
		verify = append(verify, w.timed("sealhost", "psi", "verify", records, "--receipts", records+".receipts"))
	}
	ms := medians(3, append(seal, verify...)...)
	table.add("psi seal, 20,000 records", "a tenth of the input", "ms", ms[0], ms[1], "<=", 11)
	table.add("psi verify, 20,000 records", "a tenth of the input", "ms", ms[2], ms[3], "<=", 11)
}
