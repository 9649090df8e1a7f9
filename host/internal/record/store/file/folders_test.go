package file

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestALedgerInTheChainsFolderIgnoresItsCheckpoints(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "record")
	s := New(Folders{Chain: dir, Ledger: dir}, Options{})
	defer s.Close()
	add(t, s.chain, "one")
	origin := testkit.Must(s.chain.Head(t.Context())).Origin
	note := origin + "\n2\n" + strings.Repeat("A", 43) + "=\n\n"
	testkit.OK(t, s.chain.Live().AddNote(t.Context(), 2, []byte(note)))
	add(t, s.ledger, "two")
	holds(t, s.ledger.path, "two")
	if !strings.Contains(read(filepath.Join(dir, ".gitignore")), LedgerName) {
		t.Error("git is not told to ignore the ledger")
	}
}

func TestADraftTakesNoOtherFolderAway(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		chain, ledger, keys string
		draft               func(*Store) store.Log
	}{
		"the keys below the chain":   {"a", "psi", "a/keys", (*Store).Chain},
		"the ledger with the chain":  {"a", "a", "keys", (*Store).Chain},
		"the chain below the ledger": {"a/audit", "a", "keys", (*Store).Ledger},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			made := func(name string) string {
				dir := filepath.Join(root, name)
				testkit.OK(t, os.MkdirAll(dir, 0o750))
				return dir
			}
			s := New(Folders{Chain: made(c.chain), Ledger: made(c.ledger), Keys: made(c.keys)}, Options{})
			defer s.Close()
			_, err := c.draft(s).Draft(t.Context())
			if !strings.Contains(interceptor.HintOf(err), "a folder of their own") {
				t.Errorf("got %v, want a refusal", err)
			}
		})
	}
}
