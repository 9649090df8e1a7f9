package psi

import (
	"crypto"
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/internal/text"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	anchorSpec = "PSI-TRUST-ANCHOR-v1"
	// A rotation is dated a moment before it reaches the disk, and until then a
	// running issuer rightly signs with the old key.
	handover = time.Second
	// maxAhead is how far an issuer's clock may be ahead of a verifier's.
	maxAhead = 5 * time.Minute
)

// A TrustAnchor lists an issuer's public keys. Whoever supplies it decides which
// receipts pass.
type TrustAnchor struct {
	Spec   string `json:"spec"`
	Issuer string `json:"issuer"`
	// ActiveKeyID is empty while the issuer has no key that may sign.
	ActiveKeyID string `json:"active_key_id"`
	Keys        []Key  `json:"keys"`
}

// A Key is one key of a trust anchor.
type Key struct {
	ID string `json:"key_id"`
	// Algorithm is Ed25519 or ML-DSA-65, and PublicKey the raw key in hex.
	Algorithm  string    `json:"algorithm"`
	PublicKey  string    `json:"public_key"`
	ValidFrom  time.Time `json:"valid_from"`
	ValidUntil time.Time `json:"valid_until,omitzero"`
	// Status is active, retired or revoked.
	Status string `json:"status"`
}

// NewTrustAnchor returns an anchor with no keys.
func NewTrustAnchor(issuer string) *TrustAnchor {
	return &TrustAnchor{Spec: anchorSpec, Issuer: issuer}
}

// Add lists k with the given public key. It reports false, and lists nothing,
// for a type of key that cannot sign receipts.
func (a *TrustAnchor) Add(k Key, public crypto.PublicKey) bool {
	switch public := public.(type) {
	case ed25519.PublicKey:
		k.Algorithm, k.PublicKey = "Ed25519", hex.EncodeToString(public)
		if k.Status == "active" {
			a.ActiveKeyID = k.ID
		}
	case *mldsa65.PublicKey:
		k.Algorithm, k.PublicKey = "ML-DSA-65", hex.EncodeToString(public.Bytes())
	default:
		return false
	}
	a.Keys = append(a.Keys, k)
	return true
}

// ReadTrustAnchor reads and checks an anchor. A bad one is of kind Invalid.
func ReadTrustAnchor(r io.Reader) (*TrustAnchor, error) {
	s := newStream(r)
	value, _, err := s.next()
	if errors.Is(err, io.EOF) {
		return nil, interceptor.Errorf(interceptor.Invalid, "the trust anchor is empty")
	} else if err != nil {
		return nil, err
	}
	a, err := parseTrustAnchor(value, s)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "bad trust anchor: %w", err).
			WithHint("the issuer prints it with: sealhost psi anchor")
	}
	return a, nil
}

// parseTrustAnchor reads value, which must be the last in rest.
func parseTrustAnchor(value []byte, rest *stream) (*TrustAnchor, error) {
	var a TrustAnchor
	if err := json.Unmarshal(value, &a, json.WithUnmarshalers(json.UnmarshalFunc(readTime))); err != nil {
		return nil, describeJSONError(err)
	}
	if err := a.validate(); err != nil {
		return nil, err
	}
	if _, _, err := rest.next(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more after its end")
	}
	return &a, nil
}

// readTime takes RFC 3339 as other tools print it too. An anchor is not signed,
// so its spelling does not matter.
func readTime(value []byte, t *time.Time) (err error) {
	if !isGiven(value) {
		return nil
	}
	*t, err = text.ParseTime(strings.Replace(strings.ToUpper(text.StringOf(value)), " ", "T", 1))
	if err != nil {
		return fmt.Errorf("%.40s is not a time with a zone, such as 2027-01-31T12:00:00Z", value)
	}
	return nil
}

func (a *TrustAnchor) validate() error {
	if a.Spec != anchorSpec {
		return fmt.Errorf("its spec is %.40q, not %s", a.Spec, anchorSpec)
	}
	if len(a.Keys) == 0 {
		return errors.New("it has no keys")
	}
	seen := map[string]bool{}
	for i, k := range a.Keys {
		id := strings.ToLower(k.ID)
		public, err := k.public()
		if err == nil && public != nil {
			_, err = interceptor.NewPublicKey(public)
		}
		switch {
		case err != nil:
			return fmt.Errorf("key %d: %w", i+1, err)
		case id == "" || seen[id]:
			return fmt.Errorf("key %d: its key_id is missing, or is listed twice", i+1)
		case k.Status == "":
			return fmt.Errorf("key %d: it has no status", i+1)
		case k.is("retired") && k.ValidUntil.IsZero():
			return fmt.Errorf("key %d: a retired key needs valid_until", i+1)
		}
		seen[id] = true
	}
	return nil
}

func (k *Key) is(status string) bool { return strings.EqualFold(k.Status, status) }

// public returns the parsed key, or nil for an algorithm that receipts lack.
func (k *Key) public() (crypto.PublicKey, error) {
	raw, err := hex.DecodeString(k.PublicKey)
	algorithm, _ := interceptor.ParseAlgorithm(k.Algorithm)
	switch {
	case algorithm != interceptor.Ed25519 && algorithm != interceptor.MLDSA65:
		return nil, nil
	case err == nil && algorithm == interceptor.Ed25519 && len(raw) == ed25519.PublicKeySize:
		return ed25519.PublicKey(raw), nil
	case err == nil && algorithm == interceptor.MLDSA65 && len(raw) == mldsa65.PublicKeySize:
		key := new(mldsa65.PublicKey)
		return key, key.UnmarshalBinary(raw)
	}
	return nil, fmt.Errorf("public_key is not a raw %s key in hex", k.Algorithm)
}

// Check returns an error of kind Denied unless r is well formed, and every
// signature on it is by a key of a that was valid when it was issued.
func (a *TrustAnchor) Check(r *Receipt) error {
	issued, badTime := time.Parse(time.RFC3339, r.IssuedAt)
	var h Hash
	switch {
	case r.Schema != schema:
		return failed(malformed, "its schema is %.40q, not %s", r.Schema, schema)
	case r.MerkleProfile != merkleProfile:
		return failed(malformed, "its merkle_profile is %.40q, not %s", r.MerkleProfile, merkleProfile)
	case errors.Join(h.UnmarshalText([]byte(r.DecisionHash)), h.UnmarshalText([]byte(r.PrevHash)),
		h.UnmarshalText([]byte(r.MerkleRoot))) != nil:
		return failed(malformed, "decision_hash, prev_hash and merkle_root must each be 64 hex digits")
	case badTime != nil:
		return failed(malformed, "issued_at is not a time in the form of RFC 3339")
	case r.ID == "" || r.SequenceNumber < 0:
		return failed(malformed, "it needs a receipt_id, and a sequence_number from 0 up")
	}
	signed := *r
	signed.Signature = ""
	if err := a.checkSignature(&signed, issued, interceptor.Ed25519, r.KeyID, r.Signature); err != nil {
		return err
	}
	if r.PQKeyID != "" || r.PQSignature != "" {
		signed.PQSignature = ""
		if err := a.checkSignature(&signed, issued, interceptor.MLDSA65, r.PQKeyID, r.PQSignature); err != nil {
			return err
		}
	}
	if time.Until(issued) > maxAhead {
		return failed(notYetValid, "it is dated %s, which is in the future", r.IssuedAt)
	}
	return nil
}

func (a *TrustAnchor) checkSignature(
	signed *Receipt, issued time.Time, algorithm interceptor.Algorithm, keyID, signature string,
) error {
	i := slices.IndexFunc(a.Keys, func(k Key) bool { return strings.EqualFold(k.ID, keyID) })
	if i < 0 {
		return failed(unknownKey, "its %s key %.64q is not in the trust anchor", algorithm, keyID)
	}
	k := &a.Keys[i]
	public, badKey := k.public()
	raw, badHex := hex.DecodeString(signature)
	message, err := signed.MarshalJSON()
	if errors.Join(badKey, badHex, err) != nil ||
		!algorithm.Verify(public, interceptor.Payload{Message: message}, raw) {
		return failed(badSignature, "its %s signature does not match the receipt and the key %.16q", algorithm, k.ID)
	}
	// A revocation holds for the key, under whichever ID it is listed.
	for _, same := range a.Keys {
		if strings.EqualFold(same.PublicKey, k.PublicKey) && !same.is("active") && !same.is("retired") {
			return failed(revokedKey, "the key %.16q has the status %.20q", k.ID, same.Status)
		}
	}
	if issued.Before(k.ValidFrom) {
		return failed(keyNotValid, "it is dated %s, before the key %.16q was valid", signed.IssuedAt, k.ID)
	}
	if (k.is("retired") || !k.ValidUntil.IsZero()) && issued.After(k.ValidUntil.Add(handover)) {
		return failed(keyNotValid, "it is dated %s, after the key %.16q was retired", signed.IssuedAt, k.ID)
	}
	return nil
}
