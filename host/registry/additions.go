package registry

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// Additions are what a pin can gain while its key stays the same. Their lists are
// shared, and must not be changed.
type Additions struct {
	// OtherAlgorithms are those that an RSA key signs with when it is asked to.
	OtherAlgorithms []interceptor.Algorithm `json:"other_algorithms,omitempty"`
	// X509 is the key's X.509 chain in DER, leaf first.
	X509 [][]byte `json:"x509,omitempty"`
	// PGP is its OpenPGP certificate.
	PGP *PGP `json:"pgp,omitzero"`
	// Amended is when they last changed after the key was pinned.
	Amended time.Time `json:"amended,omitzero"`
}

// MarkAmended dates a change after the one before it, whatever the clock says.
func (a *Additions) MarkAmended() {
	now := time.Now().UTC().Truncate(time.Millisecond)
	if !now.After(a.Amended) {
		now = a.Amended.Add(time.Millisecond)
	}
	a.Amended = now
}

// CatchUp takes another copy's additions if they are later, and reports whether they
// were. No algorithm is dropped, since signatures depend on it.
func (k *Key) CatchUp(other Additions) bool {
	if !other.Amended.After(k.Amended) {
		return false
	}
	other.OtherAlgorithms = slices.Concat(k.OtherAlgorithms, other.OtherAlgorithms)
	k.Additions = other
	k.dropRepeats()
	return true
}

func (k *Key) dropRepeats() {
	var others []interceptor.Algorithm
	for _, algorithm := range k.OtherAlgorithms {
		if algorithm != k.Algorithm && !slices.Contains(others, algorithm) {
			others = append(others, algorithm)
		}
	}
	k.OtherAlgorithms = others
}

func (k *Key) completeOthers() (err error) {
	others := make([]interceptor.Algorithm, len(k.OtherAlgorithms))
	for i, name := range k.OtherAlgorithms {
		if others[i], err = interceptor.ParseAlgorithm(string(name)); err != nil {
			return err
		}
		if err := others[i].Check(k.public); err != nil {
			return err
		}
	}
	k.OtherAlgorithms = others
	k.dropRepeats()
	return nil
}

// Algorithms returns all that the key signs with, the default first.
func (k *Key) Algorithms() []interceptor.Algorithm {
	return append([]interceptor.Algorithm{k.Algorithm}, k.OtherAlgorithms...)
}

// Under returns the key with one of its algorithms as the default, or nil if it lacks
// that one. An empty algorithm changes nothing.
func (k *Key) Under(algorithm interceptor.Algorithm) *Key {
	if algorithm == "" || algorithm == k.Algorithm {
		return k
	}
	if !slices.Contains(k.OtherAlgorithms, algorithm) {
		return nil
	}
	other := *k
	other.Algorithm, other.OtherAlgorithms = algorithm, k.Algorithms()
	other.dropRepeats()
	return &other
}

// Variants returns each key [Key.Under] each of its algorithms, oldest first.
func (r *Keyring) Variants() (variants []*Key) {
	for _, key := range r.Keys {
		for _, algorithm := range slices.Backward(key.Algorithms()) {
			variants = append(variants, key.Under(algorithm))
		}
	}
	return variants
}

// X509PEM returns the X.509 chain as openssl reads it.
func (a *Additions) X509PEM() (text []byte) {
	for _, der := range a.X509 {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return text
}

// X509Expiry returns when the first member of the X.509 chain expires, or zero.
func (a *Additions) X509Expiry() (first time.Time) {
	for _, der := range a.X509 {
		if c, err := x509.ParseCertificate(der); err == nil && (first.IsZero() || c.NotAfter.Before(first)) {
			first = c.NotAfter
		}
	}
	return first
}
