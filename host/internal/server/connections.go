package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// idleAfter is how long a connection may be without a request before it has to give
// way. That leaves a new one the time for its handshake.
const idleAfter = 500 * time.Millisecond

// connections keeps their number to a limit. At the limit a new one takes the place
// of the one that has been idle longest, whether or not that ever sent a request.
type connections struct {
	limit   int
	log     hclog.Logger
	warning rate.Sometimes
	// closed has a value if one has closed since the last look.
	closed chan struct{}

	mu sync.Mutex
	// idleSince is zero for one that has a request under way.
	idleSince map[net.Conn]time.Time
}

// limitConnections returns an [http.Server.ConnState]. The server calls that for a new
// connection before it accepts the next, so the others wait in the system's queue.
func limitConnections(ctx context.Context, limit int, log hclog.Logger) func(net.Conn, http.ConnState) {
	all := &connections{
		limit: limit, log: log, warning: rate.Sometimes{Interval: time.Minute},
		closed: make(chan struct{}, 1), idleSince: map[net.Conn]time.Time{},
	}
	return func(conn net.Conn, state http.ConnState) {
		if state != http.StateNew {
			all.note(conn, state)
			return
		}
		for !all.admit(conn) && ctx.Err() == nil {
			select {
			case <-all.closed:
			case <-time.After(roomPoll):
			}
		}
	}
}

func (all *connections) note(conn net.Conn, state http.ConnState) {
	all.mu.Lock()
	defer all.mu.Unlock()
	switch _, open := all.idleSince[conn]; {
	case !open: // it has given way
	case state == http.StateActive:
		all.idleSince[conn] = time.Time{}
	case state == http.StateIdle:
		all.idleSince[conn] = time.Now()
	default:
		delete(all.idleSince, conn)
		select {
		case all.closed <- struct{}{}:
		default:
		}
	}
}

func (all *connections) admit(conn net.Conn) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.idleSince) >= all.limit {
		all.warning.Do(func() {
			all.log.Warn("all connections are taken: idle ones are closed, and new ones wait for that",
				"max_connections", all.limit, "hint", "raise it under [server], or have clients keep fewer open")
		})
		if !all.closeIdlest() {
			return false
		}
	}
	all.idleSince[conn] = time.Now()
	return true
}

func (all *connections) closeIdlest() bool {
	var idlest net.Conn
	earliest := time.Now().Add(-idleAfter)
	for conn, since := range all.idleSince {
		if !since.IsZero() && since.Before(earliest) {
			idlest, earliest = conn, since
		}
	}
	if idlest == nil {
		return false
	}
	delete(all.idleSince, idlest)
	if secure, ok := idlest.(*tls.Conn); ok {
		idlest = secure.NetConn() // closing TLS would wait for the client to read
	}
	idlest.Close()
	return true
}
