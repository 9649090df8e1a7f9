package main

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestWhatEachPartLinks(t *testing.T) {
	t.Parallel()
	for packages, barred := range map[string]string{
		"./cmd/sealhost":              `aws-sdk|cloud\.google|Azure|hashicorp/vault|crypto11|pkcs11|sigstore`,
		"./cmd/sigstore-kms-sealhost": `aws-sdk|cloud\.google|Azure|hashicorp/vault|crypto11|pkcs11|sealhost/host/internal/server|sigstore/pkg/cryptoutils`,
		"./cmd/sealhost-gcpkms":       `aws-sdk|Azure|hashicorp/vault`,
		"./cmd/sealhost-azurekv":      `aws-sdk|cloud\.google|hashicorp/vault`,
		"./interceptor":               `grpc|go-plugin|sealhost/(host|plugins|pkcs11|softhsm)`,
		"./softhsm":                   `sealhost/(host|plugins|pkcs11|interceptor)`,
		"./pkcs11":                    `sealhost/(host|plugins)`,
		"./plugins/...":               `sealhost/host`,
		"./host/client":               `grpc|go-plugin|sealhost/(host|interceptor/|plugins|pkcs11|softhsm)`,
		"./host/...":                  `sealhost/(plugins|pkcs11|softhsm)`,
		"./host/certificate":          `grpc|go-plugin`,
	} {
		linked := linkedBy(packages)
		if len(linked) == 0 {
			t.Errorf("no package matches %s", packages)
		}
		pattern := regexp.MustCompile(barred)
		for _, path := range linked {
			// Plugins may link the server's client, which links nothing else of the host.
			if path != module+"host/client" && pattern.MatchString(path) {
				t.Errorf("%s links %s", packages, path)
				break
			}
		}
	}
}

const module = "github.com/sealhost/sealhost/"

// A listed is a package as go list describes it.
type listed struct {
	ImportPath, Dir        string
	GoFiles, Imports, Deps []string
}

// ourPackages returns them by their paths in the module.
var ourPackages = sync.OnceValue(func() map[string]listed {
	cmd := exec.Command("go", "list", "-json=ImportPath,Dir,GoFiles,Imports,Deps", "./...")
	cmd.Dir = testkit.Root()
	packages := map[string]listed{}
	for list := json.NewDecoder(bytes.NewReader(testkit.Must(cmd.Output()))); list.More(); {
		var p listed
		if err := list.Decode(&p); err != nil {
			panic(err)
		}
		packages[strings.TrimPrefix(p.ImportPath, module)] = p
	}
	return packages
})

// linkedBy returns the packages that ./dir or ./dir/... names, and all that they link.
func linkedBy(packages string) (linked []string) {
	dir, below := strings.CutSuffix(strings.TrimPrefix(packages, "./"), "/...")
	for name, p := range ourPackages() {
		if name == dir || below && strings.HasPrefix(name, dir+"/") {
			linked = append(append(linked, p.ImportPath), p.Deps...)
		}
	}
	slices.Sort(linked)
	return slices.Compact(linked)
}

func matchesWhole(pattern, text string) bool {
	return regexp.MustCompile("^(" + pattern + ")$").MatchString(text)
}

// parts are the packages under host/internal that do the host's work, from top
// to bottom. None imports one that comes before it.
var parts = []string{
	"doctor", "recovery", "auditor", "verifier", "keysync", "notary", "witness", "timestamp", "issuer", "cryptosigner", "signer", "approval", "keys", "router", "supervisor",
	"mirror", "lookup", "ledger", "chain", "tree", "store",
}

// mayImport returns a pattern for the packages of ours that a package may import.
func mayImport(name string) string {
	const (
		leaves   = `interceptor|host/internal/(caller|cosig|disk|edtable|fips|journal|pattern|peer|pyjson|sha3x4|usertext)`
		formats  = `host/(audit|certificate|psi|registry|config)`
		inFolder = `host/internal/record/store|host/internal/record/store/file`
	)
	if at := slices.Index(parts, strings.TrimPrefix(name, "host/internal/")); at >= 0 {
		return leaves + "|" + formats + `|interceptor/.*|host/internal/(` + strings.Join(parts[at+1:], "|") + ")"
	}
	for _, rule := range []struct{ packages, allowed string }{
		{`cmd/.*`, `.*`},
		{`interceptor.*`, `interceptor.*`},
		{`softhsm`, ``},
		{`pkcs11`, `interceptor`},
		{`plugins.*`, `interceptor.*|pkcs11|softhsm|plugins/internal/.*|host/client`},
		{`host`, formats + `|host/internal/.*|interceptor.*`},
		{`host/client`, `interceptor`},
		{`host/internal/server`, formats + `|host|interceptor|host/internal/(caller|pattern|usertext)`},
		// Test helpers may use any part.
		{`host/.*test`, `host.*|interceptor.*|testdata/.*`},
		// These two have exported functions that take a folder.
		{`host/audit|host/registry`, leaves + "|" + inFolder + `|host/internal/record/tree`},
		{`host/internal/record/transfer`, leaves + "|" + formats + "|" + inFolder + `|host/internal/(auditor|chain|tree)`},
		{`host/internal/record/caller`, leaves + `|host/audit`},
		{`host/config`, leaves + `|host/registry`},
		{`host/psi/.*`, leaves + `|host/psi|host/client`},
		{`host/internal/record/store/.*`, leaves + `|host/internal/record/store`},
	} {
		if matchesWhole(rule.packages, name) {
			return rule.allowed
		}
	}
	return leaves
}

func TestWhoImportsWhom(t *testing.T) {
	t.Parallel()
	for name, p := range ourPackages() {
		for _, imported := range p.Imports {
			if ours, ok := strings.CutPrefix(imported, module); ok && !matchesWhole(mayImport(name), ours) {
				t.Errorf("%s imports %s", name, ours)
			}
		}
	}
}

// inspectCode visits the syntax of each file that is no test, in the packages
// that match.
func inspectCode(t *testing.T, packages string, visit func(name string, where token.Position, node ast.Node)) {
	files := token.NewFileSet()
	for name, p := range ourPackages() {
		if !matchesWhole(packages, name) {
			continue
		}
		for _, file := range p.GoFiles {
			for node := range ast.Preorder(testkit.Must(parser.ParseFile(files, filepath.Join(p.Dir, file), nil, parser.SkipObjectResolution))) {
				visit(name, files.Position(node.Pos()), node)
			}
		}
	}
	if files.Base() == 1 {
		t.Errorf("no package matches %s", packages)
	}
}

func TestOnlyTheStoreKnowsTheRecordsFiles(t *testing.T) {
	t.Parallel()
	// Prose may mention a file. A path is a string without a space.
	path := regexp.MustCompile(`^"\S*(audit_chain|ledger\.jsonl|keyring\.json|public_key\.pem|mirror\.json)\S*"$`)
	inspectCode(t, `host.*|cmd/.*`, func(name string, where token.Position, node ast.Node) {
		literal, ok := node.(*ast.BasicLit)
		if ok && path.MatchString(literal.Value) && !matchesWhole(`host/internal/record/store.*|.*test`, name) {
			t.Errorf("%s has the path %s", where, literal.Value)
		}
	})
}

func TestTheServerAndThePartsOpenNoFileOfTheRecord(t *testing.T) {
	t.Parallel()
	const packages = `host/internal/server|host/internal/(recovery|auditor|verifier|notary|witness|issuer|cryptosigner|signer|approval|keys|mirror|lookup|ledger|chain|tree|store)`
	opens := regexp.MustCompile(`^((os|disk|file)\.[A-Z].*|audit\.(Open|FileName).*)$`)
	inspectCode(t, packages, func(_ string, where token.Position, node ast.Node) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			return
		}
		from, ok := selector.X.(*ast.Ident)
		if !ok {
			return
		}
		used := from.Name + "." + selector.Sel.Name
		readsClientCA := used == "os.ReadFile" && strings.HasSuffix(where.Filename, "host/internal/server/reload.go")
		if opens.MatchString(used) && !readsClientCA {
			t.Errorf("%s uses %s", where, used)
		}
	})
}
