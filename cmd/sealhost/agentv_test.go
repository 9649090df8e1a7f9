package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestAgentVCases(t *testing.T) {
	t.Parallel()
	root := filepath.Join(testkit.Root(), "testdata", "agentv")
	rows := strings.Split(strings.TrimSpace(string(testkit.Must(os.ReadFile(filepath.Join(root, "cases.tsv"))))), "\n")
	for _, row := range rows[1:] {
		fields := strings.Split(row, "\t")
		t.Run(fields[0], func(t *testing.T) {
			code := exitFailed
			if fields[1] == "ok" {
				code = 0
			}
			out := newWorkspace(t).exits(code, "gate", "--root", root, "--trust-root", root+"/.aes/keys",
				"--run-id", fields[0], "--at", "2027-01-01T00:00:00Z", "--json")
			var verdict struct {
				OK      bool     `json:"ok"`
				Reasons []string `json:"reasons"`
			}
			testkit.OK(t, json.Unmarshal([]byte(out), &verdict))
			if verdict.OK != (code == 0) || (code != 0 && !slices.Contains(verdict.Reasons, fields[1])) {
				t.Errorf("got %+v, want %s", verdict, fields[1])
			}
		})
	}
}
