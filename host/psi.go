package host

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/internal/ledger"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// sealWorkers is how many receipts SealAll has under way. They share fsyncs.
const sealWorkers = 32

// An issuer is the host's state for receipts.
type issuer struct {
	ledger *ledger.Ledger
	// signing is true while the last attempt to sign a receipt is a success.
	signing atomic.Bool
}

// Seal issues a receipt for a digest of the form sha256:HEX. The digest is in
// the ledger, and each signature in the audit chain, before it returns. After an
// error a sequence number may be left without a receipt.
func (h *Host) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	hash, err := psi.ParseDigest(digest)
	if err != nil {
		return nil, err
	}
	key, pq, err := h.receiptKeys(ctx)
	if err != nil {
		return nil, err
	}
	sealed, err := h.seal(ctx, key, pq, func() psi.Hash { return hash })
	return sealed.Receipt, err
}

// SealAll returns a receipt and a proof for each digest, or for none. The
// digests enter the ledger in their order, and are signed side by side.
func (h *Host) SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	key, pq, err := h.receiptKeys(ctx)
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	all := make([]psi.Sealed, len(digests))
	var started, entered atomic.Int64
	var wg sync.WaitGroup
	for range min(sealWorkers, len(digests)) {
		wg.Go(func() {
			for ctx.Err() == nil && started.Add(1) <= int64(len(digests)) {
				var i int64
				sealed, err := h.seal(ctx, key, pq, func() psi.Hash {
					i = entered.Add(1) - 1
					return digests[i]
				})
				if err != nil {
					fail(err)
					return
				}
				all[i] = sealed
			}
		})
	}
	wg.Wait()
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	return all, nil
}

// seal holds no lock while it signs: by then the entry is durable, and its
// number is spent whatever happens.
func (h *Host) seal(ctx context.Context, key, pq psi.Signer, digest func() psi.Hash) (psi.Sealed, error) {
	entry, proof, err := h.issuer.ledger.Append(ctx, digest)
	if err != nil {
		return psi.Sealed{}, err
	}
	receipt, err := psi.Issue(ctx, entry, key, pq)
	if ctx.Err() == nil {
		h.issuer.signing.Store(err == nil)
	}
	return psi.Sealed{Receipt: receipt, Proof: proof}, err
}

// ReceiptProof returns the inclusion proof of one of this ledger's receipts, or
// an error of kind NotFound. It needs no key, and writes nothing.
func (h *Host) ReceiptProof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return h.issuer.ledger.Proof(receiptID)
}

// TrustAnchor lists every key that the issuer has had for receipts, as the
// registry has them now. It starts no plugin.
func (h *Host) TrustAnchor(context.Context) (*psi.TrustAnchor, error) {
	identity, err := h.receiptIdentity()
	if err != nil {
		return nil, err
	}
	anchor := psi.NewTrustAnchor(cmp.Or(h.cfg.PSI.Issuer, identity))
	err = h.addToAnchor(anchor, identity)
	if err == nil && h.cfg.PSI.PQIdentity != "" {
		err = h.addToAnchor(anchor, h.cfg.PSI.PQIdentity)
	}
	if err != nil {
		return nil, err
	}
	return anchor, nil
}

func (h *Host) addToAnchor(anchor *psi.TrustAnchor, identity string) error {
	ring, err := h.registry.Keyring(identity)
	if err != nil {
		return err
	}
	only, found := h.reservedFor(identity), false
	for _, key := range ring.Keys {
		if !key.Allows(interceptor.Receipt) || (only != "" && only != interceptor.Receipt) {
			continue
		}
		listed := psi.Key{ID: key.ID, ValidFrom: key.ValidFrom, ValidUntil: key.ValidUntil, Status: string(key.Status)}
		if key.ValidFrom.IsZero() { // a bare PEM file has no date
			listed.ValidFrom = time.Unix(0, 0).UTC()
		}
		if revoked, err := h.registry.Revoked(key.ID); err != nil {
			return err
		} else if revoked {
			listed.Status = string(registry.Revoked)
		}
		found = anchor.Add(listed, key.Public()) || found
	}
	if !found {
		return interceptor.Errorf(interceptor.Invalid, "%q has no Ed25519 or ML-DSA-65 key that may sign receipts", identity).
			WithHint("make one for another identity: sealhost key generate ID --usage receipt")
	}
	return nil
}

func (h *Host) receiptIdentity() (string, error) {
	configured, given := h.cfg.PSI.Identity, h.opts.ReceiptIdentity
	switch {
	case configured == "" && given == "":
		return "", interceptor.Errorf(interceptor.Unsupported, "no identity is set to sign receipts").
			WithHint("set identity under [psi] in the configuration")
	case configured != "" && given != "" && given != configured:
		return "", interceptor.Errorf(interceptor.Invalid, "the configuration has %q sign receipts, not %.140q", configured, given).
			WithHint("leave out --identity, or change identity under [psi]")
	}
	return cmp.Or(configured, given), nil
}

// receiptKeys returns the keys that would sign now; pq may be nil.
func (h *Host) receiptKeys(ctx context.Context) (key, pq psi.Signer, err error) {
	identity, err := h.receiptIdentity()
	if err == nil {
		key, err = h.receiptKey(ctx, identity, interceptor.Ed25519)
	}
	if err == nil && h.cfg.PSI.PQIdentity != "" {
		pq, err = h.receiptKey(ctx, h.cfg.PSI.PQIdentity, interceptor.MLDSA65)
	}
	return key, pq, err
}

// receiptKey finds what plainly keeps an identity from signing, before a
// sequence number is spent on it. That is recorded as a failure to sign.
func (h *Host) receiptKey(ctx context.Context, identity string, algorithm interceptor.Algorithm) (psi.Signer, error) {
	key, err := h.signingKey(ctx, identity, interceptor.Receipt, "")
	if err != nil {
		return nil, err
	}
	if key.Algorithm != algorithm || !h.issuer.signing.Load() {
		s, err := h.begin(ctx, newRequest(ctx, identity, interceptor.Receipt, ""))
		if err != nil {
			return nil, err
		}
		if err := s.probe(ctx, key, algorithm); err != nil {
			return nil, s.fail(ctx, err)
		}
	}
	return receiptSigner{h, identity, key.ID}, nil
}

// probe goes as far towards a receipt's signature as it can without making one.
func (s *sequence) probe(ctx context.Context, key *registry.Key, algorithm interceptor.Algorithm) error {
	if key.Algorithm != algorithm {
		return interceptor.Errorf(interceptor.Invalid, "a receipt takes %s, and the key of %q is %s", algorithm, s.req.Identity, key.Algorithm).
			WithHint("use another identity: sealhost key generate ID --algorithm %s --usage receipt", algorithm)
	}
	r, err := s.routeSigner(ctx, s.req)
	s.entry.Interceptor = r.name
	if err != nil || r != s.fallback {
		return err
	}
	// Routing takes the fallback without asking it.
	has, err := r.publicKey(ctx, s.req.Identity)
	if err == nil && interceptor.KeyID(has.SPKI) != key.ID {
		return keyDiffers(s.req.Identity, interceptor.KeyID(has.SPKI), key.ID)
	}
	return err
}

type receiptSigner struct {
	h               *Host
	identity, keyID string
}

func (s receiptSigner) KeyID() string { return s.keyID }

func (s receiptSigner) Sign(ctx context.Context, receiptID string, message []byte) ([]byte, error) {
	sig, err := s.h.Sign(ctx, &SignRequest{
		Identity: s.identity, Purpose: interceptor.Receipt, Subject: receiptID,
		Payload: interceptor.Payload{Message: message}, KeyID: s.keyID,
	})
	if err != nil {
		return nil, err
	}
	return sig.Bytes, nil
}
