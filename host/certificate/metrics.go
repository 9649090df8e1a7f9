package certificate

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/evidence/vc/pyjson"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// cappedScore is the most that a run below the floor can score.
	cappedScore = 0.49

	maxMetricsSize = 1 << 20
	metricsHint    = "give a JSON object with safety, security, reliability, fairness, explainability, " +
		"privacy and resilience, " +
		"each a number from 0 to 1"
)

// Metrics are the scores of the Weighted Severity Model, each from 0 to 1.
type Metrics struct {
	Safety, Security, Reliability, Fairness, Explainability, Privacy, Resilience float64
}

type dimension struct {
	name   string
	weight float64
	vital  bool
	score  *float64
}

func (m *Metrics) dimensions() []dimension {
	return []dimension{
		{"safety", 0.25, true, &m.Safety},
		{"security", 0.20, true, &m.Security},
		{"reliability", 0.20, false, &m.Reliability},
		{"fairness", 0.15, false, &m.Fairness},
		{"explainability", 0.10, false, &m.Explainability},
		{"privacy", 0.05, false, &m.Privacy},
		{"resilience", 0.05, false, &m.Resilience},
	}
}

func (d dimension) belowFloor() bool { return d.vital && *d.score < vc.PassMark }

// ParseMetrics reads a JSON object that has each of the seven dimensions, in
// any letter case, and nothing else.
func ParseMetrics(data []byte) (*Metrics, error) {
	if len(data) > maxMetricsSize {
		return nil, badMetrics("they are larger than the limit of 1 MiB")
	}
	var members map[string]jsontext.Value
	if err := json.Unmarshal(interceptor.DecodeText(data), &members); err != nil {
		return nil, badMetrics("%s", describeJSONError(err))
	}
	m := new(Metrics)
	missing := m.dimensions()
	for _, name := range slices.Sorted(maps.Keys(members)) {
		named := func(d dimension) bool { return strings.EqualFold(d.name, name) }
		i, value := slices.IndexFunc(missing, named), members[name]
		switch {
		case i < 0 && slices.ContainsFunc(m.dimensions(), named):
			return nil, badMetrics("%s appears twice", strings.ToLower(name))
		case i < 0:
			return nil, badMetrics("%q is not a dimension", text.Name(name))
		case value.Kind() != '0' || json.Unmarshal(value, missing[i].score) != nil:
			return nil, badMetrics("%s is %s, not a number from 0 to 1", missing[i].name, text.Name(string(value)))
		}
		missing = slices.Delete(missing, i, i+1)
	}
	if len(missing) > 0 {
		return nil, badMetrics("%s is missing", missing[0].name)
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

// MarshalJSON returns what [ParseMetrics] reads, or an error for a score out of range.
func (m *Metrics) MarshalJSON() ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	scores := map[string]pyjson.Float{}
	for _, d := range m.dimensions() {
		scores[d.name] = pyjson.Float(*d.score)
	}
	return json.Marshal(scores, json.Deterministic(true))
}

func (m *Metrics) check() error {
	for _, d := range m.dimensions() {
		if !vc.IsScore(*d.score) {
			return badMetrics("%s is %v, not a number from 0 to 1", d.name, *d.score)
		}
	}
	return nil
}

// Score returns the weighted sum to four places, which is at most 0.49 if
// safety or security is below 0.5.
func (m *Metrics) Score() float64 {
	sum := 0.0
	for _, d := range m.dimensions() {
		sum += float64(d.weight * *d.score) // the conversion rules out a fused multiply-add
	}
	if slices.ContainsFunc(m.dimensions(), dimension.belowFloor) {
		sum = min(sum, cappedScore)
	}
	// Rounding in decimal gives what Python's round does.
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(sum, 'f', 4, 64), 64)
	return rounded
}

func badMetrics(format string, args ...any) error {
	return invalid("bad metrics: "+format, args...).WithHint(metricsHint)
}

func invalid(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}
