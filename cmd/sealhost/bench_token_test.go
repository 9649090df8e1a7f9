//go:build bench

package main

import (
	"crypto"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse-keypont/crypto11/v2"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// A directKey is a token's key, called from this process. The private key alone is
// crypto11 at its fastest: a key pair would also verify each signature.
type directKey struct{ crypto11.PrivateKey }

func (w *workspace) openDirectly(b *testing.B, module string, sessions int) directKey {
	b.Setenv("SOFTHSM2_CONF", w.path("hsm/token/softhsm2.conf"))
	token := testkit.Must(crypto11.Configure(&crypto11.Config{
		Path: module, TokenLabel: "sealhost", Pin: w.read("hsm/token/pin"), MaxSessions: sessions,
	}))
	b.Cleanup(func() { token.Close() })
	return directKey{testkit.Must(token.FindPrivateKey(nil, []byte("hsm-bench")))}
}

func (k directKey) sign() { testkit.Must(k.Sign(nil, make([]byte, 32), crypto.SHA256)) }

func (k directKey) rate(callers int) func() float64 {
	return func() float64 {
		var count atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for range callers {
			wg.Go(func() {
				for ; time.Since(start) < loadTime/2; count.Add(1) {
					k.sign()
				}
			})
		}
		wg.Wait()
		return float64(count.Load()) / time.Since(start).Seconds()
	}
}

// alone returns the median time of one caller's signatures, in milliseconds.
func (k directKey) alone() float64 {
	var times []float64
	for range 201 {
		start := time.Now()
		k.sign()
		times = append(times, time.Since(start).Seconds()*1000)
	}
	return median(times)
}

// serveToken starts a server, and returns the load for the token's key.
func (w *workspace) serveToken() (*serving, *load) {
	token, s := "Bearer "+w.allowCaller(), w.serve()
	return s, w.newLoad(s.url+"/v1/sign", "Authorization", token, `{"identity": "hsm-bench", "data": "`+message+`"}`)
}

func benchBlob(b *testing.B, table *results) {
	w := newWorkspace(b)
	module := w.withSoftHSM("hsm-bench:ECDSA-P256-SHA256")
	w.env = append(w.env, "SOFTHSM2_CONF="+w.path("hsm/token/softhsm2.conf"), "PIN="+w.read("hsm/token/pin"))
	w.write("blob", strings.Repeat("x", 32))
	// The server has a token of its own, so that it and the commands do not share files.
	far := newWorkspace(b)
	far.withSoftHSM("hsm-bench:ECDSA-P256-SHA256")
	token := far.allowCaller()
	runner := newWorkspace(b).with("SEALHOST_TOKEN="+token, "SEALHOST_SERVER="+far.serve().url)
	runner.write("blob", w.read("blob"))
	ms := medians(101, w.timed("sealhost", "sign-blob", "blob", "-i", "hsm-bench"), w.timed("pkcs11-tool", "--module", module,
		"--login", "--pin", "env:PIN", "--sign", "--mechanism", "ECDSA", "--label", "hsm-bench", "-i", "blob", "-o", "raw.sig"),
		runner.timed("sealhost", "sign-blob", "blob", "-i", "hsm-bench"), w.timed("sealhost", "version"))
	defer table.add("sealhost version", "pkcs11-tool --sign", "ms", ms[3], ms[1], "", 0)
	defer table.add("  from a runner", "pkcs11-tool --sign", "ms", ms[2], ms[1], "<=", 1.3)
	table.add("sign-blob, P-256 on SoftHSM", "pkcs11-tool --sign", "ms", ms[0], ms[1], "<=", 2.5)
}

func benchSoftHSM(b *testing.B, table *results) {
	w := newWorkspace(b)
	direct := w.openDirectly(b, w.withSoftHSM("hsm-bench:ECDSA-P256-SHA256"), 65)
	s, sign := w.serveToken()
	rates := medians(loadRounds, sign.rate, direct.rate(2), direct.rate(64))
	w.audited(s, sign.answers)
	table.add("POST /v1/sign, P-256 on SoftHSM", "crypto11 called directly", "/s", rates[0], max(rates[1], rates[2]), ">=", 0.35)
}

// slowToken has SoftHSM sleep 5 ms in each signature, as a network HSM would. It
// returns a server's rate and wait on that token, each beside the token's own.
func slowToken(b *testing.B, sessions int) (rates, waits []float64) {
	w := newWorkspace(b)
	softHSM, slow := w.withSoftHSM("hsm-bench:ECDSA-P256-SHA256"), testkit.FaultyModule(b)
	w.write("faults/slow", "")
	testkit.OK(b, os.Symlink(os.DevNull, w.path("faults/calls"))) // no real token lists its calls
	b.Setenv("FAULTY_MODULE", softHSM)
	b.Setenv("FAULTY_DIR", w.path("faults"))
	w.write("hsm/config.toml", strings.NewReplacer(
		fmt.Sprintf("module = %q", softHSM), fmt.Sprintf("module = %q, max_sessions = %d", slow, sessions),
		"env = [", fmt.Sprintf("env = [%q, %q, ", "FAULTY_MODULE="+softHSM, "FAULTY_DIR="+w.path("faults")),
	).Replace(w.read("hsm/config.toml")))

	direct := w.openDirectly(b, slow, sessions)
	s, sign := w.serveToken()
	// A batch takes about a second here, and wrk would not count those that are under way at its end.
	inBatches := func() float64 {
		const connections, each, items = 8, 4, 256
		body := `{"identity": "hsm-bench", "items": [` + strings.Repeat(`,{"data": "`+message+`"}`, items)[1:] + `]}`
		caller := &site{workspace: w, server: s, client: newSigningClient("", strings.TrimSpace(w.read("ci.token")))}
		var all sync.WaitGroup
		start := time.Now()
		for range connections {
			all.Go(func() {
				for range each {
					if _, answer := caller.ask("/v1/sign-batch", body); strings.Count(answer, `"status":200`) != items {
						b.Errorf("items failed: %.300s", answer)
					}
				}
			})
		}
		all.Wait()
		sign.answers += connections * each * items
		return connections * each * items / time.Since(start).Seconds()
	}
	measures := []func() float64{sign.rate, direct.rate(64)}
	if sessions > 4 {
		measures = append(measures, inBatches)
	}
	rates = medians(loadRounds, measures...)
	waits = medians(3, sign.alone, direct.alone)
	w.audited(s, sign.answers)
	if waits[0] < 5 {
		b.Fatalf("a signature took %.1f ms, so the server did not use the slow token", waits[0])
	}
	return rates, waits
}

func benchSlowToken(b *testing.B, table *results) {
	b.Run("16", func(b *testing.B) {
		rates, waits := slowToken(b, 16)
		table.add("POST /v1/sign, a token of 5 ms on 16 sessions", "the token called directly", "/s", rates[0], rates[1], "", 0)
		table.add("  in batches", "the token called directly", "/s", rates[2], rates[1], ">=", 0.95)
		table.add("  one caller's added wait", "the limit", "µs", (waits[0]-waits[1])*1000, 1000, "<=", 1)
	})
	// This one leaves even two cores time to spare.
	b.Run("4", func(b *testing.B) {
		rates, _ := slowToken(b, 4)
		table.add("  on 4 sessions", "the token called directly", "/s", rates[0], rates[1], "", 0)
	})
}
