package main

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/pgtest"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// manyFiles writes so many into the folder "dist", and their names into "list".
func (w *workspace) manyFiles(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("dist/a b %d", i))
		w.write(names[i], names[i])
	}
	w.write("list", "\uFEFF"+strings.Join(names, " \r\n")+"\r\n\r\n")
	return names
}

// signedFiles counts those that have a signature, and demands that each is right.
func (w *workspace) signedFiles(identity string, names []string) (count int) {
	pem := w.run("key", "show", identity, "--format", "pem")
	der := testkit.Must(base64.StdEncoding.DecodeString(firstGroup(`(?s)KEY-----(.*)-----END`, pem)))
	public := testkit.Must(interceptor.ParsePublicKey(der))
	for _, name := range names {
		if sig, err := os.ReadFile(w.path(name + ".sig")); err == nil {
			if count++; !interceptor.ECDSAP256.Verify(public, interceptor.Payload{Message: []byte(name)}, sig) {
				w.t.Errorf("%s has a wrong signature", name)
			}
		}
	}
	return count
}

func TestSignManyFiles(t *testing.T) {
	atEachDesk(t, func(t *testing.T, d *desk) {
		identity, names := d.newKey(interceptor.ECDSAP256), d.manyFiles(300)
		d.says(exitUsage, "signed 300 of 301", "sign-blob", "missing", names[7], "--files-from", "list", "-i", identity)
		if signed, entries := d.signedFiles(identity, names), len(d.keeper.blobEntries(identity)); signed != 300 || entries != 300 {
			t.Errorf("%d signatures and %d entries", signed, entries)
		}
		wantPhrases(t, d.sh(`find dist -name '* 1?' -print0 | sealhost sign-blob --files-from - -i `+identity), "signed 10 of 10")
		d.sh("ulimit -n 100; sealhost sign-blob --files-from list -i " + identity)
		d.write("blank", " \n")
		d.says(exitUsage, "names no file", "sign-blob", "--files-from", "blank")
		d.says(exitUsage, "leave the signatures out", "sign-blob", names[0], names[0]+".sig", "-i", identity)
		d.says(exitUsage, "--output", "sign-blob", names[0], names[1], "-o", "sig", "-i", identity)
	})
}

func TestAnInterruptionLeavesWholeSignatures(t *testing.T) {
	t.Parallel()
	d := newRunnerDesk(t)
	d.env = append(d.env, "TRUST_ROOT="+d.path("pins"))
	identity, names := d.newKey(interceptor.ECDSAP256), d.manyFiles(1500)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		d.sh("rm -f dist/*.sig")
		j := d.startJob(d.command("sign-blob", "--files-from", "list", "-i", identity))
		d.eventually("some signatures", func() bool { return len(testkit.Must(filepath.Glob(d.path("dist/*.sig")))) > 130 })
		testkit.OK(t, j.Process.Signal(signal))
		if err := j.Wait(); (d.signedFiles(identity, names) < len(names)) && err == nil {
			t.Errorf("%v: it says that it has finished", signal)
		}
		if left := d.sh("ls -A dist"); signal != syscall.SIGKILL && strings.Contains(left, "-tmp-") {
			t.Errorf("it left temporary files:\n%s", left)
		}
	}
}

func TestManyFilesCountAgainstAWindow(t *testing.T) {
	onBothStores(t, map[string]func(*testing.T, *pgtest.Server){"": func(t *testing.T, database *pgtest.Server) {
		g := startGuarded(t, database, withAdmin)
		ci := g.machineOf("ci")
		names := ci.manyFiles(20)
		ci.says(exitFailed, "ask for a window", "sign-blob", "--files-from", "list", "-i", "k")
		if open := g.run(g.as("lead", "list")...); countMatches("a b", open) != 1 {
			t.Errorf("want one request:\n%s", open)
		}
		g.approve(firstGroup(`approve (\w+)`, ci.run("approval", "request", "-i", "k", "--count", "7", "--for", "30m")))
		ci.says(exitFailed, "signed 7 of 20", "sign-blob", "--files-from", "list", "-i", "k")
		g.wantSignatures("k", ci.signedFiles("k", names))
	}})
}

func TestManyFilesWaitForApproversOneByOne(t *testing.T) {
	g := startGuarded(t, nil)
	ci := g.machineOf("ci").with("SEALHOST_WAIT_FOR_APPROVAL=1m")
	ci.manyFiles(3)
	j := ci.startJob(ci.command("sign-blob", "--files-from", "list", "-i", "k"))
	for range 3 {
		id := j.waitsFor()
		if open := g.run(g.as("lead", "list")...); countMatches("a b", open) != 1 {
			t.Errorf("want one request:\n%s", open)
		}
		g.approve(id)
	}
	j.ends(0, "signed 3 of 3")
}

func TestManyFilesWaitOutARate(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.run("key", "generate", "k")
	token := w.allowCaller()
	w.configure("rate = 40\nburst = 20")
	runner := newWorkspace(t).with("SEALHOST_SERVER="+w.serve().url, "SEALHOST_TOKEN="+token)
	runner.manyFiles(40)
	runner.says(0, "signed 40 of 40", "sign-blob", "--files-from", "list", "-i", "k")
}
