package subject

import (
	"crypto/ed25519"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func envelope(payload string) []byte {
	return fmt.Appendf(nil, "DSSEv1 28 application/vnd.in-toto+json %d %s", len(payload), payload)
}

// unsigned returns what a certificate authority is asked to sign.
func unsigned(cert ssh.Certificate) []byte {
	signer := testkit.Must(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	cert.Key = signer.PublicKey()
	cert.SignatureKey = signer.PublicKey()
	data := cert.Marshal()
	return data[:len(data)-4]
}

var (
	login = ssh.Marshal(struct {
		Session               string
		Type                  byte
		User, Service, Method string
		Signed                bool
	}{"SECRET", 50, "alice", "ssh-connection", "publickey", true})
	statement = envelope(`{"predicateType": "p", "predicate": "SECRET",
		"subject": [{"name": "a", "digest": {"sha256": "01"}}, {"digest": {"sha512": "02"}}]}`)
	simpleSigning = []byte(`{"critical": {"identity": {"docker-reference": "r/app"}, "image": {"docker-manifest-digest": "sha256:01"}},
		"optional": {"a": "SECRET"}}`)
)

func TestSubjectsSayWhatIsSigned(t *testing.T) {
	long := strings.Repeat("é", 2000)
	for _, c := range []struct{ got, want string }{
		{SSH(login), `ssh login as "alice"`},
		{SSH(unsigned(ssh.Certificate{CertType: ssh.HostCert, ValidBefore: ssh.CertTimeInfinity})), "valid forever for any principal"},
		{SSH(unsigned(ssh.Certificate{KeyId: long, ValidPrincipals: []string{"root"}})), `for "root"`},
		{SSH([]byte("SSHSIG SECRET")), "ssh data sha256:"},
		{Cosign(statement), `cosign attestation "p" of 2 subjects: a@sha256:01, sha512:02`},
		{Cosign(simpleSigning), "cosign image r/app@sha256:01"},
		{Cosign(statement[:len(statement)-1]), "cosign blob sha256:"},
		{Cosign(envelope("SECRET")), "cosign blob sha256:"},
		{JWT(`a" iss "b`, ""), `jwt sub "a\" iss \"b"`},
		{JWT("", "b"), `jwt without sub iss "b"`},
		{JWT(long, "b"), `… iss "b"`},
		{CSR("CN="+long, []string{"a.example", long}), "… for a.example, é"},
	} {
		if !strings.Contains(c.got, c.want) {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
		if strings.Contains(c.got, "SECRET") {
			t.Errorf("%s has a secret", c.got)
		}
		wantFit(t, c.got)
	}
}

func wantFit(t *testing.T, subject string) {
	t.Helper()
	if len(subject) > maxSubject {
		t.Errorf("%d bytes: %s", len(subject), subject)
	}
	if !utf8.ValidString(subject) {
		t.Errorf("not UTF-8: %q", subject)
	}
}

func FuzzSubjectsFit(f *testing.F) {
	for _, seed := range [][]byte{login, statement, simpleSigning, unsigned(ssh.Certificate{KeyId: "id"}), []byte(strings.Repeat("\xff-", 900))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		text := string(data)
		for _, subject := range []string{SSH(data), Cosign(data), JWT(text, text), CSR(text, nil), CSR(text, []string{text})} {
			wantFit(t, subject)
		}
	})
}
