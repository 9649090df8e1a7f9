// Package server puts a host behind HTTP, so that callers sign without access
// to any key. openapi.yaml, which it serves, specifies the routes.
//
// A caller proves itself by bearer token, client certificate or OIDC token, and
// may do only what its configuration lists. A known caller's refusal goes into
// the audit chain. A stranger's is only counted, so that strangers cannot fill
// the disk.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	defaultListen          = "127.0.0.1:8470"
	defaultMaxBodyBytes    = 1 << 20
	defaultMaxConnections  = 1024
	defaultMaxInFlight     = 512
	defaultTimeout         = 30 * time.Second
	defaultCheckpointEvery = 5 * time.Minute

	// hashingTimeout replaces the timeout where a whole run is read.
	hashingTimeout = 10 * time.Minute
	headerTimeout  = 5 * time.Second
	idleTimeout    = time.Minute
	maxHeaderBytes = 32 << 10
)

// Options are what a [Server] is made from.
type Options struct {
	// Host is used for every host that the server makes. The server never pins a
	// key on first use.
	Host node.Options
	// Certify has the defaults for certificates, such as the TTL.
	Certify runs.CertifyOptions
}

// A Server answers the routes. It is an [http.Handler], though only
// [Server.Serve] adds TLS, connection limits and scheduled checkpoints.
type Server struct {
	opts    Options
	log     hclog.Logger
	mux     *http.ServeMux
	metrics *metrics
	load    load
	// onLoopback is set once the server serves an address that only this machine reaches.
	onLoopback atomic.Bool

	mu        sync.RWMutex // a request takes its generation under it
	current   *generation
	reloading sync.Mutex
	retiring  sync.WaitGroup
	reloaded  chan struct{}

	checkpointing store.Mutex
}

// New returns a server, which the caller must close.
func New(opts Options) (*Server, error) {
	s := &Server{opts: opts, log: opts.Host.Logger, load: newLoad(), reloaded: make(chan struct{}, 1)}
	if s.log == nil {
		s.log = hclog.NewNullLogger()
	}
	s.metrics = newMetrics(s)
	s.opts.Host.NoFirstUse, s.opts.Host.Signed, s.opts.Host.Synced = true, s.metrics.signed, s.metrics.synced
	var err error
	if s.current, err = s.newGeneration(cmp.Or(opts.Host.Config, &config.Config{}), nil); err != nil {
		return nil, err
	}
	if s.mux, err = s.newMux(append(s.routes(), s.pages()...)); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// Listen opens the configured address. Beyond loopback it needs TLS, or the
// word that a proxy provides it.
func (s *Server) Listen() (net.Listener, error) {
	g := s.acquire()
	defer g.release()
	address, err := net.ResolveTCPAddr("tcp", cmp.Or(g.cfg.Server.Listen, defaultListen))
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err).WithHint("check listen under [server]")
	}
	if !address.IP.IsLoopback() && g.tls == nil && !g.cfg.Server.BehindProxy {
		return nil, interceptor.Errorf(interceptor.Invalid,
			"%s is not a loopback address, and tokens would cross the network in clear", address).
			WithHint("set tls_cert and tls_key under [server], or pass --behind-proxy if a proxy ends TLS")
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%w", err).
			WithHint("choose another address with --listen")
	}
	return listener, nil
}

// Serve answers on the listener until ctx ends. It then finishes the requests
// under way, signs a last checkpoint, and returns.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	address, isTCP := listener.Addr().(*net.TCPAddr)
	s.onLoopback.Store(isTCP && address.IP.IsLoopback())
	g := s.acquire()
	settings, secure, err := g.cfg.Server, g.tls != nil, s.warmUp(ctx, g)
	g.release()
	if err != nil {
		return err
	}
	if secure {
		listener = tls.NewListener(listener,
			&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
				g := s.acquire()
				defer g.release()
				return g.tls, nil
			}})
	}
	server := &http.Server{
		Handler: s, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ConnContext: access.WithConnection,
		ConnState:   limitConnections(ctx, cmp.Or(settings.MaxConnections, defaultMaxConnections), s.log),
		// Strangers can cause these lines at will.
		ErrorLog: s.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	s.log.Info("listening", "address", listener.Addr().String(), "tls", secure)
	background := []func(){
		s.watchRecord(ctx), s.tendCheckpoints(ctx), s.sendWebhooks(ctx), s.watchCallers(ctx), s.probeBackends(ctx),
	}
	err = s.keepCheckpoints(ctx, failed)
	for _, stop := range background {
		stop()
	}
	if err != nil {
		return err
	}

	s.log.Info("draining")
	s.load.draining.Store(true)
	g = s.acquire()
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.timeout)
	g.release()
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		s.log.Warn("cutting off the requests that did not finish", "error", errors.Join(err, server.Close()))
	}
	return s.checkpoint(context.WithoutCancel(ctx))
}

// warmUp starts the plugins. Only a mistake in their settings is an error: a
// back end or a disk that is down may come back, and readiness tells of it.
func (s *Server) warmUp(ctx context.Context, g *generation) error {
	for name, err := range g.host.Health(ctx) {
		if interceptor.KindOf(err) == interceptor.Invalid {
			return err
		} else if err != nil {
			s.log.Warn("not ready", "check", name, "error", err, "hint", interceptor.HintOf(err))
		}
	}
	_ = g.recordConfig(ctx) // or else once the chain takes entries again
	return nil
}

// Close waits for the requests under way, and ends the plugins. The error is
// always nil.
func (s *Server) Close() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	s.current.close()
	s.retiring.Wait()
	return nil
}
