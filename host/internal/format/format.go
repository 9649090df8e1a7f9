// Package format writes and reads what other tools use: X.509, JWT, SSH, OpenPGP, and their
// files of keys and signatures. Whatever it signs, it signs through an [api.Signing].
package format

import (
	"bytes"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// PublicKey returns a key in a form: pem, ssh, jwk, x509 or pgp.
func PublicKey(identity string, key *registry.Key, form string) ([]byte, error) {
	if form == "x509" {
		return key.X509PEM(), CheckHasX509(identity, key)
	}
	if form == "pgp" {
		return pgp.Certificate(identity, key)
	}
	if form == "pem" && !key.Opaque() {
		return key.PEM(), nil
	}
	if err := key.Algorithm.CheckClassical(); err != nil {
		return nil, err
	}
	if form == "jwk" {
		return key.JWK()
	}
	public, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "%s %s\n", bytes.TrimSpace(ssh.MarshalAuthorizedKey(public)), identity), nil
}

// CheckHasX509 returns an error of kind NotFound for a key without an X.509 chain.
func CheckHasX509(identity string, key *registry.Key) error {
	if len(key.X509) > 0 {
		return nil
	}
	return interceptor.Errorf(interceptor.NotFound, "the key of %q has no X.509 chain", identity).
		WithHint("where the key is: sealhost key x509 %s FILE, or with --self-sign SUBJECT --days N", identity)
}
