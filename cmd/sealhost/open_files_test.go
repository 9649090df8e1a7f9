//go:build unix

package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestManyFilesUnderALowLimit(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	testkit.OK(t, writeRun(w.path("runs/r")))
	for i := range 300 {
		w.write(fmt.Sprintf("runs/r/plots/%d/deep/%d", i%7, i), strings.Repeat("x", 100<<10))
	}
	w.run("key", "generate", "system_id")
	w.run("key", "generate", "reviewer")
	for _, limit := range []int{24, 34, 64} {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", fmt.Sprintf(`ulimit -n %d
			sealhost certify --run-id r
			sealhost countersign --run-id r --identity reviewer
			sealhost gate --run-id r --quorum 2`, limit))
		cmd.Dir, cmd.Env = w.dir, w.with("GOMAXPROCS=64").env
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "301 files as certified") {
			t.Errorf("with %d open files: %v\n%s", limit, err, out)
		}
	}
}
