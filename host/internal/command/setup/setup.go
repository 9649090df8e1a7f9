// Package setup has the files with which a new server starts.
package setup

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

// The identities that it makes.
const (
	Notary = "notary"
	Signer = "release"
)

// TrialDays is how long its own TLS certificate lasts.
const TrialDays = 90

// Backends has the settings that each one needs.
func Backends() map[string][]string {
	return map[string][]string{
		"softhsm": nil, "pem": nil, "pkcs11": {"module", "token", "pin_source"},
		"awskms": {"region"}, "gcpkms": {"key_ring"}, "azurekv": {"url"}, "vault": {"address"},
	}
}

// A Plan says what the server is to be.
type Plan struct {
	// Dir is absolute, and Address is HOST:PORT as runners reach it.
	Dir, Address string
	Plugin       string
	Settings     map[string]string
	Env          []string
	// NotaryInFile keeps the notary's key in a PEM file, whatever the plugin.
	NotaryInFile bool
	// TLSCert and TLSKey are absolute, or empty for a trial certificate.
	TLSCert, TLSKey string
}

// A File is one to write into the folder. Only its owner may read it.
type File struct{ Name, Text string }

// NewToken returns a bearer token, and its SHA-256.
func NewToken() (token, sum string) {
	token = "sealhost_" + rand.Text() + rand.Text()
	return token, fmt.Sprintf("%x", sha256.Sum256([]byte(token)))
}

// Quote makes one word of a text, for a shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

const configuration = `# Written by sealhost init. Add each new identity to the callers that are to use it.
[registry]
dir = %q

%s
[audit]
dir = %q
identity = %q

[server]
listen = %q
url = %q
tls_cert = %q
tls_key = %q

[[server.caller]]
name = "admin"
identities = ["*"]
actions = ["admin", "audit"]
token_sha256 = %q

[[server.caller]]
name = "ci"
identities = [%q, "%[10]s-*"]
actions = ["sign", "audit_own"]
token_sha256 = %q
`

// Files returns them all, with the configuration last.
func (p Plan) Files() (files []File, err error) {
	host, port, err := net.SplitHostPort(strings.ToLower(p.Address))
	number, bad := strconv.ParseUint(port, 10, 16)
	if err != nil || bad != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified() {
		return nil, interceptor.Errorf(interceptor.Invalid, "%.200q is no address at which runners reach a server",
			p.Address).WithHint("write it like sign.example.com:8470")
	}
	listen, url, trust := ":"+port, "https://"+p.Address, ""
	if host == "localhost" {
		listen = "127.0.0.1:" + port
	} else if net.ParseIP(host).IsLoopback() {
		listen = p.Address
	}
	in := func(name string) string { return filepath.Join(p.Dir, name) }
	if p.TLSCert == "" {
		if files, err = trialTLS(host); err != nil {
			return nil, err
		}
		trust = "export SEALHOST_CA_CERT=" + Quote(in("tls.crt")) + "\n"
	}
	var sums []string
	for _, caller := range []string{"admin", "ci"} {
		token, sum := NewToken()
		env := fmt.Sprintf("export SEALHOST_SERVER=%s\nexport SEALHOST_TOKEN_SOURCE=%s\n%s",
			Quote(url), Quote("file:"+in(caller+".token")), trust)
		sums = append(sums, sum)
		files = append(files, File{caller + ".token", token + "\n"}, File{caller + ".env", env})
	}
	if module := findModule(); module != "" {
		files = append(files, File{"java.cfg", fmt.Sprintf("name = sealhost\nlibrary = %q\n", module)})
	}
	text := fmt.Sprintf(configuration, in(".aes/keys"), p.interceptors(), in(".aes/audit"), Notary, listen, url,
		cmp.Or(p.TLSCert, in("tls.crt")), cmp.Or(p.TLSKey, in("tls.key")), sums[0], Signer, sums[1])
	return append(files, File{"config.toml", text}), nil
}

func (p Plan) interceptors() string {
	list := func(items ...string) string { return strings.ReplaceAll(fmt.Sprintf("%q", items), `" "`, `", "`) }
	const table = "[[interceptor]]\nname = %q\nplugin = %q\nidentities = %s\n"
	var text strings.Builder
	if p.NotaryInFile {
		fmt.Fprintf(&text, table+"\n", "file", "pem", list(Notary))
	}
	env, settings := p.Env, ""
	for _, name := range slices.Sorted(maps.Keys(p.Settings)) {
		settings += fmt.Sprintf("config.%q = %q\n", name, p.Settings[name])
		if variable, ok := strings.CutPrefix(p.Settings[name], "env:"); ok {
			env = append(env, variable)
		}
	}
	fmt.Fprintf(&text, table+"env = %s\n%s", "keys", p.Plugin, list("*"), list(env...), settings)
	return text.String()
}

// findModule returns the path of our own PKCS#11 module, or "".
func findModule() string {
	program, _ := os.Executable()
	program, _ = filepath.EvalSymlinks(program)
	for _, dir := range []string{".", "../lib/sealhost"} {
		path := filepath.Join(filepath.Dir(program), dir, "libsealhost.so")
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

func trialTLS(host string) ([]File, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sealhost trial"}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 0, TrialDays),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.DNSNames, template.IPAddresses = nil, []net.IP{ip}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "the address: %w", err)
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return []File{
		{"tls.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))},
		{"tls.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))},
	}, err
}
