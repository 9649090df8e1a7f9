//go:build unix

package plugins_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor/conformance"
	"github.com/sealhost/sealhost/testdata/slow"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestOpaqueExample(t *testing.T) {
	w := newWorkspace(t)
	if lines := strings.Count(string(testkit.Must(os.ReadFile("examples/kms/main.go"))), "\n"); lines >= 60 {
		t.Errorf("the example has %d lines", lines)
	}
	// With the race detector, the check's 64 MiB can take longer than the default timeout.
	w.add("kms", "command = [%q]\ntimeout = '2m'\nopaque = 'kms-hsm-hybrid'\nenv = ['KMS_SECRET']", testkit.Program("kms"))
	w.env = []string{"KMS_SECRET=one"}
	w.run("plugin check kms -i kms-prod", 2, "sealhost key pin kms-prod")
	w.run("key pin kms-prod", 0)
	w.run("plugin check kms", 0, "PASS  verify-malformed", "0 failed, 0 warned")
	w.run("certify --run-id r1 -i kms-prod", 0)
	if e := w.lastEntry(); !e.Opaque || e.Algorithm != "kms-hsm-hybrid" {
		t.Errorf("recorded %+v", e)
	}
	w.run("gate --run-id r1", 0)
	w.run("gate --run-id r1 --offline", 3, "only its interceptor can verify")
	w.env = []string{"KMS_SECRET=two"}
	w.run("gate --run-id r1", 1, "bad_signature")
}

func TestApprovalExample(t *testing.T) {
	w := newWorkspace(t)
	w.run("key generate system_id", 0)
	w.write("config.toml", fmt.Sprintf("[[interceptor]]\nname = 'approval'\ncommand = [%q]\nconfig = { approved = %q }\n", testkit.Program("approval"), w.path("approved")))
	w.run("plugin check approval", 0, "only approves or vetoes", "PASS  exit")
	w.run("certify --run-id r1", 3, "no such file")
	w.write("approved", "r11\n")
	w.run("certify --run-id r1", 1, `the run "r1" is not approved`, "hint: add it to")
	if e := w.lastEntry(); e.Outcome != audit.Refused || e.Interceptor != "approval" || e.Proof["list"] != w.path("approved") {
		t.Errorf("recorded %+v", e)
	}
	w.write("approved", "\uFEFFr1\r\n\r\nr2\r\n")
	w.run("certify --run-id r1", 0)
	w.run("gate --run-id r1", 0)
}

func TestCheckOfBundledPlugins(t *testing.T) {
	w := newWorkspace(t)
	w.write("config.toml", "registry.allow_pem = true\n")
	w.addHSM("")
	w.run("plugin check hsm", 2, "sealhost key generate")
	for name, identity := range map[string]string{"hsm": "hsm-k", "pem": "local"} {
		w.run("key generate --algorithm ECDSA-P256-SHA256 "+identity, 0)
		before := len(w.entries())
		var report conformance.Report
		out := w.run("plugin check --json "+name, 0)
		testkit.OK(t, json.Unmarshal([]byte(out), &report))
		added, recorded := len(w.entries())-before, w.lastEntry()
		// The chain has only a signature's hash, so each word in hex is held against that.
		words := regexp.MustCompile(`([0-9a-f]{2}){32,}`).FindAllString(out, -1)
		shown := slices.ContainsFunc(words, func(word string) bool {
			return recorded.Records(testkit.Must(hex.DecodeString(word)))
		})
		if !report.OK || report.Identity != identity || added != 21 || shown {
			t.Errorf("%d entries for:\n%s", added, out)
		}
	}
}

func TestCheckOfBrokenPlugins(t *testing.T) {
	w := newWorkspace(t)
	w.addMoody("moody", "fragile", "1m")
	w.addMoody("noisy", "say:hello", "1m")
	w.run("plugin check noisy", 1, `FAIL  start             the plugin printed "hello"`, "hint: the first line")
	w.run("plugin check moody", 1, "FAIL  empty-message", "the plugin ended during empty-message")
	if e := w.lastEntry(); e.Outcome != audit.Failed || !strings.Contains(e.Error, "exit status 7") {
		t.Errorf("recorded %+v", e)
	}
}

var codeBlock = regexp.MustCompile("(?s)(?:Write `([\\w.]+)`[^#]*?)??```(sh|go)\n(.*?)```")

// follow does what one section of the guide says, in an empty folder and with
// no network. It writes each Go block to the file that the text names for it.
func follow(w *workspace, heading string, path ...string) string {
	w.t.Helper()
	_, section, _ := strings.Cut(string(testkit.Must(os.ReadFile("../docs/interceptors.md"))), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var script strings.Builder
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		if block[2] == "go" {
			fmt.Fprintf(&script, "cat > %s <<'END_OF_FILE'\n%sEND_OF_FILE\n", block[1], block[3])
		} else {
			script.WriteString(block[3])
		}
	}
	testkit.Tool(w.t, "openssl")
	w.dir = w.t.TempDir()
	cmd := exec.Command("sh", "-ec", script.String())
	cmd.Dir = w.dir
	cmd.Env = append(cmd.Environ(), "SEALHOST_SRC="+testkit.Root(), "GOPROXY=off", "GOFLAGS=-ldflags=-w", "GOWORK=off", "PROJECT_ROOT=", "TRUST_ROOT=",
		"PATH="+strings.Join(append(path, testkit.Bin(), os.Getenv("PATH")), ":"))
	return expect(w.t, cmd, 0, "PASS  largest-message", "PASS  exit", "0 failed, 0 warned")
}

func TestGuide(t *testing.T) {
	slow.Test(t)
	if out := follow(newWorkspace(t), "From an empty folder"); !regexp.MustCompile(`ok\s+example.com/mysigner`).MatchString(out) {
		t.Errorf("the guide's test did not run:\n%s", out)
	}
}
