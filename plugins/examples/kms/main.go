// Command kms is an interceptor for the identities "kms-*" under an algorithm
// that only it can verify. Configure it with opaque = "kms-hsm-hybrid".
package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

type kms struct{}

func (kms) CanSign(_ context.Context, req *interceptor.Request) (bool, error) {
	return strings.HasPrefix(req.Identity, "kms-"), nil
}

func (kms) Sign(_ context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	signature, err := callKMS(req.Identity, req.Message)
	if err != nil {
		return nil, err
	}
	return &interceptor.Signature{Bytes: signature, Algorithm: "kms-hsm-hybrid"}, nil
}

func (k kms) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	return k.CanSign(ctx, req)
}

func (kms) Verify(_ context.Context, req *interceptor.VerifyRequest) (bool, error) {
	want, err := callKMS(req.Identity, req.Message)
	return err == nil && hmac.Equal(req.Signature, want), err
}

// callKMS is where the call to your service goes. This one computes an HMAC.
func callKMS(identity string, message []byte) ([]byte, error) {
	secret, err := interceptor.ReadSecret("env:KMS_SECRET")
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(identity + "\x00"))
	mac.Write(message)
	return mac.Sum(nil), nil
}

func main() { rpc.Serve(kms{}) }
