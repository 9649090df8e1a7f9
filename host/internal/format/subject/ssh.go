package subject

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
)

// SSH describes what a client sent to an agent: a file's or a commit's signature,
// a certificate, a login, or else just data.
func SSH(data []byte) string {
	for _, describe := range []func([]byte) string{sshSignature, sshCertificate, sshLogin} {
		if text := describe(data); text != "" {
			return text
		}
	}
	return "ssh data " + sha256Of(data)
}

// sshSignature reads the signed data of OpenSSH's PROTOCOL.sshsig.
func sshSignature(data []byte) string {
	var signed struct {
		Namespace, Reserved, Hash string
		Digest                    []byte
	}
	rest, ok := bytes.CutPrefix(data, []byte("SSHSIG"))
	if !ok || ssh.Unmarshal(rest, &signed) != nil || (signed.Hash != "sha256" && signed.Hash != "sha512") {
		return ""
	}
	return line("ssh signature in namespace %s of %s:%x", field(signed.Namespace), signed.Hash, signed.Digest)
}

// sshCertificate reads a certificate that lacks only its last field, the signature.
func sshCertificate(data []byte) string {
	placeholder := ssh.Marshal(struct{ Signature []byte }{ssh.Marshal(ssh.Signature{Format: ssh.KeyAlgoED25519})})
	key, err := ssh.ParsePublicKey(slices.Concat(data, placeholder))
	cert, ok := key.(*ssh.Certificate)
	if err != nil || !ok {
		return ""
	}
	kind, principals := "user", "any principal"
	if cert.CertType == ssh.HostCert {
		kind = "host"
	}
	if len(cert.ValidPrincipals) > 0 {
		principals = fmt.Sprintf("%q", strings.Join(cert.ValidPrincipals, ","))
	}
	return line("ssh %s certificate %s serial %d key %s %s for %s",
		kind, field(cert.KeyId), cert.Serial, ssh.FingerprintSHA256(cert.Key), validity(cert), principals)
}

func validity(cert *ssh.Certificate) string {
	const year10000 = 253402300800
	if cert.ValidBefore >= year10000 {
		return "valid forever"
	}
	return "valid until " + time.Unix(int64(cert.ValidBefore), 0).UTC().Format(time.RFC3339)
}

// sshLogin reads the signed data of RFC 4252, section 7.
func sshLogin(data []byte) string {
	const userAuthRequest = 50
	var login struct {
		Session               []byte
		Type                  byte
		User, Service, Method string
		Rest                  []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(data, &login) != nil || login.Type != userAuthRequest ||
		!strings.HasPrefix(login.Method, "publickey") {
		return ""
	}
	return "ssh login as " + field(login.User)
}
