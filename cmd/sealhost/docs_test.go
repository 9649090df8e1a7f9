package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func readDoc(path string) string { return string(testkit.Must(os.ReadFile(path))) }

func codeBlocks(text, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestReadmeCommands(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "softhsm2-util")
	readme, w := readDoc(filepath.Join(testkit.Root(), "README.md")), newWorkspace(t)
	cmd := exec.Command("sh", "-euxc", strings.Join(codeBlocks(readme, "sh"), ""))
	cmd.Dir, cmd.Env = w.dir, w.env
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "PASSED") != 2 {
		t.Errorf("%v\n%s", err, out)
	}
	makefile := readDoc(filepath.Join(testkit.Root(), "Makefile"))
	for _, match := range regexp.MustCompile(`(?m)(?:^|\x60)make ([a-z-]+)`).FindAllStringSubmatch(readme, -1) {
		if !strings.Contains(makefile, "\n"+match[1]+":") {
			t.Errorf("there is no make %s", match[1])
		}
	}
}

func TestDocsAgreeWithTheProgram(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob(filepath.Join(testkit.Root(), "docs", "*.md"))
	hash := strings.Repeat("0", 64)
	for _, page := range append(pages, filepath.Join(testkit.Root(), "README.md")) {
		text := readDoc(page)
		for _, block := range codeBlocks(text, "toml") {
			block = strings.NewReplacer(`"…"`, `"`+hash+`"`, "<key ID>", hash).Replace(block)
			if strings.HasPrefix(block, "[interceptor.config") {
				continue // part of the block before it
			}
			if _, err := config.Parse(page, []byte(block)); err != nil {
				t.Error(err)
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(?:#([a-z-]+))?\)`).FindAllStringSubmatch(text, -1) {
			path := filepath.Join(filepath.Dir(page), link[1])
			if _, err := os.Stat(path); err != nil ||
				(link[2] != "" && !strings.Contains(strings.ToLower(readDoc(path)), "# "+strings.ReplaceAll(link[2], "-", " ")+"\n")) {
				t.Errorf("%s: the link %s leads nowhere", page, link[0])
			}
		}
	}
}
