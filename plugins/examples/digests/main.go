// Command digests is an interceptor that signs nothing. It vetoes a signature
// unless the artefact's SHA-256 is in the file in the setting "allowed", which is
// as a hashing tool writes it.
package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// listed matches a line of sha256sum, Get-FileHash or certutil, or else of openssl dgst or shasum --tag.
// It takes no digest from a file's name.
var listed = regexp.MustCompile(
	`(?i)^\\?(?:(?:sha256[: ] *)?([0-9a-f]{64})(?:\s.*)?|sha(?:2-)?256 ?\(.*\) ?= ?([0-9a-f]{64}))$`)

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
	unread := ""
	for i, line := range strings.Split(string(interceptor.DecodeText(list)), "\n") {
		line = strings.TrimSpace(line)
		match := listed.FindStringSubmatch(line)
		if match != nil && strings.EqualFold(match[1]+match[2], req.ArtefactSHA256) {
			return false, nil
		} else if match == nil && unread == "" && line != "" && line[0] != '#' {
			unread = fmt.Sprintf(", and line %d of the list has no SHA-256", i+1)
		}
	}
	return false, interceptor.Errorf(interceptor.Denied, "the SHA-256 %s is not allowed%s", req.ArtefactSHA256, unread).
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
