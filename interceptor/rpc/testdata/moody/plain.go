package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

// plain has the four unary calls and nothing of go-plugin, like a plugin in
// another language. It keeps gRPC's limit of 4 MiB.
type plain struct {
	pb.UnimplementedInterceptorServiceServer
	moody moody
}

func (p *plain) CanSign(ctx context.Context, req *pb.CanSignRequest) (*pb.CanSignResponse, error) {
	yes, err := p.moody.CanSign(ctx, &interceptor.Request{Identity: req.GetRequest().GetIdentity()})
	return &pb.CanSignResponse{Yes: yes}, err
}

func (*plain) CanVerify(context.Context, *pb.CanVerifyRequest) (*pb.CanVerifyResponse, error) {
	return &pb.CanVerifyResponse{}, nil
}

func (p *plain) Sign(ctx context.Context, req *pb.SignRequest) (*pb.SignResponse, error) {
	sig, err := p.moody.Sign(ctx, &interceptor.SignRequest{
		Request: interceptor.Request{Subject: req.GetRequest().GetSubject()},
		Payload: interceptor.Payload{Message: req.GetMessage()}, Algorithm: interceptor.Algorithm(req.GetAlgorithm()),
	})
	if err != nil {
		code := map[interceptor.Kind]codes.Code{
			interceptor.NotFound: codes.NotFound, interceptor.Denied: codes.PermissionDenied,
			interceptor.Invalid: codes.InvalidArgument, interceptor.Throttled: codes.ResourceExhausted,
			interceptor.Unavailable: codes.Unavailable, interceptor.Unsupported: codes.Unimplemented,
		}
		return nil, status.Error(code[interceptor.KindOf(err)], err.Error())
	}
	return &pb.SignResponse{Signature: sig.Bytes, Algorithm: "Ed25519", Proof: sig.Proof}, nil
}

func (*plain) Verify(_ context.Context, req *pb.VerifyRequest) (*pb.VerifyResponse, error) {
	payload := interceptor.Payload{Message: req.GetMessage()}
	return &pb.VerifyResponse{Valid: interceptor.Ed25519.Verify(key.Public(), payload, req.GetSignature())}, nil
}

// servePlain ignores its lifeline if it is deaf.
func servePlain(deaf bool) {
	socket := filepath.Join(os.Getenv("PLUGIN_UNIX_SOCKET_DIR"), "plain")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		panic(err)
	}
	server := grpc.NewServer()
	pb.RegisterInterceptorServiceServer(server, &plain{})
	go func() { _ = server.Serve(listener) }()
	fmt.Printf("1|1|unix|%s|grpc\n", socket)
	if deaf {
		time.Sleep(time.Minute)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
}
