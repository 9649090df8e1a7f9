// Package session is what every command and tool starts with: it turns flags, the
// environment and the configuration into the service that signs.
package session

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/client"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
)

// A Session signs and looks up through a server if one is named, and otherwise here.
type Session struct {
	api.Service
	// Host is this machine's. Beside a server it serves only for pins and verdicts.
	Host *node.Host
	// Server is nil if there is none.
	Server *client.Client
	// Waits counts the pauses for that server's approvers.
	Waits atomic.Int64
	words *words
}

// LastEntry returns the seq of the entry of the session's last signature.
func (s *Session) LastEntry() int64 { return s.words.lastEntry.Load() }

// Open returns a session, which the caller must close. It opens no file and no
// connection yet. A wait for approval is told of on notices.
func (f Flags) Open(opts node.Options, notices io.Writer) (_ *Session, err error) {
	address, namedBy := f.ServerOf(opts.Config)
	opts.Runner = address != ""
	s := &Session{words: f.words()}
	if s.Host, err = node.New(opts); err != nil {
		return nil, err
	}
	s.words.Service, s.Service = s.Host, s.words
	if address == "" {
		return s, nil
	}
	waiting := func(notice string) {
		s.Waits.Add(1)
		fmt.Fprintln(notices, "sealhost:", notice)
	}
	if s.Server, err = f.connect(address, s.Host, waiting); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s: %w", namedBy, err)
	}
	s.words.Service = s.Server
	return s, nil
}

// Close ends the host's plugins, and releases its files.
func (s *Session) Close() { s.Host.Close() }

// ServerOf returns the URL of the server to ask, or "", and what names it.
func (f Flags) ServerOf(cfg *config.Config) (address, namedBy string) {
	if f.Server != "" {
		return f.Server, "--server"
	}
	if address := os.Getenv("SEALHOST_SERVER"); address != "" {
		return address, "SEALHOST_SERVER"
	}
	return cfg.Client.URL, "[client] in " + cfg.Path()
}

// TokenSourceOf returns where the token is. That is "" if a client certificate is
// the only proof.
func (f Flags) TokenSourceOf(cfg *config.Config) string {
	const preset = "env:SEALHOST_TOKEN"
	source := cmp.Or(f.TokenSource, os.Getenv("SEALHOST_TOKEN_SOURCE"))
	switch {
	case source != "":
		return source
	case os.Getenv("SEALHOST_TOKEN") == "" && (cfg.Client.TokenSource != "" || cfg.Client.ClientCert != ""):
		return cfg.Client.TokenSource
	}
	return preset
}

// CACertOf returns the file of the server's authority, or "" for the system's.
func CACertOf(cfg *config.Config) string {
	return cmp.Or(os.Getenv("SEALHOST_CA_CERT"), cfg.Client.CACert)
}

func (f Flags) connect(address string, h *node.Host, waiting func(string)) (*client.Client, error) {
	c := h.Config.Client
	wait := c.WaitForApproval.Duration
	if given := os.Getenv("SEALHOST_WAIT_FOR_APPROVAL"); given != "" {
		var err error
		if wait, err = time.ParseDuration(given); err != nil || wait < 0 {
			return nil, interceptor.Errorf(interceptor.Invalid,
				"SEALHOST_WAIT_FOR_APPROVAL is %.40q, not a time such as 30m", given)
		}
	}
	trusted, err := interceptor.HomePath(CACertOf(h.Config))
	if err != nil {
		return nil, err
	}
	return client.New(address, client.Options{
		TokenSource: f.TokenSourceOf(h.Config), CACert: trusted, ClientCert: c.ClientCert, ClientKey: c.ClientKey,
		WaitForApproval: wait, Waiting: waiting, Trust: h.Keys.Match,
	})
}
