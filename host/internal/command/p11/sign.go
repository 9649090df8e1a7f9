package p11

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"encoding"
	"errors"
	"hash"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/ecsig"
)

// A resumable is a hash whose state the module can keep.
type resumable interface {
	hash.Hash
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// advance does one step of a signature. Each request says all about it again.
func (h *Helper) advance(ctx context.Context, service Service, t *token, req *request) (a answer, err error) {
	if req.object != t.objects()[0].handle {
		return a, failure{ckrKeyHandleInvalid, notTheKey(t.identity)}
	}
	m, known := mechanisms[req.kind]
	if !known || m.keyType != t.keyType {
		return a, failure{ckrMechanismInvalid, invalid("the key of %q, for %s, does not sign with the mechanism %#x",
			t.identity, t.key.Algorithm, req.kind).WithHint("have the program use SHA-256, SHA-384 or SHA-512")}
	}
	chosen, err := m.chosenHash(req.parameter)
	if err != nil {
		return a, failure{ckrMechanismParamInvalid, err}
	}
	input, state := req.data, []byte(nil)
	if m.hash != 0 {
		running := m.hash.New().(resumable)
		if req.operation != begin && running.UnmarshalBinary(req.state) != nil {
			return a, ckrArgumentsBad
		}
		running.Write(req.data)
		state, _ = running.MarshalBinary()
		input = running.Sum(nil)
	}
	if req.operation != sign {
		return answer{t.size, state}, nil
	}
	asked := &api.SignRequest{Identity: t.identity, Purpose: interceptor.Blob, Subject: h.Program, KeyID: t.key.ID}
	if asked.Algorithm, asked.Payload, err = t.payload(m, chosen, input); err != nil {
		return a, failure{ckrDataInvalid, err}
	}
	sig, err := service.Sign(ctx, asked)
	if errors.Is(err, api.ErrRotated) {
		h.tokens.Delete(t.identity)
		return a, failure{ckrKeyHandleInvalid, notTheKey(t.identity)}
	} else if err != nil {
		return a, err
	}
	if a.bytes = sig.Bytes; t.keyType == ckkEC {
		a.bytes, err = ecsig.FromDER(t.key.Public().(*ecdsa.PublicKey).Curve, sig.Bytes)
	}
	return a, err
}

func notTheKey(identity string) error {
	return invalid("the program asks for another key than the one that %q has now", identity).
		WithHint("after a rotation, have it load the key again")
}

// payload returns what the host is to sign. The host decides whether the key has that algorithm.
func (t *token) payload(
	m mechanism, hash crypto.Hash, input []byte,
) (algorithm interceptor.Algorithm, p interceptor.Payload, err error) {
	algorithm = t.key.Algorithm
	switch t.keyType {
	case ckkEdwards:
		return algorithm, interceptor.Payload{Message: input}, nil
	case ckkEC:
		// ECDSA reads only as much of a longer digest as its curve has.
		if size := algorithm.Hash().Size(); len(input) > size && (len(input) == 48 || len(input) == 64) {
			input = input[:size]
		}
	case ckkRSA:
		if hash == 0 {
			if hash, input, err = fromDigestInfo(input); err != nil {
				return "", p, err
			}
		}
		algorithm = algorithm.Like(hash, m.pss)
	}
	if size := algorithm.Hash().Size(); len(input) != size {
		return "", p, invalid("%s needs a digest of %d bytes, and the program sent %d", algorithm, size, len(input)).
			WithHint("have it use %v", algorithm.Hash())
	}
	return algorithm, interceptor.Payload{Digest: input}, nil
}
