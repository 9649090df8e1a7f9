package mcp

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/psi"
)

const (
	// maxLine is the longest line that is held whole. No record is longer.
	maxLine = 16 << 20
	// slowCall is when a call that still waits gets a record of its start, which
	// is all that a kill would leave of it.
	slowCall = time.Second
)

var (
	errNoMessage = errors.New("it is no JSON-RPC message")
	errRepeats   = errors.New("it has a member twice")
	errNoRequest = errors.New("it answers no request that the proxy knows")
	errOverlong  = errors.New("the line is longer than the limit of 16 MiB")
)

// A side is one of the two streams, and its unfinished line.
type side struct {
	name    string
	line    []byte
	outline *outline // of a line that is too long, whose start is in markers
}

// An observer turns what passes into records. One goroutine uses it.
type observer struct {
	keep           func(*psi.Input)
	client, server side
	waiting        calls
	now            time.Time // when the bytes at hand passed
}

func newObserver(keep func(*psi.Input)) *observer {
	return &observer{keep: keep, client: side{name: "client"}, server: side{name: "server"}}
}

// see takes the next bytes of a side.
func (o *observer) see(s *side, data []byte) {
	for len(data) > 0 {
		part, rest, ended := bytes.Cut(data, []byte("\n"))
		if len(s.line)+len(part) > maxLine {
			if s.outline == nil {
				s.outline = new(outline)
			}
			s.outline.add(s.line)
			o.keep(&psi.Input{Text: s.line, Source: s.name, Cause: errOverlong, Continues: true})
			s.line = nil
		}
		s.line, data = append(s.line, part...), rest
		if ended {
			o.endLine(s)
		}
	}
}

// endLine also takes a last line that has no newline.
func (o *observer) endLine(s *side) {
	line, long := s.line, s.outline
	s.line, s.outline = nil, nil
	if long != nil {
		long.add(line)
		o.keep(&psi.Input{Text: line, Source: s.name, Cause: errOverlong})
		line = long.text
	}
	if len(bytes.Trim(line, space)) == 0 {
		return
	}
	for _, text := range messagesIn(line) {
		if err := o.take(s, text, long != nil); err != nil && long == nil {
			o.keep(&psi.Input{Text: text, Source: s.name, Cause: err})
		}
	}
}

// take follows one message. After an error the message is worth a marker.
func (o *observer) take(s *side, text []byte, overlong bool) (err error) {
	m, _ := parseObject(text)
	switch {
	case m.has("method") && s == &o.client:
		err = o.request(m, overlong)
	case m.has("method"): // the server's requests have IDs of their own
	case m.members["result"] == nil && m.members["error"] == nil:
		return errNoMessage
	case s == &o.server:
		err = o.answer(m, overlong)
	}
	if m.repeats {
		return errRepeats
	}
	return err
}

func (o *observer) request(m object, overlong bool) error {
	params := m.object("params")
	c := &call{id: bytes.Clone(m.members["id"]), method: m.text("method"), started: o.now, overlong: overlong}
	switch {
	case c.isTool():
		c.tool = cmp.Or(params.text("name"), "(no name)")
		if !overlong {
			c.args, c.params = bytes.Clone(params.members["arguments"]), otherParams(params)
		}
	case c.method == "notifications/cancelled":
		o.cancel(params)
	case strings.HasPrefix(c.method, "tasks/"):
		c.task = params.text("taskId")
	}
	if c.id != nil {
		o.wait(idKey(c.id), c)
	} else if c.isTool() {
		o.record(c, outcome{event: "tool_unanswered"})
	}
	switch {
	case params.repeats:
		return errRepeats
	case c.isTool() && params.text("name") == "":
		return errNoMessage
	}
	return nil
}

// otherParams returns a tool call's other parameters as an object, or nil.
func otherParams(params object) []byte {
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(params.members)) {
		if name != "name" && name != "arguments" && name != "_meta" {
			text = appendMember(text, name, params.members[name])
		}
	}
	if text == nil {
		return nil
	}
	return append(text, '}')
}

// wait remembers a call. One that is forgotten to make room has a record of its
// start, and its answer becomes a marker.
func (o *observer) wait(key string, c *call) {
	o.waiting.add(key, c)
	for old := o.waiting.excess(); old != nil; old = o.waiting.excess() {
		if old.isTool() && !old.begun {
			o.record(old, outcome{event: "tool_start"})
		}
		o.waiting.remove(old)
	}
}

// cancel leaves the call waiting, since its answer may be on the way.
func (o *observer) cancel(params object) {
	c := o.waiting.find(params.members["requestId"])
	if c == nil || c.settled {
		return
	}
	if c.isTool() {
		o.record(c, outcome{event: "tool_cancelled", reason: params.members["reason"]})
	}
	c.settled = true
}

func (o *observer) answer(m object, overlong bool) error {
	c := o.waiting.find(m.members["id"])
	if c == nil {
		return errNoRequest
	}
	o.waiting.remove(c)
	if !c.isTool() && c.task == "" {
		return nil
	}
	result := m.object("result")
	end := outcome{event: "tool_end", result: m.members["result"], overlong: overlong}
	if m.has("error") {
		end.event, end.failure = "tool_error", m.members["error"]
	} else if string(result.members["isError"]) == "true" {
		end.event = "tool_error"
	}
	if !c.isTool() {
		o.answerTask(c, result, end)
		return nil
	}
	c.task = result.object("task").text("taskId")
	if c.task != "" {
		end.event = "tool_task"
	}
	o.record(c, end)
	if c.task != "" {
		o.wait(taskKey(c.task), c)
	}
	return nil
}

// answerTask takes the answer to a request about a task, which may end the tool
// call that became that task.
func (o *observer) answerTask(request *call, result object, end outcome) {
	c := o.waiting.findTask(request.task)
	switch status := result.text("status"); {
	case c == nil:
		return
	case request.method == "tasks/result":
		o.waiting.remove(c)
	case c.settled:
		return
	case status == "failed":
		end.event = "tool_error"
	case status == "cancelled":
		end.event = "tool_cancelled"
	default:
		return
	}
	o.record(c, end)
	c.settled = true
}

// noteSlowCalls records the start of each call that has waited a while.
func (o *observer) noteSlowCalls() {
	for _, c := range o.waiting.open() {
		if !c.begun && o.now.Sub(c.started) >= slowCall {
			o.record(c, outcome{event: "tool_start"})
		}
	}
}

// giveUp records the calls that still wait as unanswered.
func (o *observer) giveUp() {
	for _, c := range o.waiting.open() {
		o.record(c, outcome{event: "tool_unanswered"})
		c.settled = true
	}
}
