package remote

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// A lazyTransport reads the TLS files on first use, since Configure may read no
// secret, and again for as long as that fails.
type lazyTransport struct {
	settings settings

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
	config, err := loadTLS(t.settings)
	if err != nil {
		return nil, err
	}
	t.loaded = &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, MaxIdleConnsPerHost: 64, IdleConnTimeout: 30 * time.Second}
	return t.loaded, nil
}

func loadTLS(s settings) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CACert != "" {
		config.RootCAs = x509.NewCertPool()
		text, err := os.ReadFile(s.CACert)
		if err != nil || !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, interceptor.Errorf(interceptor.Invalid, "ca_cert: %s cannot be read as PEM certificates", s.CACert)
		}
	}
	if s.ClientCert != "" {
		if err := interceptor.CheckKeyFile(s.ClientKey); err != nil {
			return nil, err
		}
		pair, err := tls.LoadX509KeyPair(s.ClientCert, s.ClientKey)
		if err != nil {
			return nil, interceptor.Errorf(interceptor.Invalid, "client_cert and client_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
