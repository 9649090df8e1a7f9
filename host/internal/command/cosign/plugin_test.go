package cosign

import (
	"bytes"
	"crypto"
	"crypto/sha512"
	"io"
	"strings"
	"testing"

	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/plugins/pem"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// pluginWith returns a plugin as cosign sets it up, for a new key.
func pluginWith(t *testing.T, algorithm interceptor.Algorithm) *plugin {
	t.Parallel()
	p := testkit.Must(newPlugin(&common.InitOptions{KeyResourceID: "k", HashFunc: crypto.SHA256}))
	h := testkit.Must(node.New(node.Options{Root: t.TempDir()}))
	t.Cleanup(func() { h.Close() })
	testkit.OK(t, h.Router.Register("files", pem.New(t.TempDir()), []string{"k"}))
	p.session = &session.Session{Service: h, Host: h}
	made := testkit.Must(p.createKey(t.Context(), string(algorithm)))
	if again := testkit.Must(p.createKey(t.Context(), string(algorithm))); !bytes.Equal(again, made) {
		t.Error("a second createKey gives another key")
	}
	return p
}

func withDigest(digest []byte) *common.SignOptions {
	return &common.SignOptions{MessageOptions: common.MessageOptions{Digest: &digest}}
}

func TestADigestTellsTheHash(t *testing.T) {
	p := pluginWith(t, interceptor.ECDSAP384)
	digest := sha512.Sum384([]byte("hello"))
	opts := withDigest(digest[:])
	for _, message := range []string{"hello", ""} {
		verify := &common.VerifySignatureArgs{
			Signature:     testkit.Must(p.sign(t.Context(), opts, strings.NewReader(message))),
			VerifyOptions: &common.VerifyOptions{MessageOptions: opts.MessageOptions},
		}
		testkit.OK(t, p.verify(t.Context(), verify, strings.NewReader(message)))
		testkit.ErrorHas(t, p.verify(t.Context(), verify, strings.NewReader("jello")), "signature")
	}
	_, err := p.sign(t.Context(), opts, strings.NewReader("jello"))
	testkit.ErrorHas(t, err, "not the SHA-384 of its message")
	opts.MessageOptions.HashFunc = new(crypto.SHA3_384)
	_, err = p.sign(t.Context(), opts, strings.NewReader(""))
	testkit.ErrorHas(t, err, "SHA3-384 was asked for")
}

func TestEd25519NeedsTheMessage(t *testing.T) {
	p := pluginWith(t, interceptor.Ed25519)
	digest := sha512.Sum512([]byte("hello"))
	_, err := p.sign(t.Context(), withDigest(digest[:]), strings.NewReader(""))
	testkit.ErrorHas(t, err, "only a digest")
	_, err = p.sign(t.Context(), &common.SignOptions{}, largeBlob())
	testkit.ErrorHas(t, err, "64 MiB")
}

func largeBlob() io.Reader { return bytes.NewReader(make([]byte, interceptor.MaxMessage+9)) }

func TestALargeBlobIsSignedToItsEnd(t *testing.T) {
	p := pluginWith(t, interceptor.ECDSAP256)
	signature := testkit.Must(p.sign(t.Context(), &common.SignOptions{}, largeBlob()))
	testkit.Must(p.session.Host.Verifier.VerifyBlob(t.Context(), "k", "", largeBlob(), signature))
}

func TestBadRequestsAreNamed(t *testing.T) {
	t.Parallel()
	for arguments, want := range map[string]string{
		`{`:                           "reading cosign's request",
		`{"methodName": "publicKey"}`: "no key",
		`{"initOptions": {"keyResourceID": "a b"}, "methodName": "publicKey"}`:   "identity",
		`{"initOptions": {"keyResourceID": "k/md5"}, "methodName": "publicKey"}`: "unknown hash",
	} {
		_, err := run(t.Context(), "v1", arguments, nil)
		testkit.ErrorHas(t, err, want)
	}
	_, err := run(t.Context(), "v2", "{}", nil)
	testkit.ErrorHas(t, err, `version "v2"`)
	_, err = new(plugin).call(t.Context(), &common.MethodArgs{MethodName: common.SignMessageMethodName}, nil)
	testkit.ErrorHas(t, err, "lacks its arguments")
}
