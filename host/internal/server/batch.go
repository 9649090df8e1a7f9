package server

import (
	"cmp"
	"net/http"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/interceptor"
)

func toSignBatch(c *call) (*api.SignRequest, error) {
	batch, err := decode[api.BatchRequest](c)
	if err != nil {
		return nil, err
	}
	return &api.SignRequest{Identity: cmp.Or(batch.Identity, api.DefaultIdentity), Purpose: interceptor.Blob}, nil
}

// signBatch takes each item through all that a request of its own would meet.
func signBatch(c *call) error {
	batch, err := decode[api.BatchRequest](c)
	if err != nil {
		return err
	} else if len(batch.Items) == 0 {
		return api.ErrBatchSize
	}
	if err := c.hold(c.load.batching.enter(c.ctx)); err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	paid := 1 + c.caller.Spend(len(batch.Items)-1)
	// What is begun in time also ends in time, so no signature is lost to the deadline.
	deadline, _ := c.ctx.Deadline()
	lastStart := deadline.Add(-c.timeout / 2)
	signItem := func(i int) (*api.Signature, error) {
		if i >= paid {
			_, err := c.caller.OverRate()
			return nil, err
		} else if c.ctx.Err() != nil || time.Now().After(lastStart) {
			return nil, errBusy
		}
		req, err := parseBody[api.SignRequest](batch.Items[i])
		if err != nil {
			return nil, err
		}
		req.Identity = cmp.Or(req.Identity, batch.Identity)
		if err := c.checkRequest(withDefaults(req)); err != nil {
			return nil, err
		}
		return c.signChecked(req)
	}
	// The last quarter of the places is left for single requests.
	enter := func() (func(), bool) {
		leave, err := c.load.enterSigning(c.maxInFlight * 3 / 4)
		return leave, err == nil
	}
	answers := make([]api.ItemAnswer, len(batch.Items))
	signer.Spread(len(answers), enter, func(i int) {
		if sig, err := signItem(i); err == nil {
			answers[i] = api.ItemAnswer{Status: http.StatusOK, Signature: sig}
		} else {
			answers[i] = api.ItemAnswer{Status: statusOf(err), Error: new(c.describe(api.SignBatch.Path, err))}
		}
	})
	return reply(c, api.BatchAnswer{Items: answers})
}
