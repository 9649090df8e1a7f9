package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/softhsm"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func readDoc(path string) string { return string(testkit.Must(os.ReadFile(path))) }

func codeBlocks(text, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// readmeScript returns the shell commands between a heading of the README and the next.
func readmeScript(t *testing.T, heading string) string {
	t.Helper()
	_, section, _ := strings.Cut(readDoc(filepath.Join(testkit.Root(), "README.md")), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	blocks := codeBlocks(section, "sh")
	if len(blocks) == 0 {
		t.Fatalf("the README has no commands under %q", heading)
	}
	return strings.Join(blocks, "")
}

// substitute replaces a text that the script must have.
func substitute(t *testing.T, script, old, replacement string) string {
	t.Helper()
	if !strings.Contains(script, old) {
		t.Fatalf("no %q in:\n%s", old, script)
	}
	return strings.ReplaceAll(script, old, replacement)
}

// runDocScript runs a script in the workspace, and demands texts in its output.
func runDocScript(t *testing.T, w *workspace, script string, want ...string) {
	t.Helper()
	cmd := exec.Command("sh", "-euc", script)
	cmd.Dir, cmd.Env = w.dir, w.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, text := range want {
		if !strings.Contains(string(out), text) {
			t.Errorf("no %q in:\n%s", text, out)
		}
	}
}

func TestReadmeHSM(t *testing.T) {
	t.Parallel()
	token, w := softhsm.New(t), newWorkspace(t)
	w.env = append(w.env, token.Env()...)
	w.env = append(w.env, "HSM_PIN="+readDoc(token.PINFile))
	script := readmeScript(t, "Sign with a key in your HSM")
	script = substitute(t, script, "/opt/vendor/lib/libvendor.so", token.Module)
	script = substitute(t, script, `"prod"`, strconv.Quote(token.Label))
	runDocScript(t, w, script, "OK: app.tar is signed by hsm-release", `ok hsm-release blob "app.tar" via hsm`)
}

func TestReadmeInterceptor(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "sha256sum")
	// TestMain has built that package already, and linking it again takes seconds.
	const build = `go build -C "$SEALHOST_SRC" -o "$PWD/digests" ./plugins/examples/digests`
	script := readmeScript(t, "Enforce your own policy with an interceptor")
	script = substitute(t, script, build, "ln -s "+strconv.Quote(testkit.Program("digests"))+" digests")
	runDocScript(t, newWorkspace(t), script, `ok release blob "good.tar"`, "exit code 1", `refused release blob "bad.tar" via policy`)
}

func TestReadmeCIJob(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "softhsm2-util")
	testkit.Tool(t, "openssl")
	runDocScript(t, newWorkspace(t), readmeScript(t, "Sign in a CI job, on SoftHSM"), "Verified OK")
}

func TestReadmeCertificatesAndReceipts(t *testing.T) {
	t.Parallel()
	testkit.Tool(t, "softhsm2-util")
	w := newWorkspace(t)
	w.write(".git", "") // as in a clone
	runDocScript(t, w, readmeScript(t, "Certificates and receipts"), "PASSED", "OK: no fault found", "OK: 1 record")
}

func TestReadmeMakeTargets(t *testing.T) {
	t.Parallel()
	readme, makefile := readDoc(filepath.Join(testkit.Root(), "README.md")), readDoc(filepath.Join(testkit.Root(), "Makefile"))
	for _, match := range regexp.MustCompile(`(?m)(?:^|\x60)make ([a-z-]+)`).FindAllStringSubmatch(readme, -1) {
		if !strings.Contains(makefile, "\n"+match[1]+":") {
			t.Errorf("there is no make %s", match[1])
		}
	}
}

func manualPages() []string {
	docs := filepath.Join(testkit.Root(), "docs")
	return append(testkit.Must(filepath.Glob(docs+"/*.md")), testkit.Must(filepath.Glob(docs+"/reference/*.md"))...)
}

func TestReadmeListsEveryPage(t *testing.T) {
	t.Parallel()
	_, table, _ := strings.Cut(readDoc(filepath.Join(testkit.Root(), "README.md")), "\n## Manual\n")
	for _, page := range manualPages() {
		if name := testkit.Must(filepath.Rel(testkit.Root(), page)); !strings.Contains(table, "("+name+")") {
			t.Errorf("the table of pages lacks %s", name)
		}
	}
}

func TestDocsNameRealPaths(t *testing.T) {
	t.Parallel()
	page := readDoc(filepath.Join(testkit.Root(), "docs", "contributing.md"))
	for _, match := range regexp.MustCompile("`((?:cmd|host|interceptor|plugins)/[^`]+)`").FindAllStringSubmatch(page, -1) {
		if found, _ := filepath.Glob(filepath.Join(testkit.Root(), match[1])); len(found) == 0 {
			t.Errorf("there is no %s", match[1])
		}
	}
}

var (
	docHeading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9_ -]`)
)

// hasAnchor reports whether a heading of the text gets this anchor, by GitHub's rule.
func hasAnchor(text, anchor string) bool {
	for _, heading := range docHeading.FindAllStringSubmatch(text, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestDocsAgreeWithTheProgram(t *testing.T) {
	t.Parallel()
	hash := strings.Repeat("0", 64)
	for _, page := range append(manualPages(), filepath.Join(testkit.Root(), "README.md")) {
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
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			path, anchor := page, link[2]
			if link[1] != "" {
				path = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(path)
			if err != nil || (anchor != "" && !hasAnchor(readDoc(path), anchor)) {
				t.Errorf("%s: the link %s leads nowhere", page, link[0])
			}
		}
	}
}
