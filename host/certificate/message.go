package certificate

import (
	"bytes"

	"github.com/sealhost/sealhost/interceptor"
)

// The sizes of what is signed in place of a certificate.
const prehashSize, postQuantumHashSize = 64, 32

// RunOf returns the ID of the run whose certificate a key would sign with the
// payload. That is empty where the key signs only a hash of the certificate, which
// nobody can look into. Any other payload is an error.
func RunOf(algorithm interceptor.Algorithm, p interceptor.Payload) (string, error) {
	hash, isPrehashed := bytes.CutPrefix(p.Message, []byte(prehashDomain))
	switch {
	case len(p.Digest) > 0,
		algorithm == interceptor.Ed25519 && isPrehashed && len(hash) == prehashSize,
		postQuantum(algorithm) && len(p.Message) == postQuantumHashSize:
		return "", nil
	}
	c, err := Parse(p.Message)
	if err != nil {
		return "", err
	}
	if !bytes.Equal(c.signed, p.Message) {
		return "", failf(Malformed, "not the signed bytes of a certificate, which are in Python's form and have no %s", chainMember)
	}
	return c.RunID, nil
}
