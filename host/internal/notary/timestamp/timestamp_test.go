package timestamp_test

import (
	"bytes"
	"crypto/x509"
	"math/big"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/notaryproject/tspclient-go"

	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
	"github.com/sealhost/sealhost/testdata/vouchers"
)

var data = []byte("a note\n")

func ask(t testing.TB, a *vouchers.Authority) ([]byte, error) {
	return (&timestamp.Authority{URL: a.URL, RootsFile: a.Root}).Stamp(t.Context(), data)
}

func inBothForms(t *testing.T, test func(t *testing.T, firstForm bool)) {
	t.Parallel()
	t.Run("RFC 3161", func(t *testing.T) { test(t, true) })
	t.Run("RFC 5816", func(t *testing.T) { test(t, false) })
}

func TestAStampOutlivesItsCertificate(t *testing.T) {
	inBothForms(t, func(t *testing.T, firstForm bool) {
		then := time.Now().UTC().AddDate(-2, 0, 0).Truncate(time.Second)
		a := vouchers.StartAuthority(t, vouchers.AuthorityOptions{
			FirstForm:   firstForm,
			Certificate: func(c *x509.Certificate) { c.NotAfter = then.AddDate(1, 0, 0) },
			Info:        func(info *tspclient.TSTInfo) { info.GenTime = then },
		})
		stamp := testkit.Must(timestamp.Check(testkit.Must(ask(t, a)), data, testkit.Must(timestamp.ReadRoots(a.Root))))
		hosttest.Equal(t, "the time, with its accuracy", stamp.By, then.Add(time.Second))
		hosttest.Equal(t, "the authority", stamp.Authority, "CN=test authority")
	})
}

func TestAStampWithPSSAndAnAttributeCertificate(t *testing.T) {
	inBothForms(t, func(t *testing.T, firstForm bool) {
		reply := testkit.Must(ask(t, vouchers.StartAuthority(t, vouchers.AuthorityOptions{FirstForm: firstForm, PSS: true})))
		reply[len(reply)-1]++
		_, err := timestamp.Check(reply, data, nil)
		testkit.ErrorHas(t, err, "does not verify")
	})
}

func TestABadReplyIsRefused(t *testing.T) {
	type options = vouchers.AuthorityOptions
	inBothForms(t, func(t *testing.T, firstForm bool) {
		for _, c := range []struct {
			opts options
			want string
		}{
			{options{Info: func(i *tspclient.TSTInfo) { i.Nonce = big.NewInt(1) }}, "nonce"},
			{options{Info: func(i *tspclient.TSTInfo) { i.Nonce = nil }}, "nonce"},
			{options{Info: func(i *tspclient.TSTInfo) { i.MessageImprint.HashedMessage[0]++ }}, "not the time stamp of this"},
			{options{Certificate: func(c *x509.Certificate) { c.ExtraExtensions = nil }}, "extended key usage"},
			{options{Certificate: func(c *x509.Certificate) { c.ExtraExtensions[0].Critical = false }}, "critical"},
			{options{Certificate: func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }}, "expired"},
		} {
			c.opts.FirstForm = firstForm
			_, err := ask(t, vouchers.StartAuthority(t, c.opts))
			hosttest.WantError(t, err, interceptor.Unavailable, c.want)
		}
		a := vouchers.StartAuthority(t, options{FirstForm: firstForm})
		a.Root = vouchers.StartAuthority(t, options{}).Root
		_, err := ask(t, a)
		hosttest.WantError(t, err, interceptor.Unavailable, "unknown authority")
	})
}

func TestAChangedTimeDoesNotVerify(t *testing.T) {
	inBothForms(t, func(t *testing.T, firstForm bool) {
		then := time.Now().UTC().AddDate(-1, 0, 0)
		reply := testkit.Must(ask(t, vouchers.StartAuthority(t, vouchers.AuthorityOptions{
			FirstForm: firstForm, Info: func(info *tspclient.TSTInfo) { info.GenTime = then },
		})))
		testkit.Must(timestamp.Check(reply, data, nil))
		const layout = "20060102150405Z"
		backdated := bytes.Replace(reply, []byte(then.Format(layout)), []byte(then.Add(-time.Hour).Format(layout)), 1)
		resigned := bytes.Clone(reply)
		resigned[len(resigned)-1]++
		for _, changed := range [][]byte{backdated, resigned} {
			_, err := timestamp.Check(changed, data, nil)
			hosttest.WantError(t, err, interceptor.Unavailable, "does not verify")
		}
	})
}

func TestNoChangedByteMovesTheTime(t *testing.T) {
	inBothForms(t, func(t *testing.T, firstForm bool) {
		a := vouchers.StartAuthority(t, vouchers.AuthorityOptions{FirstForm: firstForm})
		reply, roots := testkit.Must(ask(t, a)), testkit.Must(timestamp.ReadRoots(a.Root))
		good := testkit.Must(timestamp.Check(reply, data, roots))
		for i := range reply {
			changed := bytes.Clone(reply)
			changed[i] ^= 1 << (i % 8)
			if stamp, err := timestamp.Check(changed, data, roots); err == nil && !stamp.By.Equal(good.By) {
				t.Errorf("with byte %d changed, the time is %v", i, stamp.By)
			}
			if _, err := timestamp.Check(reply[:i], data, roots); err == nil {
				t.Errorf("the first %d bytes verify", i)
			}
		}
	})
}

func TestAnAnswerThatIsNoStamp(t *testing.T) {
	t.Parallel()
	a := vouchers.StartAuthority(t, vouchers.AuthorityOptions{})
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a redirect was followed") }))
	defer elsewhere.Close()
	body := func(b []byte) vouchers.Fault {
		return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) { _, _ = w.Write(b) }
	}
	for want, fault := range map[string]vouchers.Fault{
		"answers 502":           vouchers.Down,
		"not an RFC 3161 reply": body([]byte("<html>")),
		"rejected":              body([]byte{0x30, 5, 0x30, 3, 2, 1, 2}),
		"larger than the limit": body(make([]byte, 1<<20)),
		"nonce":                 body(testkit.Must(ask(t, a))),
		"redirect": func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		},
	} {
		a.Fail(fault)
		_, err := ask(t, a)
		hosttest.WantError(t, err, interceptor.Unavailable, want)
	}
	testkit.WriteFile(t, a.Root, "no certificate")
	_, err := ask(t, a)
	hosttest.WantError(t, err, interceptor.Invalid, "found no X.509 certificate")
}

func FuzzCheck(f *testing.F) {
	for _, firstForm := range []bool{true, false} {
		f.Add(testkit.Must(ask(f, vouchers.StartAuthority(f, vouchers.AuthorityOptions{FirstForm: firstForm}))))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		if _, err := timestamp.Check(reply, data, x509.NewCertPool()); err == nil {
			t.Error("a stamp verifies with no root")
		}
	})
}
