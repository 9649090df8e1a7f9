package runs_test

import (
	"testing"

	"github.com/sealhost/sealhost/host/internal/evidence/runs"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestLocksSuitNFS(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "reviewer")
	checks := 0
	w.keys.beforeSign = func(string) error {
		checks++
		testkit.LocksSuitNFS(t, w.Runs)
		return nil
	}
	w.certify(options{})
	testkit.Must(w.Countersign(t.Context(), w.keys, w.keys, "r", "reviewer", runs.CountersignOptions{}))
	if checks != 2 {
		t.Errorf("the locks were checked %d times, want 2", checks)
	}
}
