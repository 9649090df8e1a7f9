package pubfile

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// newShell returns a shell in a folder with the keys ec, ed and rsa, and with a
// certificate for ec that rsa issued.
func newShell(t *testing.T) func(script string) []byte {
	testkit.Tool(t, "openssl")
	testkit.Tool(t, "ssh-keygen")
	dir := t.TempDir()
	run := func(script string) []byte {
		t.Helper()
		var stderr bytes.Buffer
		cmd := exec.Command("sh", "-ec", `b64() { openssl base64 -A; }; url() { b64 | tr +/ -_ | tr -d =; }
			x() { tail -c 64 ec.der | head -c 32; }; y() { tail -c 32 ec.der; }; n() { tail -c 261 rsa.der | head -c 256; }
			flat() { awk '{printf "%s\\n", $0}' $1; }
			`+script)
		cmd.Dir, cmd.Stderr = dir, &stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, &stderr)
		}
		return out
	}
	run(`openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ec
		openssl genpkey -algorithm ed25519 -out ed
		openssl genrsa -out rsa 2048
		for k in ec ed rsa; do openssl pkey -in $k -pubout -out $k.pem; openssl pkey -in $k -pubout -outform DER -out $k.der; done
		openssl req -x509 -key rsa -subj /CN=ca -out ca.crt
		openssl req -new -key ec -subj /CN=ec -out ec.csr
		openssl x509 -req -in ec.csr -CA ca.crt -CAkey rsa -set_serial 2 -out ec.crt
		ssh-keygen -y -f ec > ec.pub`)
	return run
}

func TestOneKeyInEveryForm(t *testing.T) {
	t.Parallel()
	run := newShell(t)
	for name, scripts := range map[string][]string{
		"ec": {
			"cat ec.pem", "cat ec.der", "b64 < ec.der", "b64 < ec.pem", "od -An -v -tx1 ec.der", "flat ec.pem",
			"cat ec.crt", "cat ec.crt ca.crt", "cat ca.crt ec.crt", "cat ca.crt ec.pem", "cat ec.csr",
			"openssl x509 -in ec.crt -outform DER", "openssl x509 -in ec.crt -text -addtrust codeSigning",
			"openssl req -in ec.csr -outform DER",
			"openssl crl2pkcs7 -nocrl -certfile ca.crt -certfile ec.crt", "openssl crl2pkcs7 -nocrl -certfile ec.crt -outform DER",
			"cat ec.pub", `echo me@example.com 'namespaces="git"' $(cat ec.pub) a comment`, "ssh-keygen -e -f ec.pub",
			"ssh-keygen -q -s rsa -I me ec.pub; cat ec-cert.pub",
			`printf '{"kty": "EC", "crv": "P-256", "x": "%s", "y": "%s"}' $(x | url) $(y | url)`,
			`printf '{"keys": [{"kty": "EC", "crv": "P-256", "x": "%s", "y": "%s"}]}' $(x | url) $(y | url)`,
			`printf '{"key": {"kty": "EC-HSM", "crv": "P-256", "d": null, "n": null, "x": "%s", "y": "%s"}}' $(x | b64) $(y | b64)`,
			`printf '{"KeyId": "k", "PublicKey": "%s"}' $(b64 < ec.der)`,
			`printf '{"data": {"type": "ecdsa-p256", "keys": {"1": {"public_key": "%s"}}}}' "$(flat ec.pem)"`,
		},
		"rsa": {"openssl rsa -in rsa -RSAPublicKey_out", "openssl rsa -in rsa -RSAPublicKey_out -outform DER", "cat ca.crt"},
		"ed": {
			"printf MCowBQYDK2VwAyEA; tail -c 32 ed.der | b64",
			`printf '{"data": {"type": "ed25519", "keys": {"1": {"public_key": "%s"}}}}' $(tail -c 32 ed.der | b64)`,
		},
	} {
		want := run("cat " + name + ".der")
		for _, script := range scripts {
			if key, err := Parse(run(script)); err != nil {
				t.Errorf("%s: %v", script, err)
			} else if !bytes.Equal(key.SPKI, want) {
				t.Errorf("%s: got another key", script)
			}
		}
	}
	for script, want := range map[string]interceptor.Algorithm{
		"cat rsa.pem": "",
		`printf '{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": "%s"}' $(n | url)`:        interceptor.RSAPKCS1,
		`printf '{"algorithm": "RSA_SIGN_PSS_2048_SHA512", "pem": "%s"}' "$(flat rsa.pem)"`: interceptor.RSAPSSSHA512,
		`printf '{"algorithm": "RSA-PKCS1-SHA384", "public_key": "%s"}' "$(flat rsa.pem)"`:  interceptor.RSAPKCS1SHA384,
	} {
		if got := testkit.Must(Parse(run(script))).Algorithm; got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

// Each refusal says what the file is, and the command in its hint converts it.
func TestOtherFilesAreNamed(t *testing.T) {
	t.Parallel()
	run := newShell(t)
	for _, c := range []struct{ script, want, flags string }{
		{"cat ec.pem ec", "private key", ""},
		{"openssl pkey -in ec -outform DER", "private key", ""},
		{"openssl rsa -in rsa -traditional -outform DER", "private key", ""},
		{"ssh-keygen -q -t ed25519 -N '' -f id; cat id", "private key", ""},
		{"openssl pkcs12 -export -inkey ec -in ec.crt -passout pass:", "PKCS#12", " -passin pass:"},
		{"openssl ec -in ec -pubout -conv_form compressed", "compressed", ""},
		{"openssl ec -in ec -pubout -param_enc explicit", "curve's parameters", ""},
		{"openssl genpkey -algorithm RSA-PSS -pkeyopt rsa_keygen_bits:2048 | openssl pkey -pubout", "RSA-PSS", ""},
		{"openssl req -x509 -key ec -subj /CN=old -set_serial -5", "rule of X.509", ""},
		{`echo '{"kty": "OKP", "crv": "Ed25519", "x": "AA", "d": "AA"}'`, "private key", "none"},
		{"cat ec.pem ed.pem", "found 2 public keys", "none"},
		{"cat ec.pub; ssh-keygen -y -f rsa", "found 2 public keys", "none"},
		{`echo '{"keys": [{}, {}]}'`, "has 2 keys", "none"},
		{"head -2 ec.pem", "cut short", "none"},
		{"openssl rand -base64 32", "32 bare bytes", "none"},
		{"true", "no public key", "none"},
	} {
		_, err := Parse(run("umask 077; (" + c.script + ") > FILE; cat FILE"))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %s", c.script, err, c.want)
			continue
		}
		if _, command, _ := strings.Cut(interceptor.HintOf(err), " with: "); c.flags != "none" {
			if _, err := Parse(run(command + c.flags)); err != nil {
				t.Errorf("%s, then %s: %v", c.script, command, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("MCowBQYDK2VwAyEA11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo="))
	f.Add([]byte("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea"))
	f.Add([]byte(`{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}]}`))
	f.Add([]byte("\x30\x06\x02\x01\x00\x02\x01\x03"))
	f.Fuzz(func(t *testing.T, file []byte) {
		key, err := Parse(file)
		if interceptor.KindOf(err) == interceptor.Unavailable {
			t.Fatalf("a bad file reads as an outage: %v", err)
		}
		if err == nil && !bytes.Equal(testkit.Must(Parse(key.SPKI)).SPKI, key.SPKI) {
			t.Fatal("the key reads as another")
		}
	})
}
