package postgres

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAURLOfPsqlsWorksOrItsParameterIsNamed(t *testing.T) {
	url := pgtest.Shared(t).NewDatabase().URL(pgtest.Owner)
	for more, named := range map[string]string{
		"gssencmode=disable&keepalives=1&keepalives_idle=30&client_encoding=auto&requiressl=0&hostaddr=": "", "hostaddr=127.0.0.1&host=db.invalid": "",
		"gssencmode=require": "gssencmode", "sslcrl=/etc/crl": "sslcrl", "colour=red": `"colour"`,
	} {
		p, err := newPool(url+"&"+more, time.Minute)
		if err == nil {
			err = p.exec(t.Context(), "SELECT 1")
			p.close()
		}
		if (named == "") != (err == nil) || (err != nil && !strings.Contains(err.Error(), named)) {
			t.Errorf("%s: %v", more, err)
		}
	}
	p := testkit.Must(newPool("postgres:///db?hostaddr=192.0.2.1", time.Minute)) // it does not connect
	defer p.close()
	if c := p.conns.Config().ConnConfig; c.Host != "192.0.2.1" || c.TLSConfig.InsecureSkipVerify {
		t.Errorf("a hostaddr alone gives the host %s", c.Host)
	}
}

type connTo struct {
	net.Conn
	peer net.IP
}

func (c connTo) RemoteAddr() net.Addr { return &net.TCPAddr{IP: c.peer} }

func TestPlainTextOnOurOwnLegIsFound(t *testing.T) {
	far := connTo{peer: net.IPv4(192, 0, 2, 1)}
	if !isExposed(far) || isExposed(tls.Client(far, nil)) || isExposed(connTo{peer: net.IPv6loopback}) {
		t.Error("only plain text to another machine is exposed")
	}
}
