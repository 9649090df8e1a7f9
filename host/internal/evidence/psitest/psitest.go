// Package psitest is an issuer for tests: a real ledger, with keys in memory.
package psitest

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"path/filepath"
	"testing"
	"time"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"

	"github.com/sealhost/sealhost/host/internal/evidence/ledger"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/psi"
)

// An Issuer is a [psi.Sealer] and a [psi.Prover].
type Issuer struct {
	Anchor  *psi.TrustAnchor
	Key, PQ psi.Signer
	ledger  *ledger.Ledger
}

// New returns an issuer that lasts as long as the test.
func New(t testing.TB, hybrid bool) *Issuer {
	log := file.NewLog(file.Options{Dir: filepath.Join(t.TempDir(), "psi"), Kind: store.Ledger})
	t.Cleanup(log.Close)
	i := &Issuer{Anchor: psi.NewTrustAnchor("test"), ledger: ledger.New(log)}
	add := func(id string, key crypto.Signer, err error) psi.Signer {
		if err != nil {
			t.Fatal(err)
		}
		i.Anchor.Add(psi.Key{ID: id, Status: "active", ValidFrom: time.Now().Add(-time.Hour)}, key.Public())
		return signer{id, key}
	}
	_, key, err := ed25519.GenerateKey(nil)
	i.Key = add("classical", key, err)
	if hybrid {
		_, key, err := mldsa65.GenerateKey(nil)
		i.PQ = add("pq", key, err)
	}
	return i
}

// Seal implements [psi.Sealer].
func (i *Issuer) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	hash, err := psi.ParseDigest(digest)
	if err != nil {
		return nil, err
	}
	entry, _, err := i.ledger.Append(ctx, func(string) int64 { return 0 }, func() psi.Hash { return hash })
	if err != nil {
		return nil, err
	}
	return psi.Issue(ctx, entry, i.Key, i.PQ)
}

// ReceiptProof implements [psi.Prover].
func (i *Issuer) ReceiptProof(ctx context.Context, id string) (*psi.Proof, error) {
	return i.ledger.Proof(ctx, id)
}

type signer struct {
	id  string
	key crypto.Signer
}

func (s signer) KeyID() string { return s.id }

func (s signer) Sign(_ context.Context, _ string, message []byte) ([]byte, error) {
	return s.key.Sign(rand.Reader, message, crypto.Hash(0))
}
