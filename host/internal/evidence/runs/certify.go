package runs

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// Certify seals a run's trace and issues its certificate, in place of any
// earlier one. An error leaves the run as it was, unless it says otherwise. Bad
// options are of kind Invalid, and evidence that cannot be certified is Denied.
//
// If a signer needs approval, the same call signs the same bytes once that is given.
func (s Store) Certify(
	ctx context.Context, signer Signer, opts CertifyOptions,
) (_ *certificate.Certificate, err error) {
	defer func() { err = classify(err) }()
	m, ext, err := opts.members()
	if err != nil {
		return nil, err
	}
	run, err := s.lock(ctx, opts.RunID, os.O_RDWR|os.O_APPEND)
	if err != nil {
		return nil, err
	}
	defer run.close()
	if opts.MayReplace != nil {
		signers, err := s.signersOf(run.id)
		if err == nil {
			err = opts.MayReplace(signers)
		}
		if err != nil {
			return nil, err
		}
	}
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

	m.Evidence = ledger
	for _, key := range keys {
		ext.Signers = append(ext.Signers, vc.Issuer{Identity: key.Identity, Label: key.label, KeyID: key.KeyID})
	}
	build := func(d date) (draft, error) {
		sealed, err := t.clone()
		if err != nil {
			return draft{}, err
		}
		tail, sealHash := sealed.seal(keys[0].Identity, d.timestamp)
		m.Timestamp, m.TraceHash, ext.AuditHead = d.timestamp, sealed.hash(), d.head
		m.Metadata["seal_hash"], m.Metadata["timestamp"] = quote(sealHash), quote(d.timestamp)
		if m.Metadata["sealhost"], err = pythonJSON(ext); err != nil {
			return draft{}, err
		}
		signed, err := pythonJSON(m)
		return draft{role: "Evaluator", signed: signed, tail: tail}, err
	}
	run.pending = s.readPending(run.id)
	if earlier, ok := run.pending.date(); ok {
		if base, err := build(earlier); err == nil && bytes.Equal(base.signed, run.pending.signed) {
			return run.issue(ctx, signer, keys, base)
		}
	}
	now, err := opts.now(ctx)
	if err != nil {
		return nil, err
	}
	base, err := build(now)
	if err != nil {
		return nil, err
	}
	return run.issue(ctx, signer, keys, base)
}

// signersOf returns who signed a run's certificate or its copy, which may differ.
// One that cannot be read could be anybody's, and is an error.
func (s Store) signersOf(runID string) (signers []string, err error) {
	for _, read := range []func() ([]byte, error){
		func() ([]byte, error) { return readIn(s.Runs, runID, manifestName) },
		func() ([]byte, error) { return s.readCopy(runID) },
	} {
		data, err := read()
		if reasonOf(err) == certificate.NotFound {
			continue
		} else if err != nil {
			return nil, err
		}
		c, err := certificate.Parse(data)
		if err != nil {
			return nil, denied("nobody can tell who certified run %s before: %v", runID, err).
				WithHint("have the workspace's owner remove that certificate and its copy")
		}
		for _, signature := range c.Signatures {
			signers = append(signers, signature.Identity)
		}
	}
	return signers, nil
}

func (opts *CertifyOptions) now(ctx context.Context) (date, error) {
	d := date{timestamp: timestamp()}
	if opts.AuditHead == nil {
		return d, nil
	}
	head, err := opts.AuditHead(ctx)
	d.head = &head
	return d, err
}

// hash reads the trace and the evidence, side by side.
func (r *lockedRun) hash(ctx context.Context, progress func(done, total int64)) (*trace, map[string]string, error) {
	files, err := findEvidence(ctx, r.root, r.info)
	if err != nil {
		return nil, nil, err
	}
	m := &meter{report: progress, total: totalSize(files) + r.info.Size()}
	pending := make(chan []digest, 1)
	go func() { pending <- hashFiles(ctx, r.root, files, m) }()
	t, err := scanTrace(ctx, r.trace, r.info.Size(), m)
	digests := <-pending
	if err == nil && !t.sealed() {
		err = r.waitForWriter(ctx)
	}
	if err == nil {
		err = r.checkTraceUnchanged()
	}
	if err != nil {
		return nil, nil, err
	}
	if t.broken != nil {
		return nil, nil, denied("the trace of run %s has changed since it was sealed: "+
			"the seal at byte %d does not match", r.id, t.broken.start).
			WithHint("restore the trace, line ends included, or run the evaluation again")
	}
	ledger := make(map[string]string, len(files))
	for i, d := range digests {
		if d.err != nil {
			return nil, nil, d.err
		}
		ledger[files[i].name] = d.hash
	}
	return t, ledger, nil
}

// A signingKey is a key with the label that its signature gets.
type signingKey struct {
	certificate.Key
	label string
}

// resolve finds the key of each identity and, under pqc, of its post-quantum half.
func resolve(ctx context.Context, signer Signer, identities []string, pqc, prehash bool) ([]signingKey, error) {
	var names []string
	for _, identity := range identities {
		// A brace would hide the start of the seal.
		if !vc.IsPlainName(identity) || strings.Contains(identity, "{") {
			return nil, invalid("%q is not a valid identity", text.Name(identity))
		}
		halves := []string{identity}
		if pqc {
			halves = append(halves, strings.TrimSuffix(identity, text.PQSuffix)+text.PQSuffix)
		}
		for _, name := range halves {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		if len(names) > vc.MaxSignatures {
			return nil, errTooManySignatures()
		}
	}
	var keys []signingKey
	for _, name := range names {
		key, err := signer.Key(ctx, name)
		if err != nil {
			return nil, err
		}
		if pqc && strings.HasSuffix(name, text.PQSuffix) && !vc.PostQuantum(key.Algorithm) {
			return nil, invalid("--pqc needs an ML-DSA key for %s, but its key is %s", name, key.Algorithm).
				WithHint("give that identity an ML-DSA-65 key")
		}
		label := string(key.Algorithm)
		if prehash && key.Algorithm == interceptor.Ed25519 {
			label = vc.Prehashed
		}
		key.Identity = name
		keys = append(keys, signingKey{key, label})
	}
	return keys, nil
}

func errTooManySignatures() error {
	return invalid("a certificate holds no more than %d signatures", vc.MaxSignatures)
}

const timeLayout = "2006-01-02T15:04:05.000-07:00"

func timestamp() string { return time.Now().UTC().Format(timeLayout) }
