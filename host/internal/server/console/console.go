// Package console has the pages that people see in a browser. The server's handlers fill them.
package console

import (
	"bytes"
	"embed"
	"encoding/base64"
	"html/template"
	"strings"
	"sync"
	"time"

	"github.com/sealhost/sealhost/host/internal/theme"
	"github.com/sealhost/sealhost/interceptor"
)

// Root is the path of the first page.
const Root = "/console/"

// Policy lets a page use its own styles and script, and nothing else.
const Policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; " +
	"base-uri 'none'; frame-ancestors 'none'"

//go:embed *.html console.css console.js icon.svg
var files embed.FS

// A Frame is what every page has.
type Frame struct {
	// Name is that of its file, and Section that of its tab.
	Name, Section, Title string
	// Me is who has signed in, or "". Tabs are the sections that they may see.
	Me   string
	Tabs []string
	// Problem, if any, is why what was asked for is not done.
	Problem error
}

// Static returns a file that pages refer to, and its type. The type is "" if there is none.
func Static(name string) (data []byte, contentType string) {
	data, _ = files.ReadFile(name)
	switch name {
	case "console.css":
		return append([]byte(theme.CSS), data...), "text/css; charset=utf-8"
	case "console.js":
		return data, "text/javascript; charset=utf-8"
	case "icon.svg":
		return data, "image/svg+xml"
	}
	return nil, ""
}

var funcs = template.FuncMap{
	"plain":  interceptor.Printable,
	"hint":   interceptor.HintOf,
	"join":   strings.Join,
	"lower":  strings.ToLower,
	"base64": base64.StdEncoding.EncodeToString,
	"when":   func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"tone":   tone,
	"list":   func(items ...string) []string { return items },
}

// tone returns the theme's class for an outcome, a state, a status or a level.
func tone(word string) string {
	switch word {
	case "ok", "approved", "approve", "active":
		return "pass"
	case "refused", "denied", "deny", "revoked", "fail":
		return "fail"
	case "pending", "failed", "warn":
		return "error"
	}
	return "skip"
}

var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(funcs).ParseFS(files, "*.html"))
})

// Render returns a page. Its template has the data as .Data.
func Render[T any](frame Frame, data T) ([]byte, error) {
	var page bytes.Buffer
	err := pages().ExecuteTemplate(&page, frame.Name+".html", struct {
		Frame
		Data T
	}{frame, data})
	return page.Bytes(), err
}
