// Command digests is an interceptor that signs nothing. It vetoes a signature
// unless the artefact's SHA-256 is in the file in the setting "allowed", which is
// as sha256sum writes it.
package main

import (
	"context"
	"os"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

type digests struct {
	Allowed string `json:"allowed"`
}

func (d *digests) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	if err := req.Decode(d); err != nil {
		return err
	}
	if d.Allowed == "" {
		return interceptor.Errorf(interceptor.Invalid, `setting "allowed" is missing`).WithSetting("allowed").
			WithHint("name a file that sha256sum wrote")
	}
	return nil
}

// CanSign allows by saying no, which passes the request to the next interceptor.
// It judges every purpose: a caller chooses that, and could sign any bytes under
// one that was let through.
func (d *digests) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	if req.Purpose == "" { // nothing will be signed
		return false, nil
	}
	if req.ArtefactSHA256 == "" {
		return false, interceptor.Errorf(interceptor.Denied, "the artefact's SHA-256 is not known").
			WithHint("pin the key first, and send the artefact or its SHA-256, not another digest")
	}
	list, err := os.ReadFile(d.Allowed)
	if err != nil {
		return false, err
	}
	for line := range strings.Lines(strings.TrimPrefix(string(list), "\uFEFF")) {
		// sha256sum begins a line with a backslash if it escaped the file's name.
		words := strings.Fields(strings.TrimPrefix(line, `\`))
		if len(words) > 0 && strings.EqualFold(words[0], req.ArtefactSHA256) {
			return false, nil
		}
	}
	return false, interceptor.Errorf(interceptor.Denied, "the SHA-256 %s is not allowed", req.ArtefactSHA256).
		WithHint("add it to %s", d.Allowed).
		WithProof(interceptor.Proof{"list": d.Allowed})
}

func (*digests) CanVerify(context.Context, *interceptor.Request) (bool, error) { return false, nil }

func (*digests) Sign(context.Context, *interceptor.SignRequest) (*interceptor.Signature, error) {
	return nil, interceptor.ErrNotImplemented
}

func (*digests) Verify(context.Context, *interceptor.VerifyRequest) (bool, error) {
	return false, interceptor.ErrNotImplemented
}

func main() { rpc.Serve(&digests{}) }
