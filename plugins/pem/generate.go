package pem

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cloudflare/circl/pki"
	"github.com/cloudflare/circl/sign"
	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/cloudflare/circl/sign/mldsa/mldsa87"

	"github.com/sealhost/sealhost/interceptor"
)

func (s *store) GenerateKey(ctx context.Context, req *interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	path, err := s.path(req.Identity)
	if err != nil {
		return nil, err
	}
	if name, value := variable(req.Identity); value != "" {
		return nil, invalid("%q already has a key, in %s", req.Identity, name).
			WithHint("unset the variable to use a key file")
	}
	private, err := newKey(req.Algorithm, cmp.Or(req.RSABits, interceptor.DefaultRSABits))
	if err != nil {
		return nil, err
	}
	public, err := interceptor.NewPublicKey(private.Public())
	if err != nil {
		return nil, err
	}
	public.Algorithm = req.Algorithm
	temp, err := writeTemp(filepath.Dir(path), private)
	if err != nil {
		return nil, err
	}
	defer os.Remove(temp)

	// Link, unlike Rename, fails rather than replace a key.
	place := os.Link
	if req.Rotate {
		if kept, err := s.keepOld(ctx, req.Identity, path); err != nil {
			return nil, err
		} else if kept {
			place = os.Rename
		}
	}
	if err := place(temp, path); errors.Is(err, fs.ErrExist) {
		return nil, invalid("%q already has a key at %s", req.Identity, path).
			WithHint("use it with: sealhost key pin %[1]s; or replace it with: sealhost key rotate %[1]s --generate",
				req.Identity)
	} else if err != nil {
		return nil, err
	}
	// The names must be durable before the key is pinned. Windows cannot flush
	// a folder, so a failure is not an error.
	for _, dir := range []string{filepath.Dir(path), s.Dir} {
		if f, err := os.Open(dir); err == nil {
			_, _ = f.Sync(), f.Close()
		}
	}
	return public, nil
}

// keepOld gives the present key, if there is one, a second name by its ID.
func (s *store) keepOld(ctx context.Context, identity, path string) (kept bool, err error) {
	old, err := s.PublicKey(ctx, &interceptor.KeyRequest{Identity: identity})
	if interceptor.KindOf(err) == interceptor.NotFound {
		return false, nil
	} else if err != nil {
		return false, err
	}
	k, err := s.load(identity)
	if err != nil {
		return false, err
	}
	if k.hasPassword {
		return false, unsupported("the key of %q has a password, and a generated one would have none", identity).
			WithHint("replace %s with a key from openssl genpkey -aes256, then run: sealhost key rotate %s",
				path, identity)
	}
	keep := filepath.Join(filepath.Dir(path), "private_key."+interceptor.KeyID(old.SPKI)[:16]+".pem")
	if err := os.Link(path, keep); err != nil && !errors.Is(err, fs.ErrExist) {
		return false, err
	}
	return true, nil
}

func newKey(algorithm interceptor.Algorithm, rsaBits int) (key crypto.Signer, err error) {
	switch algorithm {
	case interceptor.Ed25519:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	case interceptor.ECDSAP256:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case interceptor.ECDSAP384:
		key, err = ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case interceptor.ECDSAP521:
		key, err = ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	case interceptor.RSAPSS, interceptor.RSAPSSSHA384, interceptor.RSAPSSSHA512,
		interceptor.RSAPKCS1, interceptor.RSAPKCS1SHA384, interceptor.RSAPKCS1SHA512:
		key, err = rsa.GenerateKey(rand.Reader, rsaBits)
	case interceptor.MLDSA65:
		_, key, err = mldsa65.GenerateKey(rand.Reader)
	case interceptor.MLDSA87:
		_, key, err = mldsa87.GenerateKey(rand.Reader)
	default:
		err = unsupported("cannot make a key for %q", algorithm)
	}
	return key, err
}

// writeTemp writes the key as PKCS#8 into a new file in dir that git ignores.
func writeTemp(dir string, private crypto.Signer) (path string, err error) {
	var der []byte
	if pq, ok := private.(sign.PrivateKey); ok {
		der, err = pki.MarshalPKIXPrivateKey(pq)
	} else {
		der, err = x509.MarshalPKCS8PrivateKey(private)
	}
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	ignore := filepath.Join(dir, ".gitignore")
	if _, err := os.Lstat(ignore); err != nil {
		if err := os.WriteFile(ignore, []byte("private_key*\n"), 0o644); err != nil {
			return "", err
		}
	}
	f, err := os.CreateTemp(dir, "private_key.*.tmp") // mode 0600
	if err != nil {
		return "", err
	}
	if err := errors.Join(pem.Encode(f, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), f.Sync(), f.Close()); err != nil {
		os.Remove(f.Name())
		return "", err
	}
	return f.Name(), nil
}
