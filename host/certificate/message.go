package certificate

import (
	"bytes"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/interceptor"
)

// RunOf returns the ID of the run whose certificate a key would sign with the
// payload. That is empty where the key signs only a hash of the certificate, which
// nobody can look into. Any other payload is an error.
func RunOf(algorithm interceptor.Algorithm, p interceptor.Payload) (string, error) {
	hash, isPrehashed := bytes.CutPrefix(p.Message, []byte(vc.PrehashDomain))
	switch {
	case len(p.Digest) > 0,
		algorithm == interceptor.Ed25519 && isPrehashed && len(hash) == vc.PrehashSize,
		vc.PostQuantum(algorithm) && len(p.Message) == vc.PostQuantumHashSize:
		return "", nil
	}
	c, err := Parse(p.Message)
	if err != nil {
		return "", err
	}
	if !bytes.Equal(c.signed, p.Message) {
		return "", failf(Malformed, "not the signed bytes of a certificate, which are in Python's form and have no %s",
			vc.ChainMember)
	}
	return c.RunID, nil
}

// Messages returns each form in which a key may be asked to sign the bytes of a
// certificate that waits for approval. ML-DSA and prehashed keys get a digest.
func Messages(signed []byte) [][]byte {
	return [][]byte{signed, vc.Message(vc.Prehashed, signed), vc.Message(string(interceptor.MLDSA65), signed)}
}
