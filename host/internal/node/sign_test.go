package node_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/pem"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A fake has only the four basic calls, and one Ed25519 key.
type fake struct {
	key      ed25519.PrivateKey
	no       bool
	refusal  error // from CanSign
	verifies *bool // nil to say no to CanVerify
	tamper   func(*interceptor.Signature) (*interceptor.Signature, error)
	signed   atomic.Int64
}

func newFake() *fake {
	_, key, _ := ed25519.GenerateKey(nil)
	return &fake{key: key}
}

func (f *fake) spki() []byte { return testkit.Must(interceptor.NewPublicKey(f.key.Public())).SPKI }

func (f *fake) CanSign(context.Context, *interceptor.Request) (bool, error) { return !f.no, f.refusal }

func (f *fake) Sign(_ context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	f.signed.Add(1)
	sig := &interceptor.Signature{Bytes: ed25519.Sign(f.key, req.Message), Algorithm: "Ed25519", Proof: interceptor.Proof{"request": req.RequestID}}
	if f.tamper != nil {
		return f.tamper(sig)
	}
	return sig, nil
}

func (f *fake) CanVerify(context.Context, *interceptor.Request) (bool, error) {
	return f.verifies != nil, nil
}

func (f *fake) Verify(context.Context, *interceptor.VerifyRequest) (bool, error) {
	return *f.verifies, nil
}

// newHost returns a host on which "k" is pinned to signer's key, and the
// interceptors are asked in order.
func newHost(t *testing.T, opts node.Options, signer *fake, interceptors ...*fake) *node.Host {
	if opts.Root == "" {
		opts.Root = t.TempDir()
	}
	h := testkit.Must(node.New(opts))
	t.Cleanup(func() { h.Close() })
	for i, impl := range interceptors {
		testkit.OK(t, h.Router.Register(fmt.Sprint("fake", i), impl, []string{"k"}))
	}
	testkit.Must(h.Keys.Import(t.Context(), "k", signer.spki(), keys.Options{}))
	return h
}

func chainOf(h *node.Host) (entries []*audit.Entry) {
	for _, line := range testkit.Must(h.Notary.Entries(context.Background(), 0, 1<<20)) {
		entries = append(entries, testkit.Must(audit.ParseEntry(line)))
	}
	return entries
}

func lastEntry(h *node.Host) *audit.Entry {
	entries := chainOf(h)
	return entries[len(entries)-1]
}

func request(text string) *api.SignRequest {
	return &api.SignRequest{Identity: "k", Subject: text, Payload: interceptor.Payload{Message: []byte(text)}}
}

func TestEverySignatureIsAtItsSeq(t *testing.T) {
	f := newFake()
	h := newHost(t, node.Options{}, f, &fake{no: true}, f, newFake())
	var signatures sync.Map
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			sig := testkit.Must(h.Sign(caller.With(t.Context(), "ci"), request(fmt.Sprint("secret payload ", i))))
			signatures.Store(sig.AuditSeq, hex.EncodeToString(sig.Bytes))
		})
	}
	wg.Wait()
	entries := chainOf(h)[2:]
	for _, e := range entries {
		got, _ := signatures.Load(e.Seq)
		sum := sha256.Sum256([]byte(e.Subject))
		if !e.Records(testkit.Must(hex.DecodeString(got.(string)))) || e.Interceptor != "fake1" || e.Caller != "ci" || e.Proof["request"] != e.RequestID ||
			e.PayloadSHA256 != hex.EncodeToString(sum[:]) || e.Algorithm != interceptor.Ed25519 {
			t.Fatalf("%+v", e)
		}
	}
	if len(entries) != 200 {
		t.Errorf("%d entries", len(entries))
	}
}

func TestNothingUncheckedLeaves(t *testing.T) {
	for want, tamper := range map[string]func(*interceptor.Signature) (*interceptor.Signature, error){
		"does not verify with the pinned key": func(s *interceptor.Signature) (*interceptor.Signature, error) { s.Bytes[0] ^= 1; return s, nil },
		`signed with "none"`:                  func(s *interceptor.Signature) (*interceptor.Signature, error) { s.Algorithm = "none"; return s, nil },
		"is empty":                            func(*interceptor.Signature) (*interceptor.Signature, error) { return nil, nil },
		"HSM on fire":                         func(s *interceptor.Signature) (*interceptor.Signature, error) { return s, errors.New("HSM on fire") },
		"\x00\x00": func(*interceptor.Signature) (*interceptor.Signature, error) {
			return nil, errors.New(strings.Repeat("\x00", 1<<20))
		},
		"limit of 4 KiB": func(s *interceptor.Signature) (*interceptor.Signature, error) {
			s.Proof["x"] = strings.Repeat("x", 4096)
			return s, nil
		},
	} {
		f := newFake()
		spare := &fake{key: f.key}
		f.tamper = tamper
		h := newHost(t, node.Options{}, f, f, spare)
		sig, err := h.Sign(t.Context(), request("x"))
		if e := lastEntry(h); sig != nil || interceptor.KindOf(err) != interceptor.Unavailable || spare.signed.Load() != 0 ||
			e.Outcome != audit.Failed || e.SignatureSHA256 != "" || !strings.Contains(e.Error, want) {
			t.Errorf("%q: got %v, %.200v, and the entry %.300v", want, sig, err, e)
		}
	}
}

func TestAnErrorOrAVetoEndsRouting(t *testing.T) {
	veto := interceptor.Errorf(interceptor.Denied, "change freeze").WithProof(interceptor.Proof{"rule": "7"})
	for outcome, refusal := range map[audit.Outcome]error{audit.Refused: veto, audit.Failed: errors.New("no network")} {
		f := newFake()
		h := newHost(t, node.Options{}, f, &fake{no: true, refusal: refusal}, f)
		_, err := h.Sign(t.Context(), request("x"))
		if e := lastEntry(h); !errors.Is(err, refusal) || f.signed.Load() != 0 || e.Outcome != outcome ||
			e.Interceptor != "fake0" || (outcome == audit.Refused) != (e.Proof["rule"] == "7") {
			t.Errorf("got %v and %+v", err, e)
		}
	}
}

func TestAPatternCoversThePQCHalfAndBarsTheFallback(t *testing.T) {
	f := newFake()
	h := newHost(t, node.Options{}, f, &fake{no: true})
	for _, identity := range []string{"k", "k@pqc"} {
		_, err := h.Sign(t.Context(), &api.SignRequest{Identity: identity})
		if interceptor.KindOf(err) != interceptor.NotFound || !strings.Contains(interceptor.HintOf(err), "never falls back") {
			t.Errorf("%s: %v", identity, err)
		}
	}
}

func TestNoRecordNoSignature(t *testing.T) {
	f := newFake()
	h := newHost(t, node.Options{}, f, f)
	path := filepath.Join(h.AuditDir(), "audit_chain.jsonl")
	f.tamper = func(s *interceptor.Signature) (*interceptor.Signature, error) {
		return s, os.Rename(path, path+".away")
	}
	for range 3 {
		if sig, err := h.Sign(t.Context(), request("x")); sig != nil || interceptor.KindOf(err) != interceptor.Unavailable {
			t.Fatalf("got %v, %v", sig, err)
		}
	}
	if f.signed.Load() != 1 {
		t.Error("the key was used while the chain was known to be gone")
	}
	f.tamper = nil
	testkit.OK(t, os.Rename(path+".away", path))
	testkit.Must(h.Sign(t.Context(), request("x")))
}

func TestACallerWhoLeavesIsStillRecorded(t *testing.T) {
	f := newFake()
	h := newHost(t, node.Options{}, f, f)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.tamper = func(s *interceptor.Signature) (*interceptor.Signature, error) { cancel(); return s, nil }
	if _, err := h.Sign(ctx, request("x")); err != nil || lastEntry(h).Subject != "x" {
		t.Errorf("got %v", err)
	}
}

func TestBothThePinAndTheInterceptorMustAccept(t *testing.T) {
	for _, c := range []struct{ good, interceptorAccepts, offline, want bool }{
		{true, true, false, true}, {true, false, false, false}, {false, true, false, false}, {true, false, true, true},
	} {
		f := newFake()
		f.verifies = &c.interceptorAccepts
		h := newHost(t, node.Options{Offline: c.offline}, f, f)
		req := &verifier.Request{Identity: "k", Payload: interceptor.Payload{Message: []byte("x")}, Signature: ed25519.Sign(f.key, []byte("x"))}
		if !c.good {
			req.Signature[0] ^= 1
		}
		_, err := h.Verifier.Verify(t.Context(), req)
		failure, _ := errors.AsType[*certificate.Failure](err)
		if (err == nil) != c.want || (!c.want && failure.Reason != certificate.BadSignature) || len(chainOf(h)) != 2 {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestARetiredKeyDoesNotVouchForLaterDates(t *testing.T) {
	f := newFake()
	h := newHost(t, node.Options{}, f)
	retired := testkit.Must(h.Keys.Import(t.Context(), "k", newFake().spki(), keys.Options{Rotate: true})).ValidFrom
	for _, c := range []struct {
		signed, checked int // days from the retirement
		want            bool
	}{{-1, 0, true}, {-1, 90, true}, {-1, 91, false}, {1, 1, false}} {
		_, err := h.Verifier.Verify(t.Context(), &verifier.Request{
			Identity: "k", Purpose: interceptor.Certificate, Signature: ed25519.Sign(f.key, nil),
			SignedAt: retired.AddDate(0, 0, c.signed), At: retired.AddDate(0, 0, c.checked),
		})
		if (err == nil) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestOnlyAWholeMessageHasALimit(t *testing.T) {
	h := newHost(t, node.Options{}, newFake())
	testkit.OK(t, h.Router.Register("files", pem.New(t.TempDir()), []string{"ec", "ed"}))
	testkit.Must(h.Keys.Generate(t.Context(), "ec", keys.Options{Algorithm: interceptor.ECDSAP256}))
	testkit.Must(h.Keys.Generate(t.Context(), "ed", keys.Options{}))
	data := make([]byte, interceptor.MaxMessage+1)
	huge := func() io.Reader { return bytes.NewReader(data) }
	testkit.Must(h.Verifier.VerifyBlob(t.Context(), "ec", "huge", huge(), testkit.Must(h.SignStream(t.Context(), &api.SignRequest{Identity: "ec", Subject: "huge"}, huge())).Bytes))
	if _, err := h.SignStream(t.Context(), &api.SignRequest{Identity: "ed", Subject: "huge"}, huge()); !strings.Contains(fmt.Sprint(err), "limit of 64 MiB") || lastEntry(h).Outcome != audit.Failed {
		t.Errorf("got %v", err)
	}
}
