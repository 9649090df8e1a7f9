package certificate

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// Certify seals a run's trace and issues its certificate, in place of any
// earlier one. An error leaves the run as it was, unless it says otherwise. Bad
// options are of kind Invalid, and evidence that cannot be certified is Denied.
func (s Store) Certify(ctx context.Context, signer Signer, opts CertifyOptions) (*Certificate, error) {
	c, err := s.certify(ctx, signer, &opts)
	return c, classify(err)
}

func (s Store) certify(ctx context.Context, signer Signer, opts *CertifyOptions) (*Certificate, error) {
	m, ext, err := opts.draft()
	if err != nil {
		return nil, err
	}
	run, err := s.lock(ctx, opts.RunID, os.O_RDWR|os.O_APPEND)
	if err != nil {
		return nil, err
	}
	defer run.close()
	if len(opts.Identities) == 0 {
		opts.Identities = []string{"system_id"}
	}
	keys, err := resolve(ctx, signer, opts.Identities, opts.PQC, opts.Prehash)
	if err != nil {
		return nil, err
	}
	t, ledger, err := run.hash(ctx, opts.Progress)
	if err != nil {
		return nil, err
	}
	if err := run.prepare(s.Reports); err != nil {
		return nil, err
	}

	m.Timestamp = timestamp()
	tail, sealHash := t.seal(keys[0].Identity, m.Timestamp)
	m.TraceHash, m.Evidence = t.hash(), ledger
	m.Metadata["seal_hash"], m.Metadata["timestamp"] = quote(sealHash), quote(m.Timestamp)
	for _, key := range keys {
		ext.Signers = append(ext.Signers, issuer{key.Identity, key.label, key.KeyID})
	}
	if opts.AuditHead != nil {
		head, err := opts.AuditHead(ctx)
		if err != nil {
			return nil, err
		}
		ext.AuditHead = &head
	}
	if m.Metadata["sealhost"], err = dumps(ext); err != nil {
		return nil, err
	}
	signed, err := dumps(m)
	if err != nil {
		return nil, err
	}
	return run.issue(ctx, signer, keys, "Evaluator", &Certificate{signed: signed}, tail)
}

// hash reads the trace and the evidence, side by side.
func (r *lockedRun) hash(ctx context.Context, progress func(done, total int64)) (*trace, map[string]string, error) {
	names, size, err := findEvidence(ctx, r.root, r.info)
	if err != nil {
		return nil, nil, err
	}
	m := &meter{report: progress, total: size + r.info.Size()}
	pending := make(chan []digest, 1)
	go func() { pending <- hashFiles(ctx, r.root, names, m) }()
	t, err := scanTrace(ctx, r.trace, r.info.Size(), m)
	digests := <-pending
	if err == nil && !t.sealed() {
		err = r.settle(ctx)
	}
	if err == nil {
		err = r.checkStill()
	}
	if err != nil {
		return nil, nil, err
	}
	if t.broken != nil {
		return nil, nil, denied("the trace of run %s has changed since it was sealed: the seal at byte %d does not match", r.id, t.broken.start).
			WithHint("restore the trace, line ends included, or run the evaluation again")
	}
	ledger := make(map[string]string, len(names))
	for i, d := range digests {
		if d.err != nil {
			return nil, nil, d.err
		}
		ledger[names[i]] = d.hash
	}
	return t, ledger, nil
}

// A signingKey is a key with the label that its signature gets.
type signingKey struct {
	Key
	label string
}

// resolve finds the key of each identity and, under pqc, of its other half.
func resolve(ctx context.Context, signer Signer, identities []string, pqc, prehash bool) ([]signingKey, error) {
	var names []string
	for _, identity := range identities {
		// A brace would hide the start of the seal.
		if !plainName(identity) || strings.Contains(identity, "{") {
			return nil, invalid("%q is not a valid identity", show(identity))
		}
		halves := []string{identity}
		if pqc {
			halves = append(halves, strings.TrimSuffix(identity, pqcSuffix)+pqcSuffix)
		}
		for _, name := range halves {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if len(names) > maxSignatures {
			return nil, errTooManySignatures()
		}
	}
	var keys []signingKey
	for _, name := range names {
		key, err := signer.Key(ctx, name)
		if err != nil {
			return nil, err
		}
		if pqc && strings.HasSuffix(name, pqcSuffix) && !postQuantum(key.Algorithm) {
			return nil, invalid("--pqc needs an ML-DSA key for %s, but its key is %s", name, key.Algorithm).
				WithHint("give that identity an ML-DSA-65 key")
		}
		label := string(key.Algorithm)
		if prehash && key.Algorithm == interceptor.Ed25519 {
			label = prehashed
		}
		key.Identity = name
		keys = append(keys, signingKey{key, label})
	}
	return keys, nil
}

// issue adds the signatures of keys to base, and commits the result.
func (r *lockedRun) issue(ctx context.Context, signer Signer, keys []signingKey, role string, base *Certificate, tail []byte) (*Certificate, error) {
	if err := checkRoom(base, len(keys)); err != nil {
		return nil, err
	}
	chain := slices.Clone(base.chain)
	for _, key := range keys {
		signature, err := signer.Sign(ctx, key.Key, r.id, message(key.label, base.signed))
		if err != nil {
			return nil, err
		}
		value, err := dumps(entry{
			Identity: key.Identity, Role: quote(role), Timestamp: quote(timestamp()),
			Label: key.label, KeyID: quote(key.KeyID), Signature: hex.EncodeToString(signature),
		})
		if err != nil {
			return nil, err
		}
		chain = append(chain, value)
	}
	text, err := assemble(base.signed, chain)
	if err != nil {
		return nil, err
	}
	c, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("issuing: %w", err)
	}
	if err := r.commit(tail, text); err != nil {
		return nil, err
	}
	return c, nil
}

// checkRoom finds a limit that would be passed before anything is signed.
func checkRoom(base *Certificate, signatures int) error {
	const entrySize = 12 << 10 // ML-DSA-87 in hex, and to spare
	if len(base.chain)+signatures > maxSignatures {
		return errTooManySignatures()
	}
	text, err := assemble(base.signed, base.chain)
	if err == nil && len(text)+signatures*entrySize > MaxSize {
		return denied("the certificate would be larger than the limit of 64 MiB").
			WithHint("pack some of the evidence into an archive")
	}
	return err
}

func errTooManySignatures() error {
	return invalid("a certificate holds no more than %d signatures", maxSignatures)
}

func timestamp() string { return time.Now().UTC().Format(timeLayout) }
