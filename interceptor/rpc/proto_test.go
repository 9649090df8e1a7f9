//go:build peers

package rpc_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// released is version 1 as plugins were first built against it. After adding to
// the protocol, renew it: buf build --exclude-source-info -o testdata/v1.binpb
const released = "testdata/v1.binpb"

func TestPeerProtocolIsCleanAndCompatible(t *testing.T) {
	buf := func(args ...string) (string, error) {
		cmd := exec.Command(testkit.Tool(t, "buf"), args...)
		cmd.Env = append(os.Environ(), "BUF_CACHE_DIR="+t.TempDir())
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	for _, args := range [][]string{{"lint"}, {"breaking", "--against", released}} {
		if out, err := buf(args...); err != nil {
			t.Errorf("buf %s: %v\n%s", args[0], err, out)
		}
	}

	// A renumbered field must be noticed, or the comparison is with nothing.
	broken := t.TempDir()
	testkit.OK(t, os.CopyFS(filepath.Join(broken, "proto"), os.DirFS("proto")))
	testkit.WriteFile(t, filepath.Join(broken, "buf.yaml"), string(testkit.Must(os.ReadFile("buf.yaml"))))
	file := filepath.Join(broken, "proto/sealhost/plugin/v1/interceptor.proto")
	testkit.WriteFile(t, file, strings.Replace(string(testkit.Must(os.ReadFile(file))), "bool rotate = 3", "bool rotate = 4", 1))
	if out, err := buf("breaking", broken, "--against", released); err == nil || !strings.Contains(out, "rotate") {
		t.Errorf("buf breaking let a renumbered field pass: %v\n%s", err, out)
	}
}
