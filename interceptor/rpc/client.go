package rpc

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// maxMultiplexed keeps large messages off the shared stream, where they would
// hold up the calls behind them.
const maxMultiplexed = 64 << 10

// CanSign implements [interceptor.Interceptor].
func (c *Client) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	resp, err := c.canSign(ctx, &pb.CanSignRequest{Request: requestToWire(req)})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return false, err
	}
	return resp.GetYes(), nil
}

func (c *Client) canSign(ctx context.Context, req *pb.CanSignRequest) (*pb.CanSignResponse, error) {
	if c.mux == nil {
		return c.signer.CanSign(ctx, req)
	}
	resp, err := c.mux.call(ctx, &pb.Call{Call: &pb.Call_CanSign{CanSign: req}})
	if err == nil && resp.GetCanSign() == nil {
		err = status.Error(codes.Internal, "the plugin answered CanSign as if it were another call")
	}
	return resp.GetCanSign(), err
}

// Sign implements [interceptor.Interceptor].
func (c *Client) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	if err := checkSize(req.Message); err != nil {
		return nil, err
	}
	if c.mux == nil || !fitsStream(req) {
		resp, err := c.signer.Sign(ctx, signRequestToWire(req))
		return c.signature(ctx, resp, err)
	}
	answer, err := c.mux.call(ctx, &pb.Call{Call: &pb.Call_Sign{Sign: queuedSignRequest(req)}})
	return c.signature(ctx, answer.GetSign(), err)
}

// SignIfCan is CanSign, and Sign if that says yes, in one message. With yes, the
// other results are those of Sign. It sends nothing and returns
// [interceptor.ErrNotImplemented] if the plugin lacks the call, or the message is
// too large for it.
func (c *Client) SignIfCan(
	ctx context.Context, req *interceptor.SignRequest,
) (yes bool, sig *interceptor.Signature, err error) {
	if !c.signsIfCan || !fitsStream(req) {
		return false, nil, interceptor.ErrNotImplemented
	}
	answer, err := c.mux.call(ctx, &pb.Call{Call: &pb.Call_SignIfCan{SignIfCan: queuedSignRequest(req)}})
	no := answer.GetCanSign()
	if err != nil || no.GetError() != nil || (no != nil && !no.GetYes()) {
		return false, nil, c.check(ctx, no.GetError(), err)
	}
	sig, err = c.signature(ctx, answer.GetSign(), nil)
	return true, sig, err
}

func fitsStream(req *interceptor.SignRequest) bool {
	return len(req.Message)+len(req.Digest) <= maxMultiplexed
}

// queuedSignRequest copies the payload, since the request may still be queued
// when a caller who gave up reuses its bytes.
func queuedSignRequest(req *interceptor.SignRequest) *pb.SignRequest {
	wire := signRequestToWire(req)
	wire.Message, wire.Digest = bytes.Clone(req.Message), bytes.Clone(req.Digest)
	return wire
}

func (c *Client) signature(
	ctx context.Context, resp *pb.SignResponse, transport error,
) (*interceptor.Signature, error) {
	if err := c.check(ctx, resp.GetError(), transport); err != nil {
		return nil, err
	}
	if len(resp.GetSignature()) == 0 {
		return nil, interceptor.Errorf(interceptor.Unavailable,
			"the plugin answered with neither a signature nor an error")
	}
	return &interceptor.Signature{
		Bytes: resp.GetSignature(), Algorithm: algorithmFromWire(resp.GetAlgorithm()), Proof: resp.GetProof(),
	}, nil
}

// CanVerify implements [interceptor.Interceptor].
func (c *Client) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	resp, err := c.signer.CanVerify(ctx, &pb.CanVerifyRequest{Request: requestToWire(req)})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return false, err
	}
	return resp.GetYes(), nil
}

// Verify implements [interceptor.Interceptor].
func (c *Client) Verify(ctx context.Context, req *interceptor.VerifyRequest) (bool, error) {
	if err := checkSize(req.Message); err != nil {
		return false, err
	}
	resp, err := c.signer.Verify(ctx, &pb.VerifyRequest{
		Request: requestToWire(&req.Request), Algorithm: validUTF8(req.Algorithm), KeyId: validUTF8(req.KeyID),
		Message: req.Message, Digest: req.Digest, Signature: req.Signature,
	})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return false, err
	}
	return resp.GetValid(), nil
}

// PublicKey implements [interceptor.PublicKeyer]. It returns
// [interceptor.ErrNotImplemented] if the plugin lacks the call.
func (c *Client) PublicKey(ctx context.Context, req *interceptor.KeyRequest) (*interceptor.PublicKey, error) {
	resp, err := c.signer.PublicKey(ctx, &pb.PublicKeyRequest{Identity: validUTF8(req.Identity)})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return nil, err
	}
	return keyFromWire(resp.GetKey())
}

// GenerateKey implements [interceptor.KeyGenerator]. It returns
// [interceptor.ErrNotImplemented] if the plugin lacks the call.
func (c *Client) GenerateKey(ctx context.Context, req *interceptor.GenerateRequest) (*interceptor.PublicKey, error) {
	resp, err := c.signer.GenerateKey(ctx, &pb.GenerateKeyRequest{
		Identity: validUTF8(req.Identity), Algorithm: validUTF8(req.Algorithm), Rotate: req.Rotate,
		RsaBits: int32(req.RSABits),
	})
	if err := c.check(ctx, resp.GetError(), err); err != nil {
		return nil, err
	}
	return keyFromWire(resp.GetKey())
}

// Ping returns an error unless the plugin's gRPC server answers. A plugin with
// no health service passes, because its refusal is an answer.
func (c *Client) Ping(ctx context.Context) error {
	_, err := grpc_health_v1.NewHealthClient(c.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if code := status.Code(err); code == codes.Unimplemented || code == codes.NotFound {
		return nil
	}
	return c.check(ctx, nil, err)
}

// check turns the two ways in which a call can fail into one error.
func (c *Client) check(ctx context.Context, answered *pb.Error, transport error) error {
	if transport == nil && answered == nil {
		return nil
	}
	s := status.Convert(transport)
	if ctx.Err() != nil {
		return fmt.Errorf("no answer from the plugin: %w", ctx.Err())
	}
	if pastDeadline(ctx) {
		return fmt.Errorf("no answer from the plugin: %w", context.DeadlineExceeded)
	}
	if transport == nil {
		return errorFromWire(answered)
	}
	// gRPC for Go and for C word their limit so, under the code for throttling.
	if s.Code() == codes.ResourceExhausted && strings.Contains(s.Message(), "larger than max") {
		return interceptor.Errorf(interceptor.Unavailable, "%s", oneLine(s.Message())).
			WithHint("a plugin's gRPC server must accept 65 MiB, and its answers must be smaller")
	}
	if kind, ok := statusKinds[s.Code()]; ok {
		return interceptor.Errorf(kind, "%s", oneLine(s.Message()))
	}
	if s.Code() == codes.Unimplemented {
		return interceptor.ErrNotImplemented
	}
	if c.disconnected(s) {
		c.end() // before the caller can try again
		return interceptor.Errorf(interceptor.Unavailable, "the plugin ended in the middle of a call (%s)",
			c.process.describeExit()).
			WithHint("try again; if it ends again, check its settings, and its output under --log-level debug")
	}
	return interceptor.Errorf(interceptor.Unavailable, "%s", oneLine(s.Message()))
}

// disconnected tells a lost connection from an UNAVAILABLE that the plugin
// sent. gRPC fails the calls a moment before it changes the state.
func (c *Client) disconnected(s *status.Status) bool {
	if s.Code() != codes.Unavailable && s.Code() != codes.Canceled {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	return c.conn.WaitForStateChange(ctx, connectivity.Ready)
}
