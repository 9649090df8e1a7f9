package api

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"encoding"

	"github.com/sealhost/sealhost/interceptor"
)

// OpenPGP takes the place of a request's payload. It asks for an OpenPGP signature of a
// file that was hashed elsewhere. The host adds the time and the key's fingerprint to that
// hash, so neither is the caller's to choose, and one approval fits each try.
type OpenPGP struct {
	// HashState is that of [OpenPGPHash] after the file, as its MarshalBinary returns it.
	HashState []byte `json:"hash_state"`
	// Text says that the file was hashed as a cleartext signature has it.
	Text bool `json:"text,omitzero"`
	// SHA256 is the file's own.
	SHA256 Hex `json:"sha256"`
}

// OpenPGPHash returns the hash of an algorithm's OpenPGP signatures.
func OpenPGPHash(algorithm interceptor.Algorithm) crypto.Hash {
	return cmp.Or(algorithm.Hash(), crypto.SHA256)
}

// OpenPGPPayload returns what an algorithm signs of such a hash. Ed25519 signs it as a message.
func OpenPGPPayload(algorithm interceptor.Algorithm, digest []byte) interceptor.Payload {
	if algorithm.Hash() == 0 {
		return interceptor.Payload{Message: digest}
	}
	return interceptor.Payload{Digest: digest}
}

// Sum returns the hash of the file followed by suffix.
func (o *OpenPGP) Sum(algorithm interceptor.Algorithm, suffix []byte) ([]byte, error) {
	h := OpenPGPHash(algorithm).New()
	if h.(encoding.BinaryUnmarshaler).UnmarshalBinary(o.HashState) != nil || len(o.SHA256) != sha256.Size {
		return nil, interceptor.Errorf(interceptor.Invalid, "openpgp needs the file's sha256, and a hash_state of %v",
			OpenPGPHash(algorithm))
	}
	h.Write(suffix)
	return h.Sum(nil), nil
}
