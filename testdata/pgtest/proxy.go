package pgtest

import (
	"bytes"
	"net"
	"strings"
	"sync"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// A Proxy stands before a database, and can stop passing bytes on while it keeps its
// connections and takes new ones.
type Proxy struct {
	URL string

	mu      sync.Mutex
	trigger []byte
	// resumed is open during a stall, and nil otherwise.
	resumed chan struct{}
}

// Proxy returns one for a role. It ends with the test.
func (d *Database) Proxy(role string) *Proxy {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	p := &Proxy{URL: strings.Replace(d.URL(role), d.Server.Address(), listener.Addr().String(), 1)}
	d.Server.t.Cleanup(func() {
		listener.Close()
		p.Resume()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", d.Server.Address())
			if err != nil {
				client.Close()
				continue
			}
			go p.pass(client, server)
			go p.pass(server, client)
		}
	}()
	return p
}

// StallAt begins a stall with the next bytes that have the text, which may be empty.
func (p *Proxy) StallAt(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trigger = []byte(text)
}

// Resume passes on all that was held back.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed != nil {
		close(p.resumed)
	}
	p.trigger, p.resumed = nil, nil
}

func (p *Proxy) pass(from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		p.mu.Lock()
		if p.resumed == nil && p.trigger != nil && bytes.Contains(buffer[:n], p.trigger) {
			p.resumed = make(chan struct{})
		}
		resumed := p.resumed
		p.mu.Unlock()
		if resumed != nil {
			<-resumed
		}
		if _, unwritten := to.Write(buffer[:n]); err != nil || unwritten != nil {
			return
		}
	}
}
