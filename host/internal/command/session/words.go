package session

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"strings"
	"sync/atomic"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// words are what the user says of each signature that a service makes.
type words struct {
	api.Service
	subject  string
	metadata map[string]string
	// bad says why they cannot be used. It stops only a command that signs.
	bad error
	// lastEntry is the seq of the last signature.
	lastEntry atomic.Int64
}

func (f Flags) words() *words {
	w := &words{subject: cmp.Or(f.Subject, os.Getenv("SEALHOST_SUBJECT"))}
	if w.metadata, w.bad = f.metadata(); w.bad == nil {
		w.bad = w.add(&api.SignRequest{}).CheckWords()
	}
	return w
}

func (f Flags) metadata() (map[string]string, error) {
	// Commas part the pairs, unless there are lines. A value on a line may have commas.
	pairs, separator := os.Getenv("SEALHOST_METADATA"), ","
	if strings.Contains(pairs, "\n") {
		separator = "\n"
	}
	var listed []string
	for pair := range strings.SplitSeq(pairs, separator) {
		if pair = strings.TrimSpace(pair); pair != "" {
			listed = append(listed, pair)
		}
	}
	metadata, err := ParsePairs("SEALHOST_METADATA", listed)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err).
			WithHint("if a value has a comma, end each pair with a line end")
	}
	given, err := ParsePairs("--metadata", f.Metadata)
	maps.Copy(metadata, given)
	return metadata, err
}

// ParsePairs reads each KEY=VALUE that the named flag or variable has.
func ParsePairs(name string, pairs []string) (map[string]string, error) {
	parsed := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if _, repeated := parsed[key]; !ok || repeated {
			return nil, interceptor.Errorf(interceptor.Invalid, "%s %.80q must be KEY=VALUE, with each key once",
				name, pair)
		}
		parsed[key] = value
	}
	return parsed, nil
}

// add leaves a certificate's subject, which is its run.
func (w *words) add(req *api.SignRequest) *api.SignRequest {
	said := *req
	if req.Purpose != interceptor.Certificate {
		said.Subject = cmp.Or(w.subject, req.Subject)
	}
	// Only its subject has an image's digest, by which it is looked up.
	if digests := journal.DigestsIn(req.Subject); w.subject != "" && len(digests) > 0 &&
		!strings.HasPrefix(req.Subject, "cosign blob") {
		named := " (sha256:" + digests[0] + ")"
		said.Subject = text.Clip(w.subject, api.MaxSubject-len(named)) + named
	}
	said.Metadata = w.metadata
	return &said
}

func (w *words) Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	if w.bad != nil {
		return nil, w.bad
	}
	return w.note(w.Service.Sign(ctx, w.add(req)))
}

func (w *words) SignStream(ctx context.Context, req *api.SignRequest, r io.Reader) (*api.Signature, error) {
	if w.bad != nil {
		return nil, w.bad
	}
	return w.note(w.Service.SignStream(ctx, w.add(req), r))
}

func (w *words) RequestWindow(ctx context.Context, req *api.WindowRequest) (*audit.Approval, error) {
	if w.bad != nil {
		return nil, w.bad
	}
	said := *req
	said.Subject, said.Metadata = cmp.Or(w.subject, req.Subject), w.metadata
	return w.Service.RequestWindow(ctx, &said)
}

func (w *words) note(sig *api.Signature, err error) (*api.Signature, error) {
	if err == nil {
		w.lastEntry.Store(sig.AuditSeq)
	}
	return sig, err
}
