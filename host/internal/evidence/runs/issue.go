package runs

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
)

// A Signer makes the signatures of a certificate.
type Signer interface {
	// Key returns the key that the identity will sign with.
	Key(ctx context.Context, identity string) (certificate.Key, error)
	// Sign signs exactly message. It returns only what it has checked and
	// recorded.
	Sign(ctx context.Context, key certificate.Key, runID string, message []byte) ([]byte, error)
}

// A waiter is a [Signer] whose Sign may pause until others approve.
type waiter interface {
	MayWait(identity string) bool
}

// A draft is a certificate before its new signatures.
type draft struct {
	role   string // of the new signers
	signed []byte
	chain  []jsontext.Value // the signatures that it has
	tail   []byte           // what the trace gains
}

// issue adds the signatures of keys to base, and commits the result.
func (r *lockedRun) issue(
	ctx context.Context, signer Signer, keys []signingKey, base draft,
) (*certificate.Certificate, error) {
	if err := checkLimits(base, len(keys)); err != nil {
		return nil, err
	}
	signatures, err := r.sign(ctx, signer, keys, base)
	if err != nil {
		return nil, err
	}
	data, err := assemble(base.signed, slices.Concat(base.chain, signatures))
	if err != nil {
		return nil, err
	}
	c, err := certificate.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("issuing: %w", err)
	}
	if err := r.commit(base.tail, data); err != nil {
		return nil, err
	}
	r.pending.remove()
	return c, nil
}

// sign returns an item of the provenance chain for each key. It asks all signers
// even if one needs approval, so that their requests are open together.
func (r *lockedRun) sign(ctx context.Context, signer Signer, keys []signingKey, d draft) ([]jsontext.Value, error) {
	var items []jsontext.Value
	p := r.pending
	keep := p.forBytes(d.signed)
	var refusal error
	for _, key := range keys {
		id := fmt.Sprintf("%s %s %s %s", d.role, key.Identity, key.KeyID, key.label)
		if p.signatures[id] == nil {
			// Approvers need the bytes during the wait, and a job may be killed in it.
			if w, ok := signer.(waiter); ok && w.MayWait(key.Identity) {
				keep = true
				if err := p.save(); err != nil {
					return nil, err
				}
			}
			item, err := r.signOne(ctx, signer, key, d)
			if err != nil && !awaitsApproval(err) {
				refusal = err
				break
			}
			if err != nil {
				keep, refusal = true, cmp.Or(refusal, err)
				continue
			}
			p.signatures[id] = item
		}
		items = append(items, p.signatures[id])
	}
	// Each signature has used up an approval, whatever fails after it.
	if keep {
		if err := p.save(); err != nil && refusal != nil {
			return nil, err
		}
	}
	return items, refusal
}

func (r *lockedRun) signOne(ctx context.Context, signer Signer, key signingKey, d draft) (jsontext.Value, error) {
	signature, err := signer.Sign(ctx, key.Key, r.id, vc.Message(key.label, d.signed))
	if err != nil {
		return nil, err
	}
	return pythonJSON(vc.Entry{
		Identity: key.Identity, Role: quote(d.role), Timestamp: quote(timestamp()),
		Label: key.label, KeyID: quote(key.KeyID), Signature: hex.EncodeToString(signature),
	})
}

// checkLimits refuses, before anything is signed, a certificate that would pass a limit.
func checkLimits(base draft, signatures int) error {
	const entrySize = 12 << 10 // ML-DSA-87 in hex, and to spare
	if len(base.chain)+signatures > vc.MaxSignatures {
		return errTooManySignatures()
	}
	data, err := assemble(base.signed, base.chain)
	if err == nil && len(data)+signatures*entrySize > certificate.MaxSize {
		return denied("the certificate would be larger than the limit of 64 MiB").
			WithHint("pack some of the evidence into an archive")
	}
	return err
}

// assemble joins signed bytes and signatures into the text of a certificate.
func assemble(signed []byte, chain []jsontext.Value) ([]byte, error) {
	list, err := pythonJSON(chain)
	if err != nil {
		return nil, err
	}
	data := jsontext.Value(fmt.Appendf(nil, `%s, %q: %s}`, signed[:len(signed)-1], vc.ChainMember, []byte(list)))
	err = data.Indent(jsontext.WithIndent("    "))
	return append(data, '\n'), err
}

// pythonJSON returns v in Python's form.
func pythonJSON[T any](v T) (jsontext.Value, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return pyjson.Format(data)
}

// quote returns s, which is valid UTF-8, as JSON.
func quote(s string) jsontext.Value {
	value, _ := jsontext.AppendQuote(nil, s)
	return value
}
