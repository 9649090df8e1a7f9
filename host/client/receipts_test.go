package client_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/internal/evidence/psitest"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const token = "s3cret-token"

func connect(t *testing.T, handler http.HandlerFunc) *client.Client {
	server := httptest.NewServer(http.StripPrefix("/base", handler))
	t.Cleanup(server.Close)
	return testkit.Must(client.New(server.URL+"/base/", client.Options{Token: token}))
}

func routes(t *testing.T, issuer *psitest.Issuer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Digests []string `json:"digests"`
		}
		var err error
		switch r.Method + " " + r.URL.Path + " " + r.Header.Get("Authorization") {
		case "POST /v1/psi/seal-batch Bearer " + token:
			testkit.OK(t, json.UnmarshalRead(r.Body, &body))
			if len(body.Digests) > 8 {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
				return
			}
			var batch api.SealedBatch
			for _, digest := range body.Digests {
				receipt := testkit.Must(issuer.Seal(r.Context(), digest))
				batch.Sealed = append(batch.Sealed, psi.Sealed{Receipt: receipt, Proof: testkit.Must(issuer.ReceiptProof(r.Context(), receipt.ID))})
			}
			err = json.MarshalWrite(w, batch)
		case "GET /.well-known/apex-psi-trust-anchor.json ":
			err = json.MarshalWrite(w, issuer.Anchor)
		default:
			http.NotFound(w, r)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func TestSealAllInOrder(t *testing.T) {
	serve := routes(t, psitest.New(t, true))
	var calls atomic.Int64
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) <= 2 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		serve(w, r)
	})
	digests := make([]psi.Hash, 20)
	for i := range digests {
		digests[i][0] = byte(i)
	}
	all := testkit.Must(c.SealAll(t.Context(), digests))
	anchor := testkit.Must(c.TrustAnchor(t.Context()))
	for i, digest := range digests {
		testkit.OK(t, anchor.Check(all[i].Receipt))
		if all[i].Receipt.SequenceNumber != int64(i+1) || all[i].Proof.Leaf != digest {
			t.Errorf("receipt %d: %+v", i, all[i].Receipt)
		}
	}
}

func TestBadAnswers(t *testing.T) {
	other := testkit.Must(json.Marshal(testkit.Must(psitest.New(t, false).Seal(t.Context(), psi.Hash{2}.Digest()))))
	for _, c := range []struct {
		status     int
		wait, body string
		kind       interceptor.Kind
		want       string
		calls      int64
	}{
		{200, "", string(other), interceptor.Unavailable, "not a signed receipt for the digest", 1},
		{200, "", "<html>", interceptor.Unavailable, "bad answer", 1},
		{200, "", strings.Repeat(" ", 2<<20), interceptor.Unavailable, "1 MiB", 1},
		{307, "", "", interceptor.Invalid, "redirects are not followed", 1},
		{401, "", `{"error":"who is ` + token + `\u001b?"}`, interceptor.Invalid, `who is [token]\x1b?`, 1},
		{403, "", `{"error":"vetoed","kind":"denied","hint":"ask"}`, interceptor.Denied, "vetoed; ask", 1},
		{429, "3600", "", interceptor.Throttled, "Too Many Requests", 1},
		{503, "0", `{"error":"busy","kind":"new"}`, interceptor.Unavailable, "busy", 5},
	} {
		var calls atomic.Int64
		_, err := connect(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("Retry-After", c.wait)
			w.Header().Set("Location", "/base/elsewhere")
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		}).Seal(t.Context(), psi.Hash{1}.Digest())
		if got := fmt.Sprintf("%v; %s", err, interceptor.HintOf(err)); interceptor.KindOf(err) != c.kind || !strings.Contains(got, c.want) || calls.Load() != c.calls {
			t.Errorf("%d: %s (%s) after %d calls", c.status, got, interceptor.KindOf(err), calls.Load())
		}
	}
}

func TestWrongProof(t *testing.T) {
	receipt := testkit.Must(psitest.New(t, false).Seal(t.Context(), psi.Hash{1}.Digest()))
	_, err := connect(t, func(w http.ResponseWriter, _ *http.Request) {
		proof := &psi.Proof{Leaf: psi.Hash{1}, LeafIndex: 1, TreeSize: 2, AuditPath: []psi.Hash{{}}, RootMatchesReceipt: true}
		_ = json.MarshalWrite(w, api.SealedBatch{Sealed: []psi.Sealed{{Receipt: receipt, Proof: proof}}})
	}).SealAll(t.Context(), []psi.Hash{{1}})
	testkit.ErrorHas(t, err, "does not lead to")
}

// New makes no connection.
func TestURLs(t *testing.T) {
	for server, ok := range map[string]bool{
		"https://issuer.invalid": true, "http://127.0.0.1:1": true, "http://[::1]:1/x": true, "http://localhost:1": true,
		"http://issuer.invalid": false, "http://localhost.invalid": false, "issuer.invalid": false, "https://me:" + token + "@issuer.invalid": false,
	} {
		if _, err := client.New(server, client.Options{}); ok != (err == nil) || (!ok && strings.Contains(err.Error(), token)) {
			t.Errorf("%s: %v", server, err)
		}
	}
}

func TestUnknownAuthority(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := testkit.Must(client.New(server.URL, client.Options{})).TrustAnchor(t.Context())
	if interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(interceptor.HintOf(err), "SEALHOST_CA_CERT") {
		t.Errorf("got %v", err)
	}
}

func TestBatches(t *testing.T) {
	issuer := psitest.New(t, false)
	var swap atomic.Bool
	// This server takes batches only, and seals two digests of each.
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Digests []string `json:"digests"`
		}
		testkit.OK(t, json.UnmarshalRead(r.Body, &body))
		var all []psi.Sealed
		for _, digest := range body.Digests[:min(2, len(body.Digests))] {
			receipt := testkit.Must(issuer.Seal(r.Context(), digest))
			all = append(all, psi.Sealed{Receipt: receipt, Proof: testkit.Must(issuer.ReceiptProof(r.Context(), receipt.ID))})
		}
		if swap.Load() {
			all[0], all[1] = all[1], all[0]
		}
		testkit.OK(t, json.MarshalWrite(w, map[string][]psi.Sealed{"sealed": all}))
	})
	digests := []psi.Hash{{1}, {2}, {3}, {4}, {5}}
	all := testkit.Must(c.SealAll(t.Context(), digests))
	for i, digest := range digests {
		if all[i].Proof.Leaf != digest {
			t.Errorf("receipt %d: %+v", i, all[i].Receipt)
		}
	}
	swap.Store(true)
	_, err := c.SealAll(t.Context(), digests)
	testkit.ErrorHas(t, err, "not a signed receipt for the digest")
}
