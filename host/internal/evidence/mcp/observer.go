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
	if line = bytes.TrimPrefix(line, []byte("\uFEFF")); len(bytes.Trim(line, space)) == 0 {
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
	case m.text("method") == "notifications/tasks":
		o.noteTask(m.object("params").text("taskId"), m.members["params"], overlong)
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
	switch task := o.waiting.findTask(c.task); {
	case c.isTool():
		o.settle(c, m, overlong)
	case task != nil && c.method == "tasks/result": // up to MCP 2025-11-25
		o.waiting.remove(task)
		o.settle(task, m, overlong)
	default:
		o.noteTask(c.task, m.members["result"], overlong)
	}
	return nil
}

// settle records the result or the error in m. Only a result of a known shape is a success.
func (o *observer) settle(c *call, m object, overlong bool) {
	result := m.object("result")
	end := outcome{event: "tool_unknown", result: m.members["result"], overlong: overlong}
	kind, task := result.text("resultType"), result.object("task").text("taskId")
	if kind == "task" {
		task = result.text("taskId")
	}
	switch {
	case m.has("error"):
		end.event, end.failure = "tool_error", m.members["error"]
	case string(result.members["isError"]) == "true":
		end.event = "tool_error"
	case task != "":
		end.event = "tool_task"
	case kind == "input_required":
		end.event = "tool_input_required"
	case isSuccess(result):
		end.event = "tool_end"
	}
	o.record(c, end)
	if end.event != "tool_task" {
		c.settled = true
		return
	}
	c.task, c.settled = task, false // one that was given up has an end to come again
	o.wait(taskKey(task), c)
	if kind == "task" { // it may have ended already
		o.noteTask(task, end.result, overlong)
	}
}

// isSuccess reports whether a result has something to show, and no member that could say more.
func isSuccess(result object) (shows bool) {
	for name, value := range result.members {
		switch {
		case name == "structuredContent", name == "toolResult", name == "content" && value[0] == '[':
			shows = shows || result.has(name)
		case name == "_meta", !result.has(name):
		case name == "isError" && string(value) == "false", name == "resultType" && stringIn(value) == "complete":
		default:
			return false
		}
	}
	return shows
}

// noteTask takes the state of a task, which may end the tool call that became that task.
func (o *observer) noteTask(id string, text []byte, overlong bool) {
	c := o.waiting.findTask(id)
	state, _ := parseObject(text)
	switch status := state.text("status"); {
	case c == nil || c.settled:
		return
	case status == "completed" && state.has("result") && !overlong:
		o.waiting.remove(c)
		o.settle(c, state, false)
		return
	case status == "completed" && state.has("result"): // its outline does not say whether it has failed
		o.record(c, outcome{event: "tool_unknown", overlong: true})
	case status == "failed":
		o.record(c, outcome{event: "tool_error", result: text, failure: state.members["error"], overlong: overlong})
	case status == "cancelled":
		o.record(c, outcome{event: "tool_cancelled", result: text, overlong: overlong})
	default:
		return
	}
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
