// Package subject words what another tool asks to have signed, for the subject
// of its audit entry. Each subject is UTF-8 of at most 1,024 bytes. It is read
// from the very bytes that are signed, and takes from them only names and
// digests, since the rest may be secret.
package subject

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sealhost/sealhost/host/internal/text"
)

const (
	maxSubject = 1024
	// maxField keeps one long name from pushing the others out.
	maxField = 300
)

// field quotes a name, so that it cannot pass for the fields after it.
func field(name string) string { return text.Clip(strconv.Quote(name), maxField) }

func line(format string, args ...any) string {
	return text.Clip(fmt.Sprintf(format, args...), maxSubject)
}

func sha256Of(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// CSR describes a certificate request by its distinguished and alternative names.
func CSR(name string, alternatives []string) string {
	if len(alternatives) == 0 {
		return line("csr %s", name)
	}
	return line("csr %s for %s", text.Clip(name, 2*maxField), strings.Join(alternatives, ", "))
}

// SelfSigned describes an X.509 certificate that a key signs for itself.
func SelfSigned(name string, days int) string {
	return line("x509 self-signed for %d days: %s", days, name)
}

// JWT describes a token by its claims "sub" and "iss", either of which may be
// empty. The entry has the signature, so with all the claims it would be the token.
func JWT(sub, iss string) string {
	what := "jwt without sub"
	if sub != "" {
		what = "jwt sub " + field(sub)
	}
	if iss != "" {
		what += " iss " + field(iss)
	}
	return what
}

// PGPUser describes a user ID that a key signs for itself.
func PGPUser(id, expires string) string {
	return line("openpgp user ID %s, expires %s", field(id), expires)
}

// Piped describes what a tool pipes to gpg, by how it starts. It is "" for what is not known.
func Piped(start []byte) string {
	if m := regexp.MustCompile(`^object ([0-9a-f]{40,64})\ntype \w+\ntag (.+)\n`).FindSubmatch(start); m != nil {
		return line("git tag %s of %s", field(string(m[2])), m[1])
	}
	if m := regexp.MustCompile(`^tree ([0-9a-f]{40,64})\n`).FindSubmatch(start); m != nil {
		return line("git commit of tree %s", m[1])
	}
	return ""
}
