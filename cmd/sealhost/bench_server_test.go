//go:build bench

package main

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	loadRounds = 5
	loadTime   = 4 * time.Second
	// message is 32 bytes, in base64.
	message = "c2VhbGhvc3Qgc2lnbnMgdGhpcnR5LXR3byBieXRlcy4="
)

// A load is wrk, posting to a server on loopback.
type load struct {
	w           *workspace
	url, script string
	p50, p99    []float64 // of each run, in milliseconds
	answers     int       // in all runs
	connections int
	// items is how many signatures a request has.
	items int
}

func (w *workspace) newLoad(url, header, token, body string) *load {
	l := &load{w: w, url: url, script: rand.Text() + ".lua", connections: 64, items: 1}
	w.write(l.script, fmt.Sprintf("wrk.method = 'POST'\nwrk.headers[%q] = %q\nwrk.body = %q\n", header, token, body))
	return l
}

func (l *load) rate() float64 {
	out := l.w.output("wrk", "-t1", "-c"+strconv.Itoa(l.connections), "-d"+loadTime.String(), "--latency", "--timeout", "30s", "-s", l.script, l.url)
	if strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		l.w.t.Fatalf("requests failed:\n%s", out)
	}
	l.answers += l.items * testkit.Must(strconv.Atoi(firstGroup(`(\d+) requests in`, out)))
	percentile := func(p string) float64 {
		return testkit.Must(time.ParseDuration(firstGroup(`\s`+p+`%\s+(\S+)`, out))).Seconds() * 1000
	}
	l.p50, l.p99 = append(l.p50, percentile("50")), append(l.p99, percentile("99"))
	return float64(l.items) * testkit.Must(strconv.ParseFloat(firstGroup(`Requests/sec:\s+(\S+)`, out), 64))
}

// alone returns the median time of one caller's requests, in milliseconds.
func (l *load) alone() float64 {
	single := *l
	single.connections, single.p50, single.p99 = 1, nil, nil
	single.rate()
	l.answers = single.answers
	return single.p50[0]
}

// audited checks that the rates are of audited signatures.
func (w *workspace) audited(s *serving, answers int) {
	s.drain()
	if lines := testkit.Must(strconv.Atoi(firstGroup(`(\d+) lines link up`, w.run("audit", "verify")))); lines < answers {
		w.t.Fatalf("the chain has %d lines for %d answers", lines, answers)
	}
}

func benchVault(b *testing.B, table *results) {
	w, vault := newWorkspace(b), peers.StartVault(b)
	vault.Write(b, "sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, w.path("vault-audit.log")))
	vault.Write(b, "transit/keys/bench", `{"type": "ed25519"}`)
	theirs := w.newLoad(vault.Endpoint+"/v1/transit/sign/bench", "X-Vault-Token", vault.Token, `{"input": "`+message+`"}`)

	w.configure("[psi]\nidentity = \"issuer\"")
	w.run("key", "generate", "bench")
	w.run("key", "generate", "issuer")
	token, s := "Bearer "+w.allowCaller(), w.serve()
	sign := w.newLoad(s.url+"/v1/sign", "Authorization", token, `{"identity": "bench", "data": "`+message+`"}`)
	seal := w.newLoad(s.url+"/v1/psi/seal", "Authorization", token, `{"digest": "sha256:`+strings.Repeat("ab", 32)+`"}`)

	rates := medians(loadRounds, sign.rate, theirs.rate, seal.rate)
	waits := medians(1, sign.alone, theirs.alone)
	w.audited(s, sign.answers+seal.answers)
	table.add("POST /v1/sign, Ed25519 in pem", "Vault Transit, with audit", "/s", rates[0], rates[1], ">=", 2.2)
	table.add("  its p99", "Vault's", "ms", median(sign.p99), median(theirs.p99), "<=", 1)
	table.add("  one caller's wait", "Vault's, with no fsync", "µs", waits[0]*1000, waits[1]*1000, "", 0)
	table.add("POST /v1/psi/seal", "POST /v1/sign", "/s", rates[2], rates[0], ">=", 0.7)
}

// newBatchLoad puts 256 of an item in place of ITEMS in a body.
func (w *workspace) newBatchLoad(url, header, token, body, item string) *load {
	l := w.newLoad(url, header, token, strings.Replace(body, "ITEMS", item+strings.Repeat(","+item, 255), 1))
	l.connections, l.items = 8, 256
	return l
}

func benchManyAtOnce(b *testing.B, table *results) {
	w, vault := newWorkspace(b), peers.StartVault(b)
	vault.Write(b, "sys/audit/file", fmt.Sprintf(`{"type": "file", "options": {"file_path": %q}}`, w.path("vault-audit.log")))
	vault.Write(b, "transit/keys/bench", `{"type": "ed25519"}`)
	theirs := w.newBatchLoad(vault.Endpoint+"/v1/transit/sign/bench", "X-Vault-Token", vault.Token, `{"batch_input": [ITEMS]}`, `{"input": "`+message+`"}`)
	w.run("key", "generate", "bench")
	token, s := w.allowCaller(), w.serve()
	ours := w.newBatchLoad(s.url+"/v1/sign-batch", "Authorization", "Bearer "+token, `{"identity": "bench", "items": [ITEMS]}`, `{"data": "`+message+`"}`)

	const files = 10_000
	signFiles := func() float64 {
		// Each turn has new files, since ext4 is slow to give out inodes that were just deleted.
		runner, list := newWorkspace(b).with("SEALHOST_SERVER="+s.url, "SEALHOST_TOKEN="+token), new(strings.Builder)
		for i := range files {
			runner.write(fmt.Sprint("files/", i), fmt.Sprintf("%32d", i))
			fmt.Fprintln(list, fmt.Sprint("files/", i))
		}
		runner.write("list", list.String())
		runner.sh("sync")
		ours.answers += files
		return files * 1000 / runner.timed("sealhost", "sign-blob", "--files-from", "list", "-i", "bench")()
	}
	rates := medians(loadRounds, ours.rate, theirs.rate, signFiles)

	single := w.newLoad(s.url+"/v1/sign", "Authorization", "Bearer "+token, `{"identity": "bench", "data": "`+message+`"}`)
	var beside sync.WaitGroup
	beside.Go(func() { ours.rate() })
	wait := single.alone()
	beside.Wait()
	item := `{"data": "` + strings.Repeat("A", 1000) + `"}`
	largest := w.newLoad(s.url+"/v1/sign-batch", "Authorization", "Bearer "+token, `{"identity": "bench", "items": [`+item+strings.Repeat(","+item, 1023)+`]}`)
	largest.connections = 16
	largest.rate()
	peak := peakMiB(s.Process.Pid)
	w.audited(s, ours.answers)
	table.add("POST /v1/sign-batch, Ed25519 in pem", "Vault's batch_input, with audit", "/s", rates[0], rates[1], ">=", 0.6)
	table.add("  a single caller's wait beside it", "a batch's", "ms", wait, median(ours.p50), "", 0)
	table.add("  its memory, with 1,024 items in 1 MiB", "the limit", "MiB", peak, 200, "<=", 1)
	table.add("sign-blob of 10,000 files, from a runner", "POST /v1/sign-batch", "/s", rates[2], rates[0], ">=", 0.5)
}

func benchPostgres(b *testing.B, table *results) {
	serve := func(w *workspace, token string, connections int) (*serving, *load) {
		s := w.serve()
		l := w.newLoad(s.url+"/v1/sign", "Authorization", "Bearer "+token, `{"identity": "bench", "data": "`+message+`"}`)
		l.connections = connections
		return s, l
	}
	files := newWorkspace(b)
	files.run("key", "generate", "bench")
	single, onSingle := serve(files, files.allowCaller(), 64)

	first, second := newWorkspace(b), newWorkspace(b)
	first.configure(fmt.Sprintf("[registry]\ndir = %q", first.path(".aes/keys")))
	first.useDatabase(pgtest.Start(b))
	first.run("key", "generate", "bench")
	token := first.allowCaller()
	second.env = first.env
	firstServer, onFirst := serve(first, token, 32)
	secondServer, onSecond := serve(second, token, 32)
	onBoth := func() float64 {
		var secondRate float64
		var wg sync.WaitGroup
		wg.Go(func() { secondRate = onSecond.rate() })
		firstRate := onFirst.rate()
		wg.Wait()
		return firstRate + secondRate
	}

	rates := medians(loadRounds, onBoth, onSingle.rate)
	files.audited(single, onSingle.answers)
	secondServer.drain()
	first.audited(firstServer, onFirst.answers+onSecond.answers)
	table.add("POST /v1/sign, two replicas on PostgreSQL", "one server on files", "/s", rates[0], rates[1], ">=", 0.5)
}
