package server

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestReferenceOfRoutes(t *testing.T) {
	page := "# Routes\n\n[openapi.yaml](../../host/internal/server/openapi.yaml) specifies each. A caller needs one of the actions; " +
		"`known` is any caller, and `public_runs` anybody for [such runs](settings.md#server).\n\n| Route | Action | Does |\n|---|---|---|\n"
	var rows strings.Builder
	for _, rt := range new(Server).routes() {
		fmt.Fprintf(&rows, "| `%s %s` | %s | %s |\n", rt.Method, rt.Path, strings.Trim(fmt.Sprint(rt.needs), "[]"),
			spec().Paths[rt.Path][strings.ToLower(rt.Method)].Summary)
	}
	testkit.Reference(t, "routes.md", page+rows.String())
}

type metric struct{ name, help, labels string }

// ownMetrics returns all that a server can show, but for Go's and the process's.
func ownMetrics() (all []metric) {
	descs := make(chan *prometheus.Desc, 1000)
	newMetrics(new(Server)).registry.Describe(descs)
	close(descs)
	parts := regexp.MustCompile(`fqName: "(sealhost_\w+)", help: "(.*?)", .*variableLabels: \{(.*)\}\}`)
	for desc := range descs {
		if m := parts.FindStringSubmatch(desc.String()); m != nil {
			all = append(all, metric{m[1], m[2], m[3]})
		}
	}
	slices.SortFunc(all, func(a, b metric) int { return strings.Compare(a.name, b.name) })
	return all
}

func TestReferenceOfMetrics(t *testing.T) {
	page := "# Metrics\n\n`/metrics` has these, and Go's own. [Alerts and a dashboard](../deploy.md#monitoring) are built on them.\n\n" +
		"| Metric | Meaning |\n|---|---|\n"
	var rows strings.Builder
	for _, m := range ownMetrics() {
		fmt.Fprintf(&rows, "| `%s` | %s |\n", strings.TrimSuffix(m.name+"{"+m.labels+"}", "{}"), m.help)
	}
	testkit.Reference(t, "metrics.md", page+rows.String())
}

func TestAlertsAndDashboardUseEachMetricAndNoOther(t *testing.T) {
	var text, known string
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		text += string(testkit.Must(os.ReadFile(filepath.Join(testkit.Root(), "docs", "deploy", name))))
	}
	for _, m := range ownMetrics() {
		if known += " " + m.name + " "; !strings.Contains(text, m.name) {
			t.Errorf("nothing uses %s", m.name)
		}
	}
	for _, used := range regexp.MustCompile(`(sealhost_\w+?)(_count|_bucket)?\b`).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(known, " "+used[1]+" ") {
			t.Errorf("there is no %s", used[0])
		}
	}
}
