package psi

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

// These bound a page, and the memory that it takes.
const (
	maxFields       = 12 // for each of a record's three groups
	maxFieldText    = 400
	maxName         = 100
	maxTimelineText = 16 << 20
)

// A timeline has what a page shows of a run besides its report.
type timeline struct {
	run      *run
	opts     VerifyOptions
	excerpts []excerpt // one for each action
	size     int
}

// An excerpt is a record as plain labels and values.
type excerpt struct {
	Event, Name string
	// Groups are what went in, what came out, and the other members.
	Groups [3]group
	// started and ended are the times that the proxy gives a call, or zero.
	started, ended time.Time
	// Cut is true if the record has more than this.
	Cut bool
}

// When says when the record itself claims that its action took place, or is "".
func (e excerpt) When() string {
	switch {
	case e.started.IsZero() && e.ended.IsZero():
		return ""
	case e.started.IsZero():
		return "until " + pageTime(e.ended)
	case e.ended.IsZero():
		return "from " + pageTime(e.started)
	}
	return pageTime(e.started) + ", for " + e.ended.Sub(e.started).String()
}

type group struct {
	Title  string
	Fields []field
}

type field struct{ Label, Value string }

// contentText matches the wrapping that MCP puts around a text result.
var contentText = regexp.MustCompile(`^/result/content/\d+/(text|type)$`)

func (t *timeline) add(r *Record) {
	e := excerpt{Groups: [3]group{{Title: "Given"}, {Title: "Result"}, {Title: "Also"}}}
	n := r.readNote()
	for dec := jsontext.NewDecoder(bytes.NewBuffer(r.JSON)); ; {
		token, err := dec.ReadToken()
		if err != nil {
			break
		}
		inside, count := dec.StackIndex(dec.StackDepth())
		isName := inside == '{' && count%2 == 1
		value := token.String()
		switch kind := token.Kind(); {
		case isName || kind == '}' || kind == ']':
			continue
		case kind == '{' || kind == '[':
			if next := dec.PeekKind(); next != '}' && next != ']' {
				continue
			}
			value = "(empty)"
		case kind == 'n':
			value = "(none)"
		}
		pointer := string(dec.StackPointer())
		if exact, ok := n.Decimals[pointer]; ok {
			value = exact
		}
		if !t.addField(&e, pointer, value) {
			e.Cut = true
			skipMember(dec)
		}
	}
	if n.Kind == marker {
		e.Groups[1].Title = "Content"
		e.Groups[2].Fields = append(e.Groups[2].Fields,
			field{"why it is kept as text", readable(n.Reason, maxFieldText)})
	}
	t.excerpts = append(t.excerpts, e)
}

// skipMember reads to the end of the record's member that dec is in.
func skipMember(dec *jsontext.Decoder) {
	for dec.StackDepth() > 1 {
		if _, err := dec.ReadToken(); err != nil {
			return
		}
	}
}

// addField reports whether there was room.
func (t *timeline) addField(e *excerpt, pointer, value string) bool {
	path := slices.Collect(jsontext.Pointer(pointer).Tokens())
	if at, err := time.Parse(time.RFC3339, value); err == nil && pointer == "/started" {
		e.started = at
		return true
	} else if err == nil && pointer == "/ended" {
		e.ended = at
		return true
	}
	g := &e.Groups[2]
	switch path[0] {
	case "event":
		e.Event = readable(value, maxName)
		return true
	case "name":
		e.Name = readable(value, maxName)
		return true
	case "salt", "prev", noteMember:
		return true
	case "args":
		g, path = &e.Groups[0], path[1:]
	case "result":
		g, path = &e.Groups[1], path[1:]
	case "outputs", "error":
		g = &e.Groups[1]
	}
	if match := contentText.FindStringSubmatch(pointer); match != nil && match[1] == "text" {
		path = nil
	} else if match != nil && value == "text" {
		return true
	}
	if len(g.Fields) == maxFields || t.size > maxTimelineText {
		return false
	}
	for i, step := range path {
		if _, err := strconv.Atoi(step); err == nil {
			path[i] = "[" + step + "]"
		}
	}
	f := field{readable(strings.Join(path, " › "), maxName), readable(value, maxFieldText)}
	g.Fields = append(g.Fields, f)
	e.Cut = e.Cut || len(value) > maxFieldText
	t.size += len(f.Label) + len(f.Value) + 32
	return true
}

// readable clips text, and spells out what would be unseen or would reorder it.
func readable(s string, limit int) string {
	lines := strings.Split(text.Clip(s, limit), "\n")
	for i, line := range lines {
		lines[i] = interceptor.Printable(line)
	}
	return strings.Join(lines, "\n")
}
