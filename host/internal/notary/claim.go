package notary

import (
	"crypto"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A claim is a verified signature, with all that its entry must say.
//
// The signature's bytes alone do not identify an entry. Ed25519 gives the same
// bytes to any identity and purpose that share a key and a message, and whoever
// chooses an ECDSA key can make one signature fit two messages.
type claim struct {
	// identity is empty if any will do, and keyID if the key is opaque.
	identity, keyID string
	algorithm       interceptor.Algorithm
	purpose         interceptor.Purpose
	runID           string // of a certificate; a blob may have been renamed
	signature       []byte
	// digest hashes the signed message. It is nil if that is not at hand.
	digest func(crypto.Hash) []byte
}

// concerns reports whether the proof is worth checking, or explaining: its entry
// has the signature, or is the identity's for the same message.
func (c *claim) concerns(proof *audit.Proof) bool {
	e, err := audit.ParseEntry([]byte(proof.Entry))
	if err != nil {
		return false
	}
	return e.Records(c.signature) || (e.Identity == c.identity && c.samePayload(e))
}

// difference says why a line does not bear the claim out, or is empty if it does.
func (c *claim) difference(line string) string {
	e, err := audit.ParseEntry([]byte(line))
	switch {
	case err != nil || e.Event != audit.EventSign:
		return "it records no signature"
	case e.Outcome != audit.OK:
		return fmt.Sprintf("its outcome is %.20q", e.Outcome)
	case !e.Records(c.signature):
		return "it records another signature"
	case c.identity != "" && e.Identity != c.identity:
		return fmt.Sprintf("it is for the identity %.140q", e.Identity)
	case !strings.EqualFold(e.KeyID, c.keyID):
		return fmt.Sprintf("it is for the key %.16q", e.KeyID)
	case e.Purpose != c.purpose:
		return fmt.Sprintf("it is for the purpose %.20q", e.Purpose)
	case c.purpose == interceptor.Certificate && e.Subject != c.runID:
		return fmt.Sprintf("it is for the run %.140q", e.Subject)
	case c.digest != nil && !c.samePayload(e):
		return "it is for other content"
	}
	return ""
}

// samePayload reports whether the plugin was sent the message, or its digest.
func (c *claim) samePayload(e *audit.Entry) bool {
	var want []byte
	switch {
	case c.digest == nil:
		return false
	case e.PayloadKind == "message":
		want = c.digest(crypto.SHA256)
	case e.PayloadKind == "digest" && c.algorithm.Hash() != 0:
		if digest := c.digest(c.algorithm.Hash()); digest != nil {
			sum := sha256.Sum256(digest)
			want = sum[:]
		}
	}
	return want != nil && strings.EqualFold(e.PayloadSHA256, hex.EncodeToString(want))
}

// Digests hash what is written to them, in each way that an entry may describe it.
type Digests map[crypto.Hash]hash.Hash

// NewDigests returns the digests for a blob that any of the keys may have signed.
func NewDigests(keys []*registry.Key) Digests {
	d := Digests{crypto.SHA256: sha256.New()}
	for _, key := range keys {
		if h := key.Algorithm.Hash(); h != 0 {
			d[h] = h.New()
		}
	}
	return d
}

func (d Digests) Write(p []byte) (int, error) {
	for _, h := range d {
		h.Write(p)
	}
	return len(p), nil
}

// Sum returns nil for a hash that is not among them.
func (d Digests) Sum(h crypto.Hash) []byte {
	if d[h] == nil {
		return nil
	}
	return d[h].Sum(nil)
}

// DigestOf returns what hashes a payload.
func DigestOf(p interceptor.Payload) func(crypto.Hash) []byte {
	return func(h crypto.Hash) []byte {
		if len(p.Digest) > 0 {
			return p.Digest
		}
		sum := h.New()
		sum.Write(p.Message)
		return sum.Sum(nil)
	}
}
