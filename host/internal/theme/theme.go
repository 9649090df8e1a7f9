// Package theme has the look that all of sealhost's pages share.
package theme

import (
	_ "embed"
	"html/template"
	"sync"
)

// CSS has the colours and the common elements. The classes pass, fail, error and
// skip give an element and all inside it a tone.
//
//go:embed theme.css
var CSS string

// Template returns a page that is parsed on first use. In it, {{theme}} gives [CSS].
func Template(text string) func() *template.Template {
	funcs := template.FuncMap{"theme": func() template.CSS { return template.CSS(CSS) }}
	return sync.OnceValue(func() *template.Template {
		return template.Must(template.New("page").Funcs(funcs).Parse(text))
	})
}
