package server

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A wideListener is on loopback, and says that it is on every address.
type wideListener struct{ net.Listener }

func (wideListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 8470} }

func TestBeyondLoopbackNoRunIsPublic(t *testing.T) {
	t.Parallel()
	s := testkit.Must(New(Options{Host: node.Options{Root: t.TempDir(), Program: program}}))
	defer s.Close()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- s.Serve(ctx, wideListener{listener}) }()
	r := &rig{t: t, url: "http://" + listener.Addr().String(), client: &http.Client{Transport: &http.Transport{}}}
	for _, path := range []string{"/v1/certificates", "/v1/certificates/r", "/v1/verify/r"} {
		r.want(http.StatusUnauthorized, "", "GET "+path)
	}
	cancel()
	testkit.OK(t, <-served)
}
