package psi

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	schema        = "PSI-SEAL/1.0.0"
	merkleProfile = "RFC6962-SHA256"
	timeLayout    = "2006-01-02T15:04:05.000Z"
)

// A Receipt is an issuer's word that it had a digest at a time. Its members are
// kept as they were written, unknown ones too, because that is what is signed.
type Receipt struct {
	// The fields are in canonical order.
	DecisionHash   string `json:"decision_hash"`
	IssuedAt       string `json:"issued_at"`
	KeyID          string `json:"key_id"`
	LedgerID       string `json:"ledger_id,omitzero"`
	MerkleProfile  string `json:"merkle_profile,omitzero"`
	MerkleRoot     string `json:"merkle_root"`
	PQKeyID        string `json:"pq_key_id,omitzero"`
	PQSignature    string `json:"pq_signature,omitzero"`
	PrevHash       string `json:"prev_hash"`
	ID             string `json:"receipt_id"`
	Schema         string `json:"schema"`
	SequenceNumber int64  `json:"sequence_number"`
	Signature      string `json:"signature,omitzero"`

	unknown jsontext.Value
}

type receiptMembers Receipt // without the methods

type wireReceipt struct {
	Known   receiptMembers `json:",embed"` //nolint:staticcheck // it does not know this package's option
	Unknown jsontext.Value `json:",embed"` //nolint:staticcheck // it does not know this package's option
}

// MarshalJSON returns the canonical form.
func (r Receipt) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(&wireReceipt{receiptMembers(r), r.unknown})
	if err != nil || len(r.unknown) == 0 {
		return data, err
	}
	return canonicalize(data, nil)
}

// UnmarshalJSON refuses a receipt that could not be written again as it came.
func (r *Receipt) UnmarshalJSON(data []byte) error {
	canonical, err := canonicalize(data, nil)
	if err != nil {
		return err
	}
	var w wireReceipt
	if err := json.Unmarshal(canonical, &w); err != nil {
		return err
	}
	*r = Receipt(w.Known)
	r.unknown = w.Unknown
	if again, err := r.MarshalJSON(); err != nil || !bytes.Equal(again, canonical) {
		return errors.New("a member of the receipt is missing, null or empty")
	}
	return nil
}

// isFor reports whether the receipt names this digest.
func (r *Receipt) isFor(digest Hash) bool { return strings.EqualFold(r.DecisionHash, digest.String()) }

// Sealed is one line of a receipts file.
type Sealed struct {
	Receipt *Receipt `json:"receipt"`
	Proof   *Proof   `json:"proof,omitzero"`
}

// A Sealer gives receipts for digests of the form sha256:HEX. A host is one,
// and so is a client of a server.
type Sealer interface {
	Seal(ctx context.Context, digest string) (*Receipt, error)
}

// MaxBatch is the most digests that a server seals for one request.
const MaxBatch = 512

// A Prover gives the inclusion proofs of the receipts that it issued.
type Prover interface {
	ReceiptProof(ctx context.Context, receiptID string) (*Proof, error)
}

// A Signer is one of an issuer's keys.
type Signer interface {
	KeyID() string
	Sign(ctx context.Context, receiptID string, message []byte) ([]byte, error)
}

// An Entry is a digest's place in a ledger.
type Entry struct {
	ReceiptID, LedgerID string
	SequenceNumber      int64
	Digest, Prev, Root  Hash
	Time                time.Time
}

// Issue returns the receipt for an entry, which must already be durable. key is
// Ed25519. pq is ML-DSA-65, or nil for a receipt that is not hybrid.
func Issue(ctx context.Context, e *Entry, key, pq Signer) (*Receipt, error) {
	r := &Receipt{
		Schema: schema, ID: e.ReceiptID, LedgerID: e.LedgerID, SequenceNumber: e.SequenceNumber,
		DecisionHash: e.Digest.String(), PrevHash: e.Prev.String(), MerkleProfile: merkleProfile,
		MerkleRoot: e.Root.String(), IssuedAt: e.Time.UTC().Format(timeLayout), KeyID: key.KeyID(),
	}
	var err error
	if pq != nil {
		r.PQKeyID = pq.KeyID()
		if r.PQSignature, err = r.sign(ctx, pq); err != nil {
			return nil, err
		}
	}
	if r.Signature, err = r.sign(ctx, key); err != nil {
		return nil, err
	}
	return r, nil
}

// sign returns a signature over the receipt as it stands.
func (r *Receipt) sign(ctx context.Context, key Signer) (string, error) {
	message, err := r.MarshalJSON()
	if err != nil {
		return "", err
	}
	signature, err := key.Sign(ctx, r.ID, message)
	return hex.EncodeToString(signature), err
}
