//go:build bench

package main

import (
	"crypto"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse-keypont/crypto11/v2"

	"github.com/sealhost/sealhost/testdata/peers"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const (
	loadRounds = 5
	loadTime   = 4 * time.Second
	// message is 32 bytes, in base64.
	message = "c2VhbGhvc3Qgc2lnbnMgdGhpcnR5LXR3byBieXRlcy4="
)

// A load is wrk, posting from 64 connections to a server on loopback.
type load struct {
	w           *workspace
	url, script string
	p99         []float64 // of each run, in milliseconds
	answers     int       // in all runs
}

func (w *workspace) newLoad(url, header, token, body string) *load {
	l := &load{w: w, url: url, script: rand.Text() + ".lua"}
	w.write(l.script, fmt.Sprintf("wrk.method = 'POST'\nwrk.headers[%q] = %q\nwrk.body = %q\n", header, token, body))
	return l
}

func (l *load) rate() float64 {
	out := l.w.output("wrk", "-t1", "-c64", "-d"+loadTime.String(), "--latency", "-s", l.script, l.url)
	if strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		l.w.t.Fatalf("requests failed:\n%s", out)
	}
	l.answers += testkit.Must(strconv.Atoi(firstGroup(`(\d+) requests in`, out)))
	l.p99 = append(l.p99, testkit.Must(time.ParseDuration(firstGroup(`\s99%\s+(\S+)`, out))).Seconds()*1000)
	return testkit.Must(strconv.ParseFloat(firstGroup(`Requests/sec:\s+(\S+)`, out), 64))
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
	w.audited(s, sign.answers+seal.answers)
	table.add("POST /v1/sign, Ed25519 in pem", "Vault Transit, with audit", "/s", rates[0], rates[1], ">=", 2)
	table.add("  its p99", "Vault's", "ms", median(sign.p99), median(theirs.p99), "<=", 1)
	table.add("POST /v1/psi/seal", "POST /v1/sign", "/s", rates[2], rates[0], ">=", 0.7)
}

func benchSoftHSM(b *testing.B, table *results) {
	w := newWorkspace(b)
	module, pin := w.withSoftHSM("hsm-bench:ECDSA-P256-SHA256"), w.read("hsm/token/pin")
	w.env = append(w.env, "SOFTHSM2_CONF="+w.path("hsm/token/softhsm2.conf"), "PIN="+pin)
	w.write("blob", strings.Repeat("x", 32))
	ms := medians(51, w.timed("sealhost", "sign-blob", "blob", "-i", "hsm-bench"), w.timed("pkcs11-tool", "--module", module,
		"--login", "--pin", "env:PIN", "--sign", "--mechanism", "ECDSA", "--label", "hsm-bench", "-i", "blob", "-o", "raw.sig"))
	table.add("sign-blob, P-256 on SoftHSM", "pkcs11-tool --sign", "ms", ms[0], ms[1], "<=", 3)

	// The private key alone is crypto11 at its fastest: a key pair would also
	// verify each signature.
	b.Setenv("SOFTHSM2_CONF", w.path("hsm/token/softhsm2.conf"))
	direct := testkit.Must(crypto11.Configure(&crypto11.Config{Path: module, TokenLabel: "sealhost", Pin: pin, MaxSessions: 65}))
	defer direct.Close()
	key := testkit.Must(direct.FindPrivateKey(nil, []byte("hsm-bench")))
	directly := func(callers int) func() float64 {
		return func() float64 {
			var count atomic.Int64
			var wg sync.WaitGroup
			end := time.Now().Add(loadTime / 2)
			for range callers {
				wg.Go(func() {
					for ; time.Now().Before(end); count.Add(1) {
						testkit.Must(key.Sign(nil, make([]byte, 32), crypto.SHA256))
					}
				})
			}
			wg.Wait()
			return float64(count.Load()) / (loadTime / 2).Seconds()
		}
	}
	token, s := "Bearer "+w.allowCaller(), w.serve()
	sign := w.newLoad(s.url+"/v1/sign", "Authorization", token, `{"identity": "hsm-bench", "data": "`+message+`"}`)
	rates := medians(loadRounds, sign.rate, directly(2), directly(64))
	w.audited(s, sign.answers)
	table.add("POST /v1/sign, P-256 on SoftHSM", "crypto11 called directly", "/s", rates[0], max(rates[1], rates[2]), ">=", 0.4)
}
