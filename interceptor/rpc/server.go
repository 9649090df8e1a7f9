package rpc

import (
	"context"
	"errors"
	"os"
	"time"

	"google.golang.org/grpc"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// stuckAfter is how long a call may outlast its deadline.
const stuckAfter = 2 * time.Second

var errUnimplemented = status.Error(codes.Unimplemented, "not implemented")

// exitIfStuck ends the process if stop is not called soon after ctx's deadline. A
// call that hangs in a vendor's C library cannot be got rid of otherwise.
func exitIfStuck(ctx context.Context) (stop func() bool) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return func() bool { return true }
	}
	return time.AfterFunc(time.Until(deadline)+stuckAfter, func() {
		hclog.Default().Error("a call is stuck past its deadline; exiting so that the host starts a new process")
		os.Exit(3)
	}).Stop
}

// watchCall puts every unary call under exitIfStuck.
func watchCall(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	defer exitIfStuck(ctx)()
	return handle(ctx, req)
}

func configure(ctx context.Context, impl interceptor.Configurer, req *pb.ConfigureRequest) error {
	if impl == nil {
		return nil
	}
	return impl.Configure(ctx, &interceptor.ConfigureRequest{
		Name: req.GetName(), Config: req.GetConfigJson(), StateDir: req.GetStateDir(),
	})
}

type interceptorServer struct {
	pb.UnimplementedInterceptorServiceServer
	impl interceptor.Interceptor
}

func (s *interceptorServer) Configure(ctx context.Context, req *pb.ConfigureRequest) (*pb.ConfigureResponse, error) {
	impl, _ := s.impl.(interceptor.Configurer)
	return &pb.ConfigureResponse{Error: errorToWire(configure(ctx, impl, req)), Multiplex: true, SignIfCan: true}, nil
}

func (s *interceptorServer) CanSign(ctx context.Context, req *pb.CanSignRequest) (*pb.CanSignResponse, error) {
	yes, err := s.impl.CanSign(ctx, new(requestFromWire(req.GetRequest())))
	return &pb.CanSignResponse{Error: errorToWire(err), Yes: yes}, nil
}

func (s *interceptorServer) CanVerify(ctx context.Context, req *pb.CanVerifyRequest) (*pb.CanVerifyResponse, error) {
	yes, err := s.impl.CanVerify(ctx, new(requestFromWire(req.GetRequest())))
	return &pb.CanVerifyResponse{Error: errorToWire(err), Yes: yes}, nil
}

func (s *interceptorServer) Sign(ctx context.Context, req *pb.SignRequest) (*pb.SignResponse, error) {
	sig, err := s.impl.Sign(ctx, &interceptor.SignRequest{
		Request:   requestFromWire(req.GetRequest()),
		Payload:   interceptor.Payload{Message: req.GetMessage(), Digest: req.GetDigest()},
		Algorithm: interceptor.Algorithm(req.GetAlgorithm()),
		KeyID:     req.GetKeyId(),
	})
	if err != nil || sig == nil {
		return &pb.SignResponse{Error: errorToWire(err)}, nil
	}
	proof := proofToWire(sig.Proof)
	return &pb.SignResponse{Signature: sig.Bytes, Algorithm: validUTF8(sig.Algorithm), Proof: proof}, nil
}

func (s *interceptorServer) Verify(ctx context.Context, req *pb.VerifyRequest) (*pb.VerifyResponse, error) {
	valid, err := s.impl.Verify(ctx, &interceptor.VerifyRequest{
		Request:   requestFromWire(req.GetRequest()),
		Payload:   interceptor.Payload{Message: req.GetMessage(), Digest: req.GetDigest()},
		Algorithm: interceptor.Algorithm(req.GetAlgorithm()),
		KeyID:     req.GetKeyId(),
		Signature: req.GetSignature(),
	})
	return &pb.VerifyResponse{Error: errorToWire(err), Valid: valid}, nil
}

func (s *interceptorServer) PublicKey(ctx context.Context, req *pb.PublicKeyRequest) (*pb.PublicKeyResponse, error) {
	impl, ok := s.impl.(interceptor.PublicKeyer)
	if !ok {
		return nil, errUnimplemented
	}
	key, err := impl.PublicKey(ctx, &interceptor.KeyRequest{Identity: req.GetIdentity()})
	if errors.Is(err, interceptor.ErrNotImplemented) {
		return nil, errUnimplemented
	}
	return &pb.PublicKeyResponse{Error: errorToWire(err), Key: keyToWire(key)}, nil
}

func (s *interceptorServer) GenerateKey(
	ctx context.Context, req *pb.GenerateKeyRequest,
) (*pb.GenerateKeyResponse, error) {
	impl, ok := s.impl.(interceptor.KeyGenerator)
	if !ok {
		return nil, errUnimplemented
	}
	key, err := impl.GenerateKey(ctx, &interceptor.GenerateRequest{
		Identity: req.GetIdentity(), Algorithm: interceptor.Algorithm(req.GetAlgorithm()), Rotate: req.GetRotate(),
		RSABits: int(req.GetRsaBits()),
	})
	if errors.Is(err, interceptor.ErrNotImplemented) {
		return nil, errUnimplemented
	}
	return &pb.GenerateKeyResponse{Error: errorToWire(err), Key: keyToWire(key)}, nil
}
