package client

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sealhost/sealhost/interceptor/keytext"
)

const connectTimeout = 10 * time.Second

// A lazyTransport reads the TLS files on first use, and again for as long as that
// fails, since an agent may write them later.
type lazyTransport struct {
	opts   Options
	mu     sync.Mutex
	loaded *http.Transport
}

// RoundTrip implements [http.RoundTripper].
func (t *lazyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	transport, err := t.load()
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	return transport.RoundTrip(req)
}

func (t *lazyTransport) load() (*http.Transport, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.loaded != nil {
		return t.loaded, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := t.opts.CACert; path != "" {
		var err error
		if config.RootCAs, err = keytext.Authorities(path); err != nil {
			return nil, invalid("ca_cert: %w", err).WithHint("give the absolute path of the authority's certificate")
		}
	}
	if t.opts.ClientCert != "" {
		pair, err := keytext.KeyPair(t.opts.ClientCert, t.opts.ClientKey)
		if err != nil {
			return nil, fmt.Errorf("client_cert and client_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	t.loaded = &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig: config, TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second,
	}
	return t.loaded, nil
}
