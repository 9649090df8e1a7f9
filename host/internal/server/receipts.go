package server

import (
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// firstStep is how many digests of a batch are sealed before the key's pace is known.
	firstStep = 32
	// batchTime is about how long a batch may go on. With a slow key, a caller
	// would otherwise meet the timeout, and never get a receipt.
	batchTime = 2 * time.Second
	// batchPlaces is the most places among the requests in flight that a batch takes.
	batchPlaces = 64
)

// sealBatch seals as many of the first digests as the caller's rate, the load and
// the time allow.
func sealBatch(c *call) error {
	if err := c.useIssuer(); err != nil {
		return err
	}
	digests, err := decodeDigests(c)
	if err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	// Further places come from the first half only, so that batches leave room for signing.
	for places := 1; places < min(len(digests), batchPlaces); places++ {
		if c.hold(c.load.enterSigning(c.maxInFlight/2)) != nil {
			digests = digests[:places]
		}
	}
	var all []psi.Sealed
	start, budget := time.Now(), min(batchTime, c.timeout/4)
	paid := 1 // with the request
	for step := firstStep; step > 0; {
		paid += c.caller.Spend(min(len(all)+step, len(digests)) - paid)
		if paid == len(all) {
			break
		}
		sealed, err := c.host.SealAll(c.ctx, digests[len(all):paid])
		if err != nil && len(all) == 0 {
			return notTheCallersFault(err)
		} else if err != nil {
			break // these receipts must not be lost; the caller meets the error with the rest
		}
		all = append(all, sealed...)
		used := time.Since(start)
		step = int((budget - used) / max(used/time.Duration(len(all)), time.Microsecond))
	}
	return reply(c, api.SealedBatch{Sealed: all})
}

func decodeDigests(c *call) ([]psi.Hash, error) {
	body, err := decode[api.SealBatchRequest](c)
	if err != nil {
		return nil, err
	}
	if len(body.Digests) == 0 || len(body.Digests) > psi.MaxBatch {
		return nil, invalid("a batch has 1 to %d digests, not %d", psi.MaxBatch, len(body.Digests))
	}
	digests := make([]psi.Hash, len(body.Digests))
	for i, digest := range body.Digests {
		if digests[i], err = psi.ParseDigest(digest); err != nil {
			return nil, invalid("digest %d: %w", i+1, err)
		}
	}
	return digests, nil
}

func toSeal(c *call) (*api.SignRequest, error) {
	return &api.SignRequest{Identity: c.cfg.PSI.Identity, Purpose: interceptor.Receipt}, nil
}

func (c *call) useIssuer() error {
	req, _ := toSeal(c)
	if req.Identity == "" {
		return interceptor.Errorf(interceptor.NotFound, "this server issues no receipts").
			WithHint("it needs identity under [psi]")
	}
	return c.use(req)
}

func seal(c *call) error {
	if err := c.useIssuer(); err != nil {
		return err
	}
	body, err := decode[api.SealRequest](c)
	if err != nil {
		return err
	}
	if _, err := psi.ParseDigest(body.Digest); err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	receipt, err := c.host.Seal(c.ctx, body.Digest)
	if err != nil {
		return notTheCallersFault(err)
	}
	return reply(c, receipt)
}

var receiptParams = []string{"receipt_id"}

func getReceiptProof(c *call) error {
	id := c.query.Get("receipt_id")
	if id == "" {
		return invalid("receipt_id is missing")
	}
	proof, err := c.host.ReceiptProof(c.ctx, id)
	if err != nil {
		return public(err, "such receipt")
	}
	return reply(c, proof)
}

func getTrustAnchor(c *call) error {
	if c.cfg.PSI.Identity == "" {
		return interceptor.Errorf(interceptor.NotFound, "this server issues no receipts")
	}
	anchor, err := c.host.TrustAnchor(c.ctx)
	if err != nil {
		return public(err, "key for receipts")
	}
	return reply(c, anchor)
}
