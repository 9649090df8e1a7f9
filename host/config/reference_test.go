package config

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

// structsIn returns the fields of each struct in a folder's source.
func structsIn(dir string) map[string][]*ast.Field {
	all := map[string][]*ast.Field{}
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(testkit.Root(), dir, "*.go"))) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		for node := range ast.Preorder(testkit.Must(parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments))) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				if s, ok := spec.Type.(*ast.StructType); ok {
					all[spec.Name.Name] = s.Fields.List
				}
			}
		}
	}
	return all
}

// typeOf returns the last name in a type, and whether it is a list.
func typeOf(expr ast.Expr) (name string, list bool) {
	for node := range ast.Preorder(expr) {
		switch node := node.(type) {
		case *ast.ArrayType:
			list = true
		case *ast.Ident:
			name = node.Name
		}
	}
	return name, list
}

// settingsOf returns a row for each field, from its comment, and then the tables below it.
func settingsOf(t *testing.T, structs map[string][]*ast.Field, name, path string) (rows, tables string) {
	for _, field := range structs[name] {
		typ, list := typeOf(field.Type)
		switch {
		case field.Names == nil && (path == "audit.mirror." || path == "s3."):
			rows += "| And | " + map[string]string{"Program": "`plugin` to `config`, as for an interceptor", "Settings": "`region` to `external_id`, as for `awskms`"}[typ] + " |\n"
		case field.Names == nil:
			embedded, _ := settingsOf(t, structs, typ, path)
			rows += embedded
		case field.Tag != nil:
			tag := reflect.StructTag(strings.Trim(field.Tag.Value, "`"))
			key := tag.Get("toml") + tag.Get("json")
			if structs[typ] != nil && typ != "Duration" && typ != "Time" {
				title := "[" + path + key + "]"
				if list {
					title = "[" + title + "]"
				}
				tables += tableOf(t, structs, typ, path+key+".", title)
				continue
			}
			said := regexp.MustCompile(`^` + field.Names[0].Name + ` (?:is |are )?(.+)\.$`).
				FindStringSubmatch(strings.Join(strings.Fields(field.Doc.Text()), " "))
			if said == nil {
				t.Fatalf("the setting %s%s needs a comment that begins with its field's name", path, key)
			}
			rows += "| `" + key + "` | " + strings.ToUpper(said[1][:1]) + said[1][1:] + ". |\n"
		}
	}
	return rows, tables
}

func tableOf(t *testing.T, structs map[string][]*ast.Field, name, path, title string) string {
	rows, below := settingsOf(t, structs, name, path)
	return "\n## `" + title + "`\n\n| Setting | Meaning |\n|---|---|\n" + rows + below
}

func TestReferenceOfSettings(t *testing.T) {
	_, page := settingsOf(t, structsIn("host/config"), "Config", "")
	for _, plugin := range []string{"pem", "pkcs11", "awskms", "gcpkms", "azurekv", "vault", "remote", "s3"} {
		structs := structsIn("plugins/" + plugin)
		structs["Settings"] = structsIn("plugins/internal/awsclient")["Settings"]
		page += tableOf(t, structs, "settings", plugin+".", plugin)
	}
	testkit.Reference(t, "settings.md", "# Settings\n\nThe tables of the [configuration](../configuration.md), and then each "+
		"bundled plugin's `config`. A source is `env:NAME` or `file:/path`.\n"+page)
}
