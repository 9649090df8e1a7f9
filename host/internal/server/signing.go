package server

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func toSign(c *call) (*api.SignRequest, error) {
	req, err := decode[api.SignRequest](c)
	if err != nil {
		return nil, err
	}
	return withDefaults(req), nil
}

func withDefaults(req *api.SignRequest) *api.SignRequest {
	req.Identity, req.Purpose = cmp.Or(req.Identity, api.DefaultIdentity), cmp.Or(req.Purpose, interceptor.Blob)
	return req
}

func sign(c *call) error {
	req, err := toSign(c)
	if err != nil {
		return err
	}
	if err := c.checkRequest(req); err != nil {
		return err
	}
	if err := c.hold(c.load.enterSigning(c.maxInFlight)); err != nil {
		return err
	}
	sig, err := c.signChecked(req)
	if err != nil {
		return err
	}
	return reply(c, sig)
}

func (c *call) signChecked(req *api.SignRequest) (*api.Signature, error) {
	if req.Purpose == interceptor.Certificate {
		if err := c.nameRun(req); err != nil {
			return nil, err
		}
	}
	sig, err := c.host.Sign(c.ctx, req)
	if req.KeyID != "" && errors.Is(err, api.ErrRotated) {
		return nil, &statusError{http.StatusConflict,
			invalid("the key %.16s is not the one that signs for %q now", req.KeyID, req.Identity).
				WithHint("get the identity's public key again, if its rotation is to be trusted")}
	} else if err != nil {
		return nil, notTheCallersFault(err)
	}
	return sig, nil
}

// checkRequest finds all that can be wrong with the request itself.
func (c *call) checkRequest(req *api.SignRequest) (err error) {
	switch req.Purpose {
	case interceptor.Blob, interceptor.Certificate:
	case interceptor.Receipt, interceptor.Checkpoint:
		return c.refuse(api.ActionSign, req, interceptor.Errorf(interceptor.Denied, "the server signs only its own %ss",
			req.Purpose).
			WithHint("seal through /v1/psi/seal; sign a local chain's checkpoints with a local key"))
	default:
		return invalid("purpose must be blob or certificate")
	}
	if err := c.use(req); err != nil {
		return err
	}
	if err := req.CheckWords(); err != nil {
		return err
	}
	if req.Algorithm != "" {
		if req.Algorithm, err = interceptor.ParseAlgorithm(text.Clip(string(req.Algorithm), 40)); err != nil {
			return err
		}
	}
	switch {
	case req.OpenPGP != nil && (req.Message != nil || req.Digest != nil || req.Purpose != interceptor.Blob):
		return invalid("openpgp is for a blob, and takes the place of data and digest")
	case req.OpenPGP == nil && (req.Message == nil) == (req.Digest == nil), req.Digest != nil && len(req.Digest) == 0:
		return invalid("the body needs either data or digest")
	case req.KeyID != "" && (len(req.KeyID) != 64 || strings.Trim(req.KeyID, "0123456789abcdefABCDEF") != ""):
		return invalid("key_id must be 64 hex digits")
	case req.Message == nil:
		// A digest for another key than this is for the sequence to answer, as a rotation.
		if key, err := c.pinnedKey(req.Identity); err == nil && strings.EqualFold(cmp.Or(req.KeyID, key.ID), key.ID) {
			if algorithm := cmp.Or(req.Algorithm, key.Algorithm); req.OpenPGP != nil {
				_, err = req.OpenPGP.Sum(algorithm, nil)
			} else {
				_, err = algorithm.Input(req.Payload)
			}
			return err
		}
	}
	return registry.CheckIdentity(req.Identity)
}

// pinnedKey returns an identity's active key, or else its last.
func (c *call) pinnedKey(identity string) (*registry.Key, error) {
	ring, err := c.host.Keys.Registry().Keyring(c.ctx, identity)
	if err != nil {
		return nil, err
	}
	return cmp.Or(ring.Active(), ring.Keys[len(ring.Keys)-1]), nil
}

// nameRun refuses what is no certificate, and makes a certificate's run its subject.
func (c *call) nameRun(req *api.SignRequest) error {
	key, err := c.pinnedKey(req.Identity)
	if err != nil {
		return err
	}
	runID, err := certificate.RunOf(cmp.Or(req.Algorithm, key.Algorithm), req.Payload)
	if err != nil {
		return c.refuse(api.ActionCertify, req, interceptor.Errorf(interceptor.Denied, "the data is %v", err).
			WithHint("the purpose certificate is for what sealhost certify sends; sign anything else as a blob"))
	}
	req.Subject, req.SubjectClaimed = cmp.Or(runID, req.Subject), runID == ""
	return nil
}

// notTheCallersFault is for an error after the request was found good. A wrong
// PIN or a key that left its pin is then no reason to change the request.
func notTheCallersFault(err error) error {
	if statusOf(err) == http.StatusBadRequest {
		return &statusError{http.StatusBadGateway, err}
	}
	return err
}
