package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const useGitAndOpenSSH = `
	mkdir $ID && cd $ID
	sealhost key show $ID --format ssh > key.pub
	echo "me@example.com $(cat key.pub)" > allowed
	git init -q
	git config user.name Me && git config user.email me@example.com
	git config gpg.format ssh && git config user.signingkey "$PWD/key.pub" && git config gpg.ssh.allowedSignersFile "$PWD/allowed"
	sealhost ssh-agent --identity $ID -- sh -ec '
		git commit -q -S --allow-empty -m first
		git tag -s -m first v1
		ssh-keygen -Y sign -n file -f key.pub allowed
		ssh-keygen -q -t ed25519 -N "" -f user
		ssh-keygen -Us key.pub -I alice@laptop -n alice,deploy -z 7 -V +1h user.pub'
	git verify-commit HEAD
	git verify-tag v1
	ssh-keygen -Y verify -f allowed -I me@example.com -n file -s allowed.sig < allowed
	ssh-keygen -L -f user-cert.pub | grep -F "$(ssh-keygen -l -f key.pub | cut -d' ' -f2)"`

func TestGitAndOpenSSHSignThroughTheAgent(t *testing.T) {
	testkit.Tool(t, "git")
	testkit.Tool(t, "ssh-keygen")
	atEachDesk(t, func(t *testing.T, d *desk) {
		for _, algorithm := range everyKind {
			identity := d.newKey(algorithm)
			if algorithm == interceptor.RSAPSS {
				d.shFails(useGitAndOpenSSH, "SHA-512 with PKCS#1 v1.5 padding was asked for", "pinned with RSA-PSS-SHA256", "--algorithm RSA-PSS-SHA256,RSA-PKCS1-SHA512")
				d.wantSigned(identity)
				continue
			}
			wantPhrases(t, d.sh(useGitAndOpenSSH), `Good "git" signature for me@example.com`, `Good "file" signature`, "Signing CA")
			const git = `ssh signature in namespace "git" of sha512:[0-9a-f]{128}`
			d.wantSigned(identity, git, git,
				`ssh signature in namespace "file" of sha512:`+d.sh(`sha512sum < $ID/allowed`)[:128],
				`ssh user certificate "alice@laptop" serial 7 key SHA256:\S+ valid until 2\S+ for "alice,deploy"`)
		}
	})
}

func TestAgentEndsAsItsCommandDoes(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.run("key", "generate", "k")
	d.env = append(d.env, "SSH_AGENT_PID=1", "SSH_AUTH_SOCK=/nowhere")
	socket := strings.TrimSpace(d.exits(42, "ssh-agent", "-i", "k", "--", "sh", "-c", `test -S "$SSH_AUTH_SOCK" && echo $SSH_AUTH_SOCK $SSH_AGENT_PID && exit 42`))
	if strings.Contains(socket, " ") {
		t.Errorf("the command got another agent's process ID: %s", socket)
	}
	if _, err := os.Stat(filepath.Dir(socket)); !os.IsNotExist(err) {
		t.Errorf("the socket's folder is left: %v", err)
	}
	d.exits(128+int(syscall.SIGKILL), "ssh-agent", "-i", "k", "sh", "-c", "kill -9 $$")
	d.says(exitNoCommand, "cannot run the command", "ssh-agent", "-i", "k", "--", "no-such-command")
	d.write("plain", "")
	d.says(exitCannotRun, "permission denied", "ssh-agent", "-i", "k", "--", "./plain")
	wantPhrases(t, d.sh("echo piped | sealhost ssh-agent -i k -- cat"), "piped")

	d.says(exitUsage, "identity", "ssh-agent", "--", "true")
	d.says(exitUsage, "nobody", "ssh-agent", "-i", "k", "-i", "nobody", "--", "true")
	d.says(exitUsage, "plain is there already, and is not a socket", "ssh-agent", "-i", "k", "--socket", "plain", "--", "true")
	d.shFails(`sealhost ssh-agent -i k --socket taken -- sealhost ssh-agent -i k --socket taken -- true`, "remove taken")
	d.read("plain")
}

// startAgent returns a running agent, and the first line that it or its command printed.
func (d *desk) startAgent(args ...string) (*exec.Cmd, string) {
	cmd := d.command(append([]string{"ssh-agent"}, args...)...)
	log := testkit.Must(os.Create(d.path("agent.log")))
	defer log.Close()
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setsid: true} // away from the test's terminal
	out := testkit.Must(cmd.StdoutPipe())
	testkit.OK(d.t, cmd.Start())
	d.t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		d.t.Fatalf("%v\n%s", err, d.read("agent.log"))
	}
	return cmd, strings.TrimSpace(line)
}

func TestAgentPassesSignalsOnAndServesToTheEnd(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "ssh-add")
	d := newLocalDesk(t)
	d.sh("sealhost key generate k && sealhost key show k --format ssh > key.pub")
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
		cmd, _ := d.startAgent("-i", "k", "--", "sh", "-c",
			fmt.Sprintf(`trap 'ssh-add -T key.pub && exit 7' %d; echo ready; for i in $(seq 600); do sleep 0.05; done`, sig))
		testkit.OK(t, cmd.Process.Signal(sig))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
			t.Errorf("after %v: %v\n%s", sig, err, d.read("agent.log"))
		}
	}
}

// A shell starts its background jobs so, and nohup does the same for SIGHUP.
func TestAgentLeavesIgnoredSignalsIgnored(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	d.run("key", "generate", "k")
	d.sh(`trap '' INT HUP; sealhost ssh-agent -i k -- sh -c 'kill -INT $$; kill -HUP $$'`)
}

func TestAgentWithoutACommand(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "ssh-add")
	d := newLocalDesk(t)
	d.sh(`for id in a b hidden; do sealhost key generate $id; sealhost key show $id --format ssh > $id.pub; done
		ssh-keygen -q -t ed25519 -N "" -f own`)
	cmd, line := d.startAgent("-i", "a", "-i", "b,a")
	socket := strings.TrimPrefix(line, "export SSH_AUTH_SOCK=")
	for path, want := range map[string]os.FileMode{socket: 0o600, filepath.Dir(socket): 0o700} {
		if got := testkit.Must(os.Stat(path)).Mode().Perm(); got != want {
			t.Errorf("%s has the mode %v", path, got)
		}
	}
	d.env = append(d.env, "SSH_AUTH_SOCK="+socket)
	for _, change := range []string{"own", "-d a.pub", "-T hidden.pub"} {
		d.shFails("ssh-add " + change)
	}
	conn := testkit.Must(net.Dial("unix", socket))
	defer conn.Close() // still open when the agent ends
	client := agent.NewClient(conn)
	if client.Lock([]byte("SECRET")) == nil {
		t.Error("the agent locks")
	}
	if client.RemoveAll() == nil {
		t.Error("the agent removes its keys")
	}
	if got := d.sh("ssh-add -L"); got != d.read("a.pub")+d.read("b.pub") {
		t.Errorf("the agent offers:\n%s", got)
	}

	old := testkit.Must(client.List())[0]
	d.sh("sealhost key rotate a --generate; sealhost key revoke b; sealhost key show a --format ssh > a.pub; ssh-add -T a.pub")
	if _, err := client.Sign(old, []byte("data")); err == nil {
		t.Error("a retired key signs")
	}
	d.shFails("ssh-add -T b.pub")

	testkit.OK(t, cmd.Process.Signal(syscall.SIGTERM))
	testkit.OK(t, cmd.Wait())
	if _, err := os.Stat(socket); !os.IsNotExist(err) {
		t.Errorf("the socket is left: %v", err)
	}
	wantPhrases(t, d.read("agent.log"), "does not add keys", "does not remove keys", "does not lock", "does not offer the key SHA256:", `"b" is revoked`)
}

func TestAgentRecordsARefusalOnlyWhenTheKeyIsAskedToSign(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "ssh-add")
	d := newLocalDesk(t)
	d.sh(`for id in a b; do sealhost key generate $id; sealhost key show $id --format ssh > $id.pub; done`)
	d.sh(`sealhost ssh-agent -i b -i a -- sh -ec '
		sealhost key revoke b; ssh-add -l; ssh-add -T a.pub
		if ssh-add -T b.pub; then exit 1; fi'`)
	log := d.run("audit", "log")
	if got := strings.Count(log, "refused"); got != 1 {
		t.Errorf("the chain has %d refusals, want 1:\n%s", got, log)
	}
	wantPhrases(t, log, `refused b blob "ssh data sha256:`)
}

func TestAgentHoldsRSAFlagsAgainstThePin(t *testing.T) {
	t.Parallel()
	d := newLocalDesk(t)
	_, line := d.startAgent("-i", d.newKey(interceptor.RSAPKCS1))
	conn := testkit.Must(net.Dial("unix", strings.TrimPrefix(line, "export SSH_AUTH_SOCK=")))
	defer conn.Close()
	client, data := agent.NewClient(conn), []byte("data")
	key := testkit.Must(client.List())[0]
	signature := testkit.Must(client.SignWithFlags(key, data, agent.SignatureFlagRsaSha256))
	if signature.Format != ssh.KeyAlgoRSASHA256 {
		t.Errorf("the format is %s", signature.Format)
	}
	testkit.OK(t, key.Verify(data, signature))
	for _, flags := range []agent.SignatureFlags{0, agent.SignatureFlagRsaSha512} {
		if _, err := client.SignWithFlags(key, data, flags); err == nil {
			t.Errorf("it signs with the flags %d", flags)
		}
	}
	wantPhrases(t, d.read("agent.log"), "SHA-1 with", "SHA-512 with", "pinned with RSA-PKCS1-SHA256")
}
