package access

import (
	"bytes"
	"crypto/fips140"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"

	"github.com/go-jose/go-jose/v4"
	json "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

// An issuerLink is the way to an issuer. It reads its files at each use, since Kubernetes replaces them.
type issuerLink struct{ config.IssuerAccess }

// RoundTrip implements [http.RoundTripper].
func (l issuerLink) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	if l.CACert == "" {
		return http.DefaultTransport.RoundTrip(r)
	}
	own := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, TLSClientConfig: new(tls.Config)}
	if own.TLSClientConfig.RootCAs, err = keytext.Authorities(l.CACert); err != nil {
		return nil, err
	}
	return own.RoundTrip(r)
}

// ask gets a document. The token goes to no address that a redirect names.
func (l issuerLink) ask(r *http.Request) (*http.Response, error) {
	if l.TokenSource != "" && r.Response == nil && config.IsSecure(r.URL.String()) {
		token, err := interceptor.ReadSecret(l.TokenSource)
		if err != nil {
			return nil, err
		}
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := l.RoundTrip(r)
	if err != nil {
		return nil, err
	} else if resp.StatusCode >= http.StatusBadRequest {
		resp.Body.Close()
		return nil, fmt.Errorf("it answered %d", resp.StatusCode)
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxIssuerAnswer)
	return resp, nil
}

// keys gets the issuer's keys, less any that the library would refuse them all for.
func (l issuerLink) keys(r *http.Request) (resp *http.Response, err error) {
	var data []byte
	if l.JWKSFile != "" {
		data, err = l.keysInFile()
	} else if resp, err = l.ask(r); err != nil || resp.StatusCode != http.StatusOK {
		return resp, err
	} else {
		defer resp.Body.Close()
		if data, err = io.ReadAll(resp.Body); err == nil {
			data, _, err = usableKeys(data)
		}
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(data))}, err
}

func (l issuerLink) keysInFile() ([]byte, error) {
	data, err := os.ReadFile(l.JWKSFile)
	if err == nil {
		var count int
		if data, count, _ = usableKeys(data); count > 0 {
			return data, nil
		}
		err = fmt.Errorf("%s is no JWK Set with a usable key", l.JWKSFile)
	}
	return nil, interceptor.Errorf(interceptor.Invalid, "jwks_file: %w", err).
		WithHint(`save the issuer's whole answer, as {"keys": [...]}`)
}

func usableKeys(data []byte) (usable []byte, count int, err error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if json.Unmarshal(interceptor.DecodeText(data), &set) != nil {
		return nil, 0, errors.New("its keys are no JWK Set")
	}
	set.Keys = slices.DeleteFunc(set.Keys, func(key jsontext.Value) (isBad bool) {
		fips140.WithoutEnforcement(func() { isBad = new(jose.JSONWebKey).UnmarshalJSON(key) != nil })
		return isBad
	})
	usable, err = json.Marshal(set)
	return usable, len(set.Keys), err
}

// CheckIssuers reads the files through which the callers' issuers are known.
func CheckIssuers(settings config.Server) (err error) {
	for _, c := range settings.Callers {
		if c.OIDC != nil && c.OIDC.JWKSFile != "" {
			_, err = issuerLink{c.OIDC.IssuerAccess}.keysInFile()
		} else if c.OIDC != nil && c.OIDC.CACert != "" {
			_, err = keytext.Authorities(c.OIDC.CACert)
		}
		if err != nil {
			return interceptor.Errorf(interceptor.Invalid, "the caller %q: %w", c.Name, err)
		}
	}
	return nil
}
