package session

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/interceptor"
)

// words are what the user says of each signature that a service makes.
type words struct {
	api.Service
	subject  string
	metadata map[string]string
}

func (f Flags) words() (*words, error) {
	// Commas part the pairs, unless there are lines. A value on a line may have commas.
	pairs, separator := strings.TrimSpace(os.Getenv("SEALHOST_METADATA")), ","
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
		return nil, err
	}
	given, err := ParsePairs("--metadata", f.Metadata)
	if err != nil {
		return nil, err
	}
	maps.Copy(metadata, given)
	w := &words{subject: cmp.Or(f.Subject, os.Getenv("SEALHOST_SUBJECT")), metadata: metadata}
	return w, w.add(&api.SignRequest{}).CheckWords()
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
	said.Metadata = w.metadata
	return &said
}

func (w *words) Sign(ctx context.Context, req *api.SignRequest) (*api.Signature, error) {
	return w.Service.Sign(ctx, w.add(req))
}

func (w *words) SignStream(ctx context.Context, req *api.SignRequest, r io.Reader) (*api.Signature, error) {
	return w.Service.SignStream(ctx, w.add(req), r)
}
