// Package issuer makes receipts. A digest takes its number in the ledger, and is
// then signed through the signing sequence, whose entry names that number.
package issuer

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/evidence/ledger"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// The receipts that SealAll has under way share fsyncs. It starts with sealWorkers
// of them, and adds one for each that took less than quickSeal. So a slow key
// never gets a queue in which requests would time out.
const (
	sealWorkers    = 32
	maxSealWorkers = 256
	quickSeal      = 50 * time.Millisecond
)

// A Signer runs the signing sequence.
type Signer interface {
	SigningKey(ctx context.Context, identity string, purpose interceptor.Purpose, subject string) (*registry.Key, error)
	Probe(ctx context.Context, identity string, purpose interceptor.Purpose, suits func(*registry.Key) error) error
	SignReceipt(ctx context.Context, req *api.SignRequest, receipt signer.Receipt) (*api.Signature, error)
}

// A Chain knows which numbers have been signed.
type Chain interface {
	State(ctx context.Context) (*audit.State, error)
}

// Keys say which keys the issuer has had.
type Keys interface {
	Keyring(ctx context.Context, identity string) (*registry.Keyring, error)
	Permits(identity string, key *registry.Key, purpose interceptor.Purpose) bool
}

// Options describe an issuer.
type Options struct {
	Log    store.Log
	Chain  Chain
	Signer Signer
	Keys   Keys
	// Name, Identity and PQIdentity are those of the configuration. Given is the
	// identity that a caller has named, if any.
	Name, Identity, PQIdentity, Given string
}

// An Issuer is safe for concurrent use.
type Issuer struct {
	opts   Options
	log    *boundLog
	ledger *ledger.Ledger
	// signing is true while the last attempt to sign a receipt is a success.
	signing atomic.Bool
}

// New returns an issuer. It opens nothing.
func New(opts Options) *Issuer {
	log := &boundLog{Log: opts.Log, chain: opts.Chain}
	return &Issuer{opts: opts, log: log, ledger: ledger.New(log)}
}

// Seal issues one receipt.
func (i *Issuer) Seal(ctx context.Context, digest psi.Hash) (psi.Sealed, error) {
	return api.AcrossRotations(func() (psi.Sealed, error) {
		pens, err := i.pens(ctx)
		if err != nil {
			return psi.Sealed{}, err
		}
		return i.seal(ctx, pens, func() psi.Hash { return digest })
	})
}

// SealAll returns a receipt for each digest, or for none. The digests enter the
// ledger in their order, and are signed side by side.
func (i *Issuer) SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	all := make([]psi.Sealed, len(digests))
	done := 0
	// After a rotation the rest take new numbers, as a receipt may be no older than its key.
	return api.AcrossRotations(func() ([]psi.Sealed, error) {
		clear(all[done:])
		if err := i.sealInto(ctx, all[done:], digests[done:]); err != nil {
			done += max(slices.IndexFunc(all[done:], func(s psi.Sealed) bool { return s.Receipt == nil }), 0)
			return nil, err
		}
		return all, nil
	})
}

func (i *Issuer) sealInto(ctx context.Context, results []psi.Sealed, digests []psi.Hash) error {
	pens, err := i.pens(ctx)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var started, entered, added atomic.Int64
	var wg sync.WaitGroup
	var work func()
	work = func() {
		for ctx.Err() == nil && started.Add(1) <= int64(len(digests)) {
			var n int64
			start := time.Now()
			sealed, err := i.seal(ctx, pens, func() psi.Hash {
				n = entered.Add(1) - 1
				return digests[n]
			})
			if err != nil {
				fail(err)
				return
			}
			results[n] = sealed
			if time.Since(start) < quickSeal && added.Add(1) <= maxSealWorkers-sealWorkers {
				wg.Go(work)
			}
		}
	}
	for range min(sealWorkers, len(digests)) {
		wg.Go(work)
	}
	wg.Wait()
	return context.Cause(ctx)
}

// seal holds no lock while it signs: by then the entry is durable, and its
// number is spent whatever happens.
func (i *Issuer) seal(ctx context.Context, pens []pen, digest func() psi.Hash) (psi.Sealed, error) {
	entry, proof, err := i.ledger.Append(ctx, i.log.used, digest)
	if err != nil {
		return psi.Sealed{}, err
	}
	var signers [2]psi.Signer // the second may stay nil
	for n, p := range pens {
		p.receipt = signer.Receipt{LedgerID: entry.LedgerID, Number: entry.SequenceNumber}
		signers[n] = p
	}
	receipt, err := psi.Issue(ctx, entry, signers[0], signers[1])
	if ctx.Err() == nil {
		i.signing.Store(err == nil)
	}
	return psi.Sealed{Receipt: receipt, Proof: proof}, err
}

// Proof returns the inclusion proof of a receipt. It needs no key.
func (i *Issuer) Proof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return i.ledger.Proof(ctx, receiptID)
}

// identities returns the one that signs with Ed25519, and then the one that
// signs with ML-DSA if there is one.
func (i *Issuer) identities() ([]string, error) {
	configured, given := i.opts.Identity, i.opts.Given
	switch {
	case configured == "" && given == "":
		return nil, interceptor.Errorf(interceptor.Unsupported, "no identity is set to sign receipts").
			WithHint("set identity under [psi] in the configuration")
	case configured != "" && given != "" && given != configured:
		return nil, interceptor.Errorf(interceptor.Invalid, "the configuration has %q sign receipts, not %.140q",
			configured, given).
			WithHint("leave out --identity, or change identity under [psi]")
	case i.opts.PQIdentity == "":
		return []string{cmp.Or(configured, given)}, nil
	}
	return []string{cmp.Or(configured, given), i.opts.PQIdentity}, nil
}

// pens returns the keys that would sign now. It finds what plainly keeps one from
// signing before a number is spent on it. That is recorded as a failure to sign.
func (i *Issuer) pens(ctx context.Context) ([]pen, error) {
	identities, err := i.identities()
	if err != nil {
		return nil, err
	}
	pens := make([]pen, len(identities))
	for n, identity := range identities {
		algorithm := [2]interceptor.Algorithm{interceptor.Ed25519, interceptor.MLDSA65}[n]
		key, err := i.opts.Signer.SigningKey(ctx, identity, interceptor.Receipt, "")
		if err == nil && (key.Algorithm != algorithm || !i.signing.Load()) {
			err = i.opts.Signer.Probe(ctx, identity, interceptor.Receipt, func(key *registry.Key) error {
				return checkAlgorithm(identity, key, algorithm)
			})
		}
		if err != nil {
			return nil, err
		}
		pens[n] = pen{signer: i.opts.Signer, identity: identity, keyID: key.ID}
	}
	return pens, nil
}

func checkAlgorithm(identity string, key *registry.Key, want interceptor.Algorithm) error {
	if key.Algorithm == want {
		return nil
	}
	return interceptor.Errorf(interceptor.Invalid, "a receipt takes %s, and the key of %q is %s",
		want, identity, key.Algorithm).
		WithHint("use another identity: sealhost key generate ID --algorithm %s --usage receipt", want)
}

// A pen is a [psi.Signer] for one receipt.
type pen struct {
	signer          Signer
	identity, keyID string
	receipt         signer.Receipt
}

func (p pen) KeyID() string { return p.keyID }

func (p pen) Sign(ctx context.Context, receiptID string, message []byte) ([]byte, error) {
	sig, err := p.signer.SignReceipt(ctx, &api.SignRequest{
		Identity: p.identity, Purpose: interceptor.Receipt, Subject: receiptID,
		Payload: interceptor.Payload{Message: message}, KeyID: p.keyID,
	}, p.receipt)
	if err != nil {
		return nil, err
	}
	return sig.Bytes, nil
}
