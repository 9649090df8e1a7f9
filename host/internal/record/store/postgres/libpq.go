package postgres

import (
	"context"
	"crypto/tls"
	"net"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sealhost/sealhost/interceptor"
)

// takeLibpqSettings takes those that psql knows and pgx would send to the server. One that
// demands something is refused, unless that is met. It returns any hostaddr.
func takeLibpqSettings(c *pgconn.Config) (address string, err error) {
	for name, value := range c.RuntimeParams {
		isMet := true
		switch name {
		case "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
			"fallback_application_name", "sslcompression", "load_balance_hosts", "gsslib", "gssdelegation":
			// Go keeps connections alive itself, and each statement has a time limit.
		case "client_encoding": // which is always UTF-8 here
		case "requiressl":
			isMet = value != "1"
		case "gssencmode":
			isMet = value != "require"
		case "ssl_min_protocol_version":
			isMet = !strings.EqualFold(value, "TLSv1.3")
		case "hostaddr":
			address, isMet = value, value == "" || net.ParseIP(value) != nil
		case "sslcrl", "sslcrldir", "requirepeer", "ssl_max_protocol_version", "sslkeylogfile":
			isMet = value == ""
		default:
			continue
		}
		if delete(c.RuntimeParams, name); !isMet {
			return "", interceptor.Errorf(interceptor.Invalid, "sealhost cannot do what %s in the database's URL asks",
				name).WithHint("leave it out; a pooler on this machine can do it in its place")
		}
	}
	if address != "" {
		c.LookupFunc = func(context.Context, string) ([]string, error) { return []string{address}, nil }
	}
	return address, nil
}

// withHost gives a URL that has only a hostaddr that as its host too, since pgx would take a socket.
func withHost(url string, c *pgconn.Config) string {
	address := c.RuntimeParams["hostaddr"]
	switch {
	case !filepath.IsAbs(c.Host) || net.ParseIP(address) == nil:
		return url
	case strings.Contains(url, "://"):
		return url + "&host=" + address
	}
	return url + " host=" + address
}

// isExposed reports whether this end of a connection sends plain text over a network.
func isExposed(conn net.Conn) bool {
	_, isTLS := conn.(*tls.Conn)
	peer, isTCP := conn.RemoteAddr().(*net.TCPAddr)
	return !isTLS && isTCP && !peer.IP.IsLoopback()
}
