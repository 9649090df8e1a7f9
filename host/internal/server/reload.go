package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/access"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/server/console"
	"github.com/sealhost/sealhost/host/internal/server/webhook"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// A generation is everything that comes from one reading of the configuration.
// A request stays with the one that it began under.
type generation struct {
	cfg      *config.Config
	host     *node.Host
	callers  *access.Callers
	login    *access.Login // nil without a provider
	tls      *tls.Config   // nil for plain HTTP
	webhooks []*webhook.Hook

	timeout     time.Duration
	maxBody     int64
	maxInFlight int64

	// examining guards what the console's first page says of the host.
	examining sync.Mutex
	examined  time.Time
	findings  []doctor.Finding

	users sync.WaitGroup
	// replaced ends when another takes over.
	replaced context.Context
	replace  context.CancelFunc
}

func (s *Server) newGeneration(cfg *config.Config, old *generation) (*generation, error) {
	g := &generation{
		cfg:         cfg,
		timeout:     cmp.Or(cfg.Server.Timeout.Duration, defaultTimeout),
		maxBody:     cmp.Or(cfg.Server.MaxBodyBytes, defaultMaxBodyBytes),
		maxInFlight: int64(cmp.Or(cfg.Server.MaxInFlight, defaultMaxInFlight)),
	}
	err := cfg.ValidateApprovers()
	if err != nil {
		return nil, err
	}
	if g.tls, err = loadTLS(cfg.Server); err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", err).
			WithHint("check tls_cert, tls_key and client_ca under [server]")
	}
	for i, settings := range cfg.Server.Webhooks {
		hook, err := webhook.New(settings, cfg.Server.Link, s.log.With("webhook", i+1))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", cmp.Or(cfg.Locate(fmt.Sprintf("server.webhook.%d", i)), "a webhook"), err)
		}
		g.webhooks = append(g.webhooks, hook)
	}
	opts := s.opts.Host
	opts.Config = cfg
	if err := access.CheckIssuers(cfg.Server); err != nil {
		return nil, err
	}
	open, before := node.New, (*access.Callers)(nil)
	if old != nil {
		open, before = old.host.Reopen, old.callers
	}
	if g.host, err = open(opts); err != nil {
		return nil, err
	}
	var authorities *x509.CertPool
	if g.tls != nil {
		authorities = g.tls.ClientCAs
	}
	g.replaced, g.replace = context.WithCancel(context.Background())
	g.callers = access.New(cfg.Server, authorities, before, s.log)
	if g.login, err = access.NewLogin(g.callers, cfg.Server, console.Root+"callback"); err != nil {
		g.close()
		return nil, fmt.Errorf("%s: %w", cmp.Or(cfg.Locate("server.console"), "[server.console]"), err)
	}
	return g, nil
}

func loadTLS(settings config.Server) (*tls.Config, error) {
	if settings.TLSCert == "" {
		return nil, nil
	}
	pair, err := keytext.KeyPair(settings.TLSCert, settings.TLSKey)
	if err != nil {
		return nil, err
	}
	// Only HTTP/1.1, so that the limit on connections is one on requests too.
	c := &tls.Config{
		Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
	}
	if settings.ClientCA == "" {
		return c, nil
	}
	c.ClientAuth = tls.VerifyClientCertIfGiven
	c.ClientCAs, err = keytext.Authorities(settings.ClientCA)
	return c, err
}

func (s *Server) acquire() *generation {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.current.users.Add(1)
	return s.current
}

func (g *generation) release() { g.users.Done() }

func (g *generation) close() {
	g.replace()
	g.users.Wait()
	g.host.Close()
}

// Reload switches to a new configuration, with new plugin processes. Requests
// under way finish on the old ones. After an error nothing has changed.
func (s *Server) Reload(ctx context.Context, cfg *config.Config) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	old := s.current
	was, is := old.cfg.Server, cfg.Server
	if was.Listen != is.Listen || was.MaxConnections != is.MaxConnections || (was.TLSCert == "") != (is.TLSCert == "") {
		return interceptor.Errorf(interceptor.Invalid,
			"listen, max_connections and whether there is TLS cannot change while the server runs").
			WithHint("restart it")
	}
	old.host.Watch(ctx) // even if the folders change, a loss in the old ones is written down
	next, err := s.newGeneration(cfg, old)
	if err != nil {
		return err
	}
	if err := s.warmUp(ctx, next); err != nil {
		next.close()
		return err
	}
	s.mu.Lock()
	s.current = next
	s.metrics.carryRestarts(old.host)
	s.mu.Unlock()
	s.retiring.Go(old.close)
	select {
	case s.reloaded <- struct{}{}:
	default:
	}
	return nil
}

// NoteReload tells the log and the metrics how a reload has ended.
func (s *Server) NoteReload(err error) {
	if err != nil {
		s.metrics.reloadFailed.Set(1)
		s.log.Error("keeping the old configuration", "error", err, "hint", interceptor.HintOf(err))
		return
	}
	s.metrics.reloadFailed.Set(0)
	s.log.Info("reloaded the configuration")
}
