package client

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// maxBatchAnswer has room for hybrid receipts.
const maxBatchAnswer = psi.MaxBatch * 16 << 10

// Seal returns a receipt for the digest. Checking its signature takes the
// issuer's anchor: see [psi.TrustAnchor.Check].
func (c *Client) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	hash, err := psi.ParseDigest(digest)
	if err != nil {
		return nil, err
	}
	if err := c.trustIssuer(ctx, nil); err != nil {
		return nil, err
	}
	receipt, err := post[psi.Receipt](ctx, c, request{Route: api.Seal}, &api.SealRequest{Digest: hash.Digest()})
	if err != nil {
		return nil, err
	}
	if err := c.checkReceipt(ctx, receipt, hash); err != nil {
		return nil, err
	}
	return receipt, nil
}

func (c *Client) checkReceipt(ctx context.Context, r *psi.Receipt, digest psi.Hash) error {
	if r == nil || !strings.EqualFold(r.DecisionHash, digest.String()) || r.ID == "" || r.Signature == "" {
		return c.badAnswer("it is not a signed receipt for the digest that was sent")
	}
	return c.trustIssuer(ctx, r)
}

// trustIssuer holds the server's keys for receipts against [Options.Trust]: before the first
// receipt, for which r is nil, and again when one names other keys than the last did.
func (c *Client) trustIssuer(ctx context.Context, r *psi.Receipt) error {
	var named string
	if r != nil {
		named = r.KeyID + r.PQKeyID
	}
	if last := c.issuerKeys.Load(); c.opts.Trust == nil || (last != nil && (r == nil || *last == named)) {
		return nil
	}
	list, err := c.ListKeys(ctx)
	if err != nil {
		return err
	}
	for _, key := range list {
		if key.Status == registry.Active && key.Purpose == string(interceptor.Receipt) {
			if err := c.opts.Trust(ctx, key.Identity, key.Key); err != nil {
				return err
			}
		}
	}
	c.issuerKeys.Store(&named)
	return nil
}

// SealAll implements [api.Service]. The proofs are checked.
func (c *Client) SealAll(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	all := make([]psi.Sealed, 0, len(digests))
	for len(all) < len(digests) {
		sealed, err := c.SealBatch(ctx, digests[len(all):])
		if err != nil {
			return nil, err
		}
		all = append(all, sealed...)
	}
	return all, nil
}

// SealBatch implements [api.Service]. With an error it may still return the receipts
// that were issued, without the proofs that were wrong.
func (c *Client) SealBatch(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	if digests = digests[:min(len(digests), psi.MaxBatch)]; len(digests) == 0 {
		return nil, nil
	}
	if err := c.trustIssuer(ctx, nil); err != nil {
		return nil, err
	}
	var body api.SealBatchRequest
	for _, digest := range digests {
		body.Digests = append(body.Digests, digest.Digest())
	}
	answer, err := post[api.SealedBatch](ctx, c, request{Route: api.SealBatch, maxAnswer: maxBatchAnswer}, &body)
	if statusOf(err).Status == http.StatusRequestEntityTooLarge && len(digests) > 1 {
		return c.SealBatch(ctx, digests[:len(digests)/2])
	} else if err != nil {
		return nil, err
	}
	if n := len(answer.Sealed); n == 0 || n > len(digests) {
		return nil, c.badAnswer(fmt.Sprintf("it has %d receipts for %d digests", n, len(digests)))
	}
	var unproved error
	for i, sealed := range answer.Sealed {
		if err := c.checkReceipt(ctx, sealed.Receipt, digests[i]); err != nil {
			return answer.Sealed[:i], err
		}
		if err := sealed.Proof.Check(sealed.Receipt); err != nil {
			answer.Sealed[i].Proof, unproved = nil, c.badAnswer(err.Error())
		}
	}
	return answer.Sealed, unproved
}

// ReceiptProof returns a receipt's inclusion proof, unchecked. It needs no token.
func (c *Client) ReceiptProof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	query := url.Values{"receipt_id": {receiptID}}
	return ask[psi.Proof](ctx, c, request{Route: api.GetReceiptProof, query: query, public: true})
}

// TrustAnchor returns the issuer's keys. It needs no token.
func (c *Client) TrustAnchor(ctx context.Context) (*psi.TrustAnchor, error) {
	x, answer, err := c.do(ctx, request{Route: api.GetTrustAnchor, public: true})
	if err != nil {
		return nil, err
	}
	anchor, err := psi.ReadTrustAnchor(bytes.NewReader(answer))
	if err != nil {
		return nil, c.badAnswer(x.quote(err.Error()))
	}
	return anchor, nil
}
