package vouchers

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// StartOpenSSL returns an authority whose replies are those of openssl ts. The
// hash by which they name their certificate is "sha1" or "sha256".
func StartOpenSSL(t testing.TB, certificateHash string) *Authority {
	openssl, a, dir := testkit.Tool(t, "openssl"), newAuthority(t, nil, false), t.TempDir()
	writePEM(t, filepath.Join(dir, "cert.pem"), "CERTIFICATE", a.certificate.Raw)
	writePEM(t, filepath.Join(dir, "key.pem"), "PRIVATE KEY", testkit.Must(x509.MarshalPKCS8PrivateKey(a.key)))
	testkit.WriteFile(t, filepath.Join(dir, "tsa.cnf"), "[tsa]\ndefault_tsa = test\n[test]\nserial = serial\nsigner_cert = cert.pem\n"+
		"signer_key = key.pem\nsigner_digest = sha256\ndefault_policy = 1.2.3.4\ndigests = sha256\naccuracy = secs:1\n"+
		"ess_cert_id_alg = "+certificateHash+"\n")
	var serial sync.Mutex
	a.start(t, func(w http.ResponseWriter, r *http.Request) {
		serial.Lock()
		defer serial.Unlock()
		query, _ := io.ReadAll(r.Body)
		cmd := exec.CommandContext(r.Context(), openssl, "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "/dev/stdin")
		cmd.Dir, cmd.Stdin = dir, bytes.NewReader(query)
		reply, err := cmd.Output()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/timestamp-reply")
		_, _ = w.Write(reply)
	})
	return a
}

// A Litewitness is a running litewitness.
type Litewitness struct {
	URL, Name string
	// Key is the verifier key as it logs that.
	Key string

	t  testing.TB
	db string
}

// StartLitewitness returns one that knows no log yet.
func StartLitewitness(t testing.TB, name string) *Litewitness {
	program, dir := testkit.Tool(t, "litewitness"), t.TempDir()
	address := testkit.FreeAddress().String()
	w := &Litewitness{URL: "http://" + address, Name: name, t: t, db: filepath.Join(dir, "witness.db")}
	socket, fingerprint := startAgent(t)
	log := testkit.Must(os.Create(filepath.Join(dir, "log")))
	defer log.Close()
	cmd := exec.CommandContext(t.Context(), program, "-name", name, "-db", w.db, "-ssh-agent", socket, "-key", fingerprint, "-listen", address)
	cmd.Stderr = log
	testkit.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		logged := testkit.Must(os.ReadFile(log.Name()))
		if match := regexp.MustCompile(`vkey="?([^"\s]+)(?s:.*)listening`).FindSubmatch(logged); match != nil {
			if conn, err := net.Dial("tcp", address); err == nil {
				conn.Close()
				w.Key = string(match[1])
				return w
			}
		}
		if time.Now().After(deadline) {
			t.Fatalf("litewitness did not start:\n%s", logged)
		}
	}
}

// startAgent serves one new key, as litewitness takes its key from an SSH agent.
func startAgent(t testing.TB) (socket, fingerprint string) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	testkit.OK(t, err)
	keys := agent.NewKeyring()
	testkit.OK(t, keys.Add(agent.AddedKey{PrivateKey: private}))
	dir := testkit.Must(os.MkdirTemp("", "agent")) // a socket's path must be short
	listener := testkit.Must(net.Listen("unix", filepath.Join(dir, "socket")))
	t.Cleanup(func() {
		listener.Close()
		os.RemoveAll(dir)
	})
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = agent.ServeAgent(keys, conn) // it ends when litewitness does
		}
	}()
	return listener.Addr().String(), ssh.FingerprintSHA256(testkit.Must(ssh.NewPublicKey(public)))
}

// Settings returns its table for a configuration.
func (w *Litewitness) Settings() string { return witnessSettings(w.URL, w.Key) }

// Register has it accept the checkpoints of an origin that a key has signed.
func (w *Litewitness) Register(origin, verifierKey string) {
	w.t.Helper()
	for _, args := range [][]string{{"add-log"}, {"add-key", "-key", verifierKey}} {
		cmd := exec.CommandContext(w.t.Context(), testkit.Tool(w.t, "witnessctl"), append(args, "-db", w.db, "-origin", origin)...)
		if out, err := cmd.CombinedOutput(); err != nil {
			w.t.Fatalf("witnessctl %s: %v\n%s", args[0], err, out)
		}
	}
}
