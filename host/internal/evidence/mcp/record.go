package mcp

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/psi"
)

// An outcome is what became of a call. Its values are text as it passed.
type outcome struct {
	event                   string
	result, failure, reason []byte
	overlong                bool
}

// record joins the peers' text as it is. If that is no valid record, the marker
// that it becomes has their very bytes.
func (o *observer) record(c *call, end outcome) {
	text := appendMember(nil, "event", quoted(end.event))
	add := func(name string, value []byte) {
		if value != nil {
			text = appendMember(text, name, value)
		}
	}
	add("name", quoted(c.tool))
	add("args", c.args)
	add("params", c.params)
	if end.overlong {
		end.result, end.failure = nil, nil
	}
	if end.result == nil {
		end.result = []byte("null")
	}
	add("result", end.result)
	add("error", end.failure)
	add("reason", end.reason)
	if c.id != nil {
		add("id", quoted(string(c.id))) // as text, since no double holds every ID
	}
	add("started", quoted(c.started.UTC().Format(timeLayout)))
	if end.event != "tool_start" {
		add("ended", quoted(o.now.UTC().Format(timeLayout)))
	}
	if c.settled {
		add("late", []byte("true"))
	}
	if c.overlong || end.overlong {
		add("in_markers", []byte("true"))
	}
	c.begun = true
	o.keep(&psi.Input{Text: append(text, '}'), Source: c.tool})
}

const timeLayout = "2006-01-02T15:04:05.000Z"

// appendMember adds to an object that is not closed yet, or starts one.
func appendMember(text []byte, name string, value []byte) []byte {
	if text == nil {
		text = append(text, '{')
	} else {
		text = append(text, ',')
	}
	text = append(append(text, quoted(name)...), ':')
	return append(text, value...)
}

func quoted(s string) []byte {
	text, _ := jsontext.AppendQuote(nil, s) // what is not UTF-8 is replaced
	return text
}
