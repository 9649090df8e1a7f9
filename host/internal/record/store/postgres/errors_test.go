package postgres

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sealhost/sealhost/host/internal/record/store/storetest"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// standIn listens on loopback, and has serve answer each client's first message.
func standIn(t *testing.T, serve func(net.Conn)) (address string) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if _, err := pgproto3.NewBackend(conn, conn).ReceiveStartupMessage(); err == nil {
				serve(conn)
			}
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// answering sends the messages, as a pooler might.
func answering(messages ...pgproto3.BackendMessage) func(net.Conn) {
	return func(conn net.Conn) {
		for _, message := range messages {
			_, _ = conn.Write(testkit.Must(message.Encode(nil)))
		}
		_, _ = io.Copy(io.Discard, conn)
	}
}

func TestNoErrorHasAPartOfTheURL(t *testing.T) {
	p := newPlace(t, pgtest.Shared(t))
	good, address := p.URL(pgtest.Signer), p.Server.Address()
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(good) }
	closed := emptyPlace(t, p.Server)
	closed.Exec(pgtest.Owner, "REVOKE CONNECT ON DATABASE "+closed.Name+" FROM PUBLIC")

	web := httptest.NewTLSServer(nil) // for its certificate
	web.Close()
	root := filepath.Join(t.TempDir(), "secret.pem")
	testkit.WriteFile(t, root, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
	secure := standIn(t, func(conn net.Conn) {
		_, _ = conn.Write([]byte("S"))
		_ = tls.Server(conn, &tls.Config{Certificates: web.TLS.Certificates}).Handshake()
	})
	refusal := &pgproto3.ErrorResponse{Severity: "FATAL", Code: "08P01", Message: "no such database: " + p.Name, Hint: p.Name}
	pooler := standIn(t, answering(refusal))
	latePooler := standIn(t, answering(&pgproto3.AuthenticationOk{}, &pgproto3.ReadyForQuery{TxStatus: 'I'}, refusal))
	hangsUp := standIn(t, func(net.Conn) {})
	silent := standIn(t, answering())

	secrets := []string{"secret", pgtest.Password, pgtest.Signer, p.Name, closed.Name, "127.0.0.1"}
	for _, a := range []string{address, secure, pooler, latePooler, hangsUp, silent} {
		secrets = append(secrets, strings.TrimPrefix(a, "127.0.0.1:"))
	}
	check := func(err error, phrase string) {
		t.Helper()
		said := fmt.Sprintf("%+v\n%s", err, interceptor.HintOf(err))
		if !strings.Contains(said, phrase) {
			t.Errorf("got %s\nwant %q in it", said, phrase)
		}
		for _, secret := range secrets {
			if strings.Contains(said, secret) {
				t.Errorf("%q is in: %s", secret, said)
			}
		}
	}
	for url, phrase := range map[string]string{
		with(pgtest.Password, "secret"):                 "refuses the role, its password",
		with(pgtest.Signer, "secret"):                   "refuses the role, its password",
		with(p.Name, "secret"):                          "no database of that name",
		closed.URL(pgtest.Signer):                       "refuses the connection",
		good + "&colour=secret":                         `"colour"`,
		good + "&target_session_attrs=standby":          "standby",
		with("disable", "require"):                      "TLS",
		with(address, secure, "disable", "verify-full"): "TLS certificate",
		with(address, pooler):                           "refuses the connection",
		with(address, latePooler):                       "08P01",
		with(address, hangsUp):                          "the connection was lost",
		with(address, "") + "&host=" + root + ".d":      "no such file",
	} {
		s := open(t, Options{URL: url})
		check(s.chain.Ready(t.Context()), phrase)
		_, err := s.Init(t.Context(), "role")
		check(err, phrase)
	}
	_, err := open(t, Options{URL: with(address, silent), Timeout: 50 * time.Millisecond}).ID(t.Context())
	check(err, "does not answer in time")
	for url, phrase := range map[string]string{
		with(address, "127.0.0.1:secret"):                        "is not valid",
		with(pgtest.Password, "secret%zz"):                       "is not valid",
		with("disable", "secret"):                                "is not valid",
		"host=127.0.0.1 password='secret":                        "is not valid",
		"secret":                                                 "is not valid",
		good + "&pool_max_conns=secret":                          "is not valid",
		with("disable", "verify-ca&sslrootcert="+root+".absent"): "a file that cannot be read",
	} {
		_, err := New(Options{URL: url})
		check(err, phrase)
	}
	check(explain(&net.OpError{Op: "dial", Err: &net.DNSError{Name: "secret"}}), "does not resolve")
	check(explain(x509.HostnameError{Certificate: web.Certificate(), Host: "secret"}), "another host name")
}

func TestAnotherMachinesCertificateIsCheckedByDefault(t *testing.T) {
	t.Setenv("PGSSLMODE", "")
	for url, want := range map[string]string{
		"postgres://a.example.com,b.example.com/d":    "a.example.com b.example.com",
		"host=a.example.com dbname=d":                 "a.example.com",
		"postgres://a.example.com/d?sslmode=prefer":   "unchecked plain",
		"postgres://127.0.0.1,localhost/d":            "unchecked plain unchecked plain",
		"postgres://a.example.com/d?sslmode=disable":  "plain",
		"host=/run/postgresql,a.example.com dbname=d": "plain a.example.com",
	} {
		p := testkit.Must(newPool(url, time.Second)) // it does not connect yet
		c := p.conns.Config().ConnConfig
		p.close()
		var tries []string
		for _, f := range append([]*pgconn.FallbackConfig{{TLSConfig: c.TLSConfig}}, c.Fallbacks...) {
			switch {
			case f.TLSConfig == nil:
				tries = append(tries, "plain")
			case f.TLSConfig.InsecureSkipVerify:
				tries = append(tries, "unchecked")
			default:
				tries = append(tries, f.TLSConfig.ServerName)
			}
		}
		storetest.Equal(t, url, strings.Join(tries, " "), want)
	}
}
