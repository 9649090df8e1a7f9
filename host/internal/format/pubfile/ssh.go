package pubfile

import (
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/sealhost/sealhost/interceptor/keytext"
)

// sshKeys returns the keys in a .pub, authorized_keys or allowed_signers file, or
// in the form of RFC 4716, which PuTTY and ssh-keygen -e write.
func sshKeys(text string) (keys []ssh.PublicKey) {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	var words []string
	var body string
	isHeader := false
	for _, line := range lines {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, "#"):
		case strings.Contains(line, "BEGIN SSH2 PUBLIC KEY"):
			body = ""
		case strings.Contains(line, "END SSH2 PUBLIC KEY"):
			words = append(words, body)
		default:
			words = append(words, strings.Fields(line)...)
			if !isHeader && !strings.Contains(line, ":") {
				body += line
			}
			isHeader = strings.HasSuffix(line, `\`) // it goes on in the next line
		}
	}
	for _, word := range words {
		blob, _ := keytext.Decode(word)
		if key, err := ssh.ParsePublicKey(blob); err == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

func fromSSH(found []ssh.PublicKey) (*Key, error) {
	var keys []*Key
	for _, public := range found {
		certificate, certified := public.(*ssh.Certificate)
		if certified {
			public = certificate.Key
		}
		plain, ok := public.(ssh.CryptoPublicKey)
		if !ok || strings.HasPrefix(public.Type(), "sk-") {
			return nil, invalid("it is the key of a FIDO token, whose signatures only OpenSSH checks")
		}
		key, err := fromPublic(plain.CryptoPublicKey())
		if err != nil {
			return nil, err
		}
		key.Certified = certified
		keys = append(keys, key)
	}
	return onlyKey(keys)
}
