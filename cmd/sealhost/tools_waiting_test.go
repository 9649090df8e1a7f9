package main

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// newWaitingDesk returns one whose identity "prod" waits for the caller "lead".
func newWaitingDesk(t *testing.T) *desk {
	t.Parallel()
	d := newLocalDesk(t)
	d.keeper = newWorkspace(t)
	d.keeper.allowCaller()
	d.keeper.configure("[[server.caller]]\nname = \"lead\"\nidentities = [\"*\"]\nactions = [\"approve\"]\n" + d.keeper.run("token", "lead.token"))
	d.keeper.configure("[[approval]]\nidentities = [\"prod\"]\napprovers = [\"lead\"]\nquorum = 1\nexpires = \"1h\"")
	d.useServer(`, wait_for_approval = "5m"`)
	d.newNamedKey("prod", interceptor.Ed25519)
	d.sh(`sealhost key show prod --format ssh > key.pub`)
	return d
}

// awaitIn returns the first group of a pattern, once a file has it.
func (d *desk) awaitIn(file, pattern string) string {
	return (&serving{t: d.t, log: d.path(file)}).await(pattern)
}

const approversRun = `approvers run: sealhost approval approve (\S+)`

func TestAWaitForApprovalShowsUnderTheAgent(t *testing.T) {
	testkit.Tool(t, "ssh-keygen")
	d := newWaitingDesk(t)
	cmd, _ := d.startAgent("-i", "prod", "--", "sh", "-c", "echo ready; ssh-keygen -Y sign -n file -f key.pub key.pub")
	d.keeper.run("approval", "approve", d.awaitIn("agent.log", approversRun), "--server", d.url, "--token-source", "file:"+d.keeper.path("lead.token"))
	testkit.OK(t, cmd.Wait())
	d.wantSigned("prod", `ssh signature in namespace "file" .*`)
}

const signForCosign = `sigstore-kms-sealhost v1 '{"initOptions": {"keyResourceID": "prod"%s}, "methodName": "signMessage", "signMessage": {"signOptions": {}}}' < key.pub`

func TestNobodyWaitsForAToolThatHasLeft(t *testing.T) {
	testkit.Tool(t, "ssh-keygen")
	d := newWaitingDesk(t)
	_, export := d.startAgent("-i", "prod")
	for subject, tool := range map[string]struct{ script, log string }{
		"ssh signature": {export + "; exec ssh-keygen -Y sign -n file -f key.pub key.pub", "agent.log"},
		"cosign blob":   {fmt.Sprintf(signForCosign, "") + " 2>> cosign.log & wait", "cosign.log"},
	} {
		testkit.OK(t, os.WriteFile(d.path("cosign.log"), nil, 0o600))
		cmd := d.script(tool.script)
		testkit.OK(t, cmd.Start())
		d.awaitIn(tool.log, approversRun)
		_, _ = cmd.Process.Kill(), cmd.Wait()
		d.awaitIn(".aes/audit/audit_chain.jsonl", `("subject":"`+subject+`)`) // the entry of its failure
	}
	d.wantSigned("prod")
}

func TestCosignsDeadlineIsNamed(t *testing.T) {
	d := newWaitingDesk(t)
	deadline := fmt.Sprintf(`, "ctxDeadline": %q`, time.Now().Add(3*time.Second).Format(time.RFC3339Nano))
	d.shFails(fmt.Sprintf(signForCosign, deadline), "--timeout")
}
