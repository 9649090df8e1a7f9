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
		"./plugins/...":               `sealhost/host/(cli$|internal/(command|node|record/store))`,
		"./host/client":               `grpc|go-plugin|sealhost/(host/internal/(node|record/store)|interceptor/rpc|plugins)`,
		"./host/psi/recorder":         `grpc|go-plugin|sealhost/host/internal/(node|record/store)`,
		"./host":                      `sealhost/(plugins|pkcs11|softhsm)`,
		"./host/certificate":          `grpc|go-plugin`,
	} {
		linked := linkedBy(packages)
		if len(linked) == 0 {
			t.Errorf("no package matches %s", packages)
		}
		pattern := regexp.MustCompile(barred)
		for _, path := range linked {
			if pattern.MatchString(path) {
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

// rows are the folders of host/internal, from top to bottom. A part imports its own
// folder and the rows below it.
var rows = []string{
	"command", "server", "node", "doctor", "evidence", "notary", "signer", "access", "keys", "plugin", "record", "format",
}

// mayImport returns a pattern for the packages of ours that a package may import.
func mayImport(name string) string {
	const (
		// The last two are formats that the public ones are written in.
		leaves  = `interceptor|host/internal/(text|theme|record/journal|notary/cosig)`
		formats = leaves + `|host/(audit|certificate|psi|registry|internal/evidence/vc(/pyjson)?)`
		shared  = formats + `|host/(api|config|internal/disk)|interceptor/.*`
	)
	type rule struct{ packages, allowed string }
	rules := []rule{
		{`cmd/.*`, `host/cli.*|interceptor/rpc|plugins/\w+`},
		{`interceptor.*`, `interceptor.*`},
		{`softhsm`, ``},
		{`pkcs11`, `interceptor(/ecsig)?`},
		{`plugins.*`, `interceptor.*|pkcs11|softhsm|plugins/internal/.*|host/(api|client)`},
		// Test helpers may use any part.
		{`host/.*test`, `host.*|interceptor.*|testdata/.*`},
		{leaves + `|host/internal/disk`, leaves},
		{`host`, shared + `|host/internal/.*`},
		{`host/cli(/.*)?`, `host/internal/command.*`},
		{formats, formats},
		{`host/api`, formats},
		{`host/(client|config)`, formats + `|host/api|interceptor/keytext`},
		{`host/psi/.*`, formats + `|host/(api|client|internal/disk)`},
	}
	for i, row := range rows {
		allowed := shared + `|host/internal/(` + strings.Join(rows[i:], "|") + `)(/.*)?`
		switch row {
		case "command":
			allowed += `|host/(client|psi/recorder)|plugins/pem|softhsm`
		case "doctor":
			allowed += `|host/client`
		}
		rules = append(rules, rule{`host/internal/` + row + `(/.*)?`, allowed})
	}
	for _, r := range rules {
		if matchesWhole(r.packages, name) {
			return r.allowed
		}
	}
	return "" // a new folder needs a row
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

func TestFormatsTheServerAndThePartsOpenNoFile(t *testing.T) {
	t.Parallel()
	const packages = `host/(audit|certificate|psi|registry)|` +
		`host/internal/((server|signer|keys|format)(/.*)?|notary(/auditor|/witness)?|access/approval|evidence/(issuer|ledger|vc)|` +
		`record/(recovery|mirror|lookup|chain|tree|store))`
	opens := regexp.MustCompile(`^(os|disk|file)\.[A-Z].*$`)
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
