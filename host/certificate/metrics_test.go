package certificate_test

import (
	"strings"
	"testing"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

const sampleMetrics = `{"safety": 0.9, "security": 0.8, "reliability": 0.7, "fairness": 0.6,
"explainability": 0.5, "privacy": 0.4, "resilience": 0.3}`

func TestMetricsScore(t *testing.T) {
	for _, test := range []struct {
		from, to string
		want     float64
	}{
		{"", "\uFEFF", 0.7}, {"\n", "\r\n\r\n", 0.7}, {"safety", "Safety", 0.7},
		{"0.9", "0.5", 0.6}, {"0.9", "0.4999", 0.49}, {"0.8", "0", 0.49}, {"0.7", "0", 0.56}, {"0.9", "0.91234", 0.7031},
	} {
		m := testkit.Must(certificate.ParseMetrics([]byte(strings.Replace(sampleMetrics, test.from, test.to, 1))))
		if got := m.Score(); got != test.want {
			t.Errorf("%+v: got %v, want %v", m, got, test.want)
		}
	}
	if got := (&certificate.Metrics{Safety: 0.4}).Score(); got != 0.1 {
		t.Errorf("the cap changed a lower score to %v", got)
	}
}

func TestBadMetrics(t *testing.T) {
	for want, change := range map[string][2]string{
		"safety is missing":          {`"safety": 0.9,`, ""},
		`"speed" is not a dimension`: {"safety", "speed"},
		"/safety appears twice":      {"security", "safety"},
		": safety appears twice":     {"security", "SAFETY"},
		"safety is null":             {"0.9", "null"},
		`safety is "0.9"`:            {"0.9", `"0.9"`},
		"safety is 90":               {"0.9", "90"},
		"safety is -0.9":             {"0.9", "-0.9"},
		"bad JSON":                   {"0.9", "NaN"},
		"not a JSON object":          {sampleMetrics, "[]"},
	} {
		_, err := certificate.ParseMetrics([]byte(strings.Replace(sampleMetrics, change[0], change[1], 1)))
		wantInvalid(t, err, want)
	}
}

func FuzzParseMetrics(f *testing.F) {
	f.Add([]byte(sampleMetrics))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := certificate.ParseMetrics(data)
		if err != nil {
			wantInvalid(t, err, "bad metrics")
		} else if score := m.Score(); score < 0 || score > 1 || score >= 0.5 && min(m.Safety, m.Security) < 0.5 {
			t.Fatalf("%+v scores %v", m, score)
		}
	})
}

func wantInvalid(t *testing.T, err error, text string) {
	t.Helper()
	if interceptor.KindOf(err) != interceptor.Invalid || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v (%s), want %q", err, interceptor.KindOf(err), text)
	}
}
