// Command approval is an interceptor that signs nothing. It vetoes a
// certificate unless its run ID is a line of the file in the setting
// "approved".
package main

import (
	"context"
	"os"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

type approval struct {
	Approved string `json:"approved"`
}

func (a *approval) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	if err := req.Decode(a); err != nil {
		return err
	}
	if a.Approved == "" {
		return interceptor.Errorf(interceptor.Invalid, `setting "approved" is missing`).WithSetting("approved").
			WithHint("name a file of run IDs, one a line")
	}
	return nil
}

// CanSign approves by saying no, which passes the request to the next
// interceptor. Any error stops it, so a list that cannot be read approves nothing.
func (a *approval) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	if req.Purpose != interceptor.Certificate {
		return false, nil
	}
	list, err := os.ReadFile(a.Approved)
	if err != nil {
		return false, err
	}
	for line := range strings.Lines(strings.TrimPrefix(string(list), "\uFEFF")) {
		if run := strings.TrimSpace(line); run != "" && run == req.Subject {
			return false, nil
		}
	}
	return false, interceptor.Errorf(interceptor.Denied, "the run %q is not approved", req.Subject).
		WithHint("add it to %s", a.Approved).
		WithProof(interceptor.Proof{"list": a.Approved})
}

func (*approval) CanVerify(context.Context, *interceptor.Request) (bool, error) { return false, nil }

func (*approval) Sign(context.Context, *interceptor.SignRequest) (*interceptor.Signature, error) {
	return nil, interceptor.ErrNotImplemented
}

func (*approval) Verify(context.Context, *interceptor.VerifyRequest) (bool, error) {
	return false, interceptor.ErrNotImplemented
}

func main() { rpc.Serve(&approval{}) }
