package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

// Reference fails the test unless a page of docs/reference has this text. Under make generate it writes the page.
func Reference(t *testing.T, name, text string) {
	t.Helper()
	path := filepath.Join(Root(), "docs", "reference", name)
	text += "\n<!-- From make generate. -->\n"
	if os.Getenv("SEALHOST_GENERATE") != "" {
		OK(t, os.WriteFile(path, []byte(text), 0o644)) //nolint:gosec // a page of the manual
	}
	if old, _ := os.ReadFile(path); string(old) != text {
		t.Errorf("docs/reference/%s is stale: run make generate", name)
	}
}
