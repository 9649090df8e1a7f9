// Package peers starts, for one test, the services that the plugins talk to.
// Each listens on loopback and ends with the test.
//
// [StartVault] and [StartMinIO] run real programs, so their tests belong behind
// the build tag "peers". The two KMS servers run in the test's process.
package peers

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// What the servers that stand in for AWS have in common, so that one
// environment serves for several of them.
const (
	Region    = "eu-west-2"
	Account   = "111122223333"
	AccessKey = "sealhost-test"
	SecretKey = "sealhost-test-secret"
)

const startTimeout = time.Minute

// A Peer is a running service.
type Peer struct {
	// Endpoint is the service's URL.
	Endpoint string
	// Env is what a plugin needs in its environment, as NAME=value. The lists of
	// a KMS server, a Vault and a MinIO can be joined.
	Env []string
}

// Setenv puts p.Env into the test's own environment, and takes out whatever of
// the user's could lead a client to another server or other credentials.
func (p *Peer) Setenv(t testing.TB) {
	t.Helper()
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		family, _, _ := strings.Cut(name, "_")
		if family == "AWS" || family == "VAULT" || family == "BAO" || strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			t.Setenv(name, "") // restores it afterwards
			testkit.OK(t, os.Unsetenv(name))
		}
	}
	for _, pair := range p.Env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// AWS describes a server for one AWS service, such as "KMS" or "S3", that the
// test started itself. Its environment keeps the SDK from the user's files and
// the instance's metadata, and sends all other services to the same server.
func AWS(service, endpoint string) Peer {
	return Peer{Endpoint: endpoint, Env: []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey,
		"AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_REGION=" + Region,
		"AWS_ENDPOINT_URL=" + endpoint,
		"AWS_ENDPOINT_URL_" + service + "=" + endpoint,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}}
}

// run starts a server with env alone and a home of its own, and waits until a
// GET of readyURL succeeds.
func run(t testing.TB, readyURL string, env []string, tool string, args ...string) {
	t.Helper()
	cmd := exec.Command(testkit.Tool(t, tool), args...)
	home := t.TempDir()
	log, err := os.Create(filepath.Join(home, "log"))
	testkit.OK(t, err)
	defer log.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr = home, log, log
	cmd.Env = append([]string{"HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH")}, env...)
	testkit.OK(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	client := direct()
	for timeout := time.After(startTimeout); ; {
		if response, err := client.Get(readyURL); err == nil {
			response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return
			}
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-exited:
		case <-timeout:
		}
		t.Fatalf("%s did not start:\n%s", tool, testkit.Must(os.ReadFile(log.Name())))
	}
}

// direct returns a client that uses no proxy and keeps no connection.
func direct() *http.Client {
	return &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}
}

// await waits until ready reports true.
func await(t testing.TB, what string, ready func() bool) {
	t.Helper()
	for deadline := time.Now().Add(startTimeout); !ready(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
