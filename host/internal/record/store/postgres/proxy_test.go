package postgres

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A fault is what a proxy does to the next request that ends in a commit.
type fault int32

const (
	noFault fault = iota
	loseRequest
	loseAnswer
	// freezeBefore holds back all of the request, and freezeWithin all but its
	// first message.
	freezeBefore
	freezeWithin
)

// A proxy stands between one store and the test's own server.
type proxy struct {
	url  string
	next atomic.Int32
	// frozen is closed when a request is held back, until thaw is called.
	frozen, thawed chan struct{}
	thaw           func()
}

func newProxy(p *place) *proxy {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	x := &proxy{
		url:    strings.Replace(p.URL(pgtest.Signer), p.Server.Address(), listener.Addr().String(), 1),
		frozen: make(chan struct{}), thawed: make(chan struct{}),
	}
	x.thaw = sync.OnceFunc(func() { close(x.thawed) })
	p.t.Cleanup(func() {
		listener.Close()
		x.thaw()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go x.serve(client, p.Server.Address())
		}
	}()
	return x
}

// open returns a store that has committed once, and so has described its statements.
func (x *proxy) open(t *testing.T) *Store {
	s := open(t, Options{URL: x.url})
	add(t, s.chain, "first")
	return s
}

func (x *proxy) serve(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	var deaf atomic.Bool
	go func() {
		defer client.Close()
		for answer := make([]byte, 64<<10); ; {
			n, err := server.Read(answer)
			if err != nil || (deaf.Load() && bytes.Contains(answer[:n], []byte("COMMIT"))) {
				return
			}
			if !deaf.Load() {
				_, _ = client.Write(answer[:n])
			}
		}
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := client.Read(buffer)
		if err != nil {
			return
		}
		request, f := buffer[:n], noFault
		if bytes.Contains(request, []byte("COMMIT\x00")) && bytes.Contains(request, []byte("sealhost.append")) {
			f = fault(x.next.Swap(int32(noFault)))
		}
		switch f {
		case loseRequest:
			return
		case loseAnswer:
			deaf.Store(true)
		case freezeWithin:
			first := 1 + binary.BigEndian.Uint32(request[1:])
			_, _ = server.Write(request[:first])
			request = request[first:]
			fallthrough
		case freezeBefore:
			close(x.frozen)
			<-x.thawed
		}
		if _, err := io.Copy(server, bytes.NewReader(request)); err != nil {
			return
		}
	}
}
