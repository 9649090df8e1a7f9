// Package rpc carries package interceptor across a process boundary, with
// go-plugin and gRPC. A plugin's main function calls [Serve] or [ServeSink]; a
// host calls [Start]. Plugins in other languages implement the services under
// proto/.
//
// The host starts a plugin with SEALHOST_PLUGIN=v1 in its environment. The
// plugin listens on a Unix socket in the folder $PLUGIN_UNIX_SOCKET_DIR and
// prints "1|1|unix|PATH|grpc" as its first line of output. It logs to standard
// error, and exits when its standard input ends, because then the host is gone.
package rpc

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

const (
	// maxWire leaves room around the largest message for the rest of a call.
	maxWire = interceptor.MaxMessage + 1<<20
	// window is the flow-control window. A fixed one spares gRPC its probing.
	window = 4 << 20
)

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  1,
	MagicCookieKey:   "SEALHOST_PLUGIN",
	MagicCookieValue: "v1",
}

// Serve runs impl as a plugin and returns when the host has no more use for
// it. If impl is an [io.Closer], it is closed first. Whatever impl logs through
// [hclog.Default] appears in the host's log.
//
// The process exits if the host dies, or if a call is still running well after
// its deadline; the host then starts a new one.
func Serve(impl interceptor.Interceptor) {
	closer, _ := impl.(io.Closer)
	serve(closer, func(s *grpc.Server) { pb.RegisterInterceptorServiceServer(s, &interceptorServer{impl: impl}) })
}

// ServeSink is [Serve] for a mirror of the audit chain.
func ServeSink(impl interceptor.Sink) {
	closer, _ := impl.(io.Closer)
	serve(closer, func(s *grpc.Server) { pb.RegisterSinkServiceServer(s, &sinkServer{impl: impl}) })
}

func serve(backEnd io.Closer, register func(*grpc.Server)) {
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue {
		fmt.Fprintln(os.Stderr, "this program is a sealhost plugin, which sealhost starts by itself")
		fmt.Fprintln(os.Stderr, "hint: name it in the configuration, then run: sealhost plugin check NAME")
		os.Exit(2)
	}
	log := hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: os.Stderr, JSONFormat: true})
	hclog.SetDefault(log)
	hostGone := make(chan struct{})
	go exitWithHost(os.Stdin, hostGone)
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{"sealhost": &service{register: register}},
		Logger:          log,
		GRPCServer: func(opts []grpc.ServerOption) *grpc.Server {
			server := grpc.NewServer(append(opts,
				grpc.UnaryInterceptor(watchCall),
				grpc.MaxRecvMsgSize(maxWire),
				grpc.InitialWindowSize(window),
				grpc.InitialConnWindowSize(window),
				grpc.NumStreamWorkers(uint32(runtime.GOMAXPROCS(0))),
			)...)
			go func() {
				<-hostGone
				server.Stop()
			}()
			return server
		},
	})
	if backEnd != nil {
		if err := backEnd.Close(); err != nil {
			hclog.Default().Warn("closing the back end", "error", err)
		}
	}
}

// exitWithHost waits on a pipe whose other end only the host holds, so that
// the plugin ends however the host did. The back end gets a moment to close.
func exitWithHost(lifeline io.Reader, gone chan<- struct{}) {
	_, _ = io.Copy(io.Discard, lifeline)
	close(gone)
	time.Sleep(exitGrace * 3 / 4)
	os.Exit(0)
}

// service is the one go-plugin plugin of the protocol.
type service struct {
	plugin.NetRPCUnsupportedPlugin
	register func(*grpc.Server)
}

func (s *service) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	s.register(server)
	return nil
}

func (s *service) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}
