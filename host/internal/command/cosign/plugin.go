package cosign

import (
	"bufio"
	"context"
	"crypto"
	"errors"
	"io"
	"strings"

	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// algorithms are those whose signatures cosign can verify. It verifies the first
// three with no flag.
var algorithms = []string{
	string(interceptor.ECDSAP256), string(interceptor.Ed25519), string(interceptor.RSAPKCS1),
	string(interceptor.ECDSAP384), string(interceptor.ECDSAP521), string(interceptor.RSAPKCS1SHA384),
	string(interceptor.RSAPKCS1SHA512),
}

// hashes has the names of cosign's --signature-digest-algorithm.
var hashes = map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}

// A plugin answers for one key reference.
type plugin struct {
	session  *session.Session
	identity string
	// hash is the one to sign with, unless the call itself tells.
	hash crypto.Hash
}

// newPlugin reads the reference, which is ID or ID/HASH. Cosign asks every plugin
// for SHA-256 and has no flag to change that, so the reference can.
func newPlugin(init *common.InitOptions) (*plugin, error) {
	const hint = "write the key as sealhost://ID, or as sealhost://ID/sha384 or sealhost://ID/sha512"
	identity, name, named := strings.Cut(strings.TrimPrefix(init.KeyResourceID, "sealhost://"), "/")
	if err := registry.CheckIdentity(identity); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err).WithHint(hint)
	}
	if !named {
		return &plugin{identity: identity, hash: init.HashFunc}, nil
	}
	hash, ok := hashes[name]
	if !ok {
		return nil, interceptor.Errorf(interceptor.Invalid, "unknown hash %.40q after the identity", name).
			WithHint(hint)
	}
	return &plugin{identity: identity, hash: hash}, nil
}

func (p *plugin) call(
	ctx context.Context, args *common.MethodArgs, message io.Reader,
) (answer *common.PluginResp, err error) {
	answer = &common.PluginResp{}
	switch method := args.MethodName; {
	case method == common.DefaultAlgorithmMethodName:
		answer.DefaultAlgorithm = &common.DefaultAlgorithmResp{DefaultAlgorithm: algorithms[0]}
	case method == common.SupportedAlgorithmsMethodName:
		answer.SupportedAlgorithms = &common.SupportedAlgorithmsResp{SupportedAlgorithms: algorithms}
	case method == common.CreateKeyMethodName && args.CreateKey != nil:
		answer.CreateKey = &common.CreateKeyResp{}
		answer.CreateKey.PublicKeyPEM, err = p.createKey(ctx, args.CreateKey.Algorithm)
	case method == common.PublicKeyMethodName:
		answer.PublicKey = &common.PublicKeyResp{}
		answer.PublicKey.PublicKeyPEM, err = p.publicKey(ctx)
	case method == common.SignMessageMethodName && args.SignMessage != nil && args.SignMessage.SignOptions != nil:
		answer.SignMessage = &common.SignMessageResp{}
		answer.SignMessage.Signature, err = p.sign(ctx, args.SignMessage.SignOptions, message)
	case method == common.VerifySignatureMethodName && args.VerifySignature != nil &&
		args.VerifySignature.VerifyOptions != nil:
		answer.VerifySignature = &common.VerifySignatureResp{}
		err = p.verify(ctx, args.VerifySignature, message)
	default:
		err = interceptor.Errorf(interceptor.Unsupported, "the method %.40q is unknown, or lacks its arguments", method)
	}
	return answer, err
}

// createKey returns the identity's key if it has one, as cosign's other back ends do.
func (p *plugin) createKey(ctx context.Context, algorithm string) ([]byte, error) {
	if _, err := p.session.Keyring(ctx, p.identity); interceptor.KindOf(err) == interceptor.NotFound &&
		p.session.Server == nil {
		opts := keys.Options{
			Algorithm: interceptor.Algorithm(algorithm), Usage: []interceptor.Purpose{interceptor.Blob},
		}
		if _, err := p.session.Host.Keys.Generate(ctx, p.identity, opts); err != nil {
			return nil, err
		}
	}
	return p.publicKey(ctx)
}

// publicKey writes nothing if the key is pinned, so it serves those who only verify.
func (p *plugin) publicKey(ctx context.Context) ([]byte, error) {
	key, err := api.ActiveKey(ctx, p.session, p.identity)
	if interceptor.KindOf(err) == interceptor.NotFound {
		// This pins a PEM key at its first use, and otherwise knows best what is amiss.
		if _, err := api.NewSigner(ctx, p.session, p.identity, "cosign"); err != nil {
			return nil, err
		}
		key, err = api.ActiveKey(ctx, p.session, p.identity)
	}
	if err != nil {
		return nil, err
	}
	return key.PEM(), key.Algorithm.CheckClassical()
}

func (p *plugin) verify(ctx context.Context, args *common.VerifySignatureArgs, r io.Reader) error {
	message := bufio.NewReader(r)
	_, err := message.Peek(1)
	if digest := args.VerifyOptions.MessageOptions.Digest; digest != nil && len(*digest) > 0 && errors.Is(err, io.EOF) {
		_, err = p.session.Host.Verifier.Verify(ctx, &verifier.Request{
			Identity: p.identity, Purpose: interceptor.Blob, Subject: "cosign",
			Payload: interceptor.Payload{Digest: *digest}, Signature: args.Signature,
		})
		return err
	}
	_, err = p.session.Host.Verifier.VerifyBlob(ctx, p.identity, "cosign", message, args.Signature)
	return err
}
