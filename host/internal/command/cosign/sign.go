package cosign

import (
	"bytes"
	"context"
	"crypto"
	"io"
	"strings"

	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/format/subject"
	"github.com/sealhost/sealhost/interceptor"
)

// sign asks for a bare hash, which for RSA means PKCS#1 v1.5: cosign verifies no
// other padding with a public key.
func (p *plugin) sign(ctx context.Context, opts *common.SignOptions, r io.Reader) ([]byte, error) {
	signer, err := api.NewSigner(ctx, p.session, p.identity, "cosign")
	if err != nil {
		return nil, err
	}
	if version := opts.RPCOptions.KeyVersion; version != nil && *version != "" && *version != signer.KeyID() {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"the key version %.80q is not the ID of the active key of %q", *version, p.identity)
	}
	pinned := signer.Algorithm()
	hash := p.hashFor(pinned, opts.MessageOptions)
	payload, err := readPayload(r, hash, opts.MessageOptions.Digest)
	if err != nil {
		return nil, err
	}
	var signature []byte
	if payload.Digest != nil {
		if hash == 0 {
			return nil, interceptor.Errorf(interceptor.Invalid,
				"cosign sent only a digest, but the key is pinned with %s, which signs whole messages", pinned).
				WithHint("use an identity that is pinned with %s", interceptor.ECDSAP256)
		}
		signature, err = signer.With(ctx, subject.CosignDigest(hash, payload.Digest)).Sign(nil, payload.Digest, hash)
	} else {
		signature, err = signer.With(ctx, subject.Cosign(payload.Message)).SignMessage(nil, payload.Message, hash)
	}
	if err != nil {
		return nil, p.explain(err, pinned, hash)
	}
	return signature, nil
}

// hashFor returns the hash that a call asks for.
func (p *plugin) hashFor(pinned interceptor.Algorithm, opts common.MessageOptions) crypto.Hash {
	if opts.HashFunc != nil {
		return *opts.HashFunc
	}
	if pinned.Hash() == 0 { // cosign verifies Ed25519 over the message, whatever its default
		return 0
	}
	for _, hash := range hashes {
		if opts.Digest != nil && len(*opts.Digest) == hash.Size() {
			return hash
		}
	}
	if p.hash == 0 {
		return crypto.SHA256
	}
	return p.hash
}

// readPayload returns the whole message if it is there and within the limit, so
// that the entry describes it. Cosign sends a message, its digest, or both.
func readPayload(r io.Reader, hash crypto.Hash, digest *[]byte) (interceptor.Payload, error) {
	message, err := io.ReadAll(io.LimitReader(r, interceptor.MaxMessage+1))
	if err != nil {
		return interceptor.Payload{}, err
	}
	hasDigest, isWhole := digest != nil && len(*digest) > 0, len(message) <= interceptor.MaxMessage
	if hasDigest && len(message) == 0 {
		return interceptor.Payload{Digest: *digest}, nil
	}
	if !hash.Available() || (isWhole && !hasDigest) {
		return interceptor.Payload{Message: message}, nil // the host refuses one that is cut short, for its size
	}
	h := hash.New()
	if _, err := io.Copy(h, io.MultiReader(bytes.NewReader(message), r)); err != nil {
		return interceptor.Payload{}, err
	}
	if hasDigest && !bytes.Equal(h.Sum(nil), *digest) {
		return interceptor.Payload{}, interceptor.Errorf(interceptor.Invalid,
			"the digest that cosign sent is not the %v of its message", hash)
	}
	if isWhole {
		return interceptor.Payload{Message: message}, nil
	}
	return interceptor.Payload{Digest: h.Sum(nil)}, nil
}

// explain adds the way to keep a key whose only fault is its hash.
func (p *plugin) explain(err error, pinned interceptor.Algorithm, asked crypto.Hash) error {
	onlyTheHash := pinned.CheckSignerOpts(pinned.Hash()) == nil && pinned.Hash() != 0 && pinned.Hash() != asked
	if !onlyTheHash || interceptor.KindOf(err) != interceptor.Invalid {
		return err
	}
	if p.hash == pinned.Hash() { // the reference names it already, and cosign overruled that
		return err
	}
	name := strings.ToLower(strings.ReplaceAll(pinned.Hash().String(), "-", ""))
	return interceptor.Errorf(interceptor.Invalid, "%w", err).
		WithHint("%s; or sign with --key sealhost://%s/%s, and verify with --signature-digest-algorithm %[3]s",
			interceptor.HintOf(err), p.identity, name)
}
