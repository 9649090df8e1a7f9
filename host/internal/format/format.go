// Package format writes and reads what other tools use: X.509, JWT, SSH, and their files
// of keys and signatures. Whatever it signs, it signs through an [api.Signer].
package format

import (
	"bytes"
	"fmt"

	"golang.org/x/crypto/ssh"

	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// PublicKey returns a key in a form: pem, ssh or jwk.
func PublicKey(identity string, key *registry.Key, form string) ([]byte, error) {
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
