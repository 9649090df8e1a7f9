package mcp

import (
	"bytes"
	"container/list"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// These bound the requests that are remembered until their answer.
const (
	maxWaiting      = 1 << 16
	maxWaitingBytes = 64 << 20
)

// A call is a request of the client's. All of them are followed, so that the
// answer to one is never taken for the answer to another.
type call struct {
	id     []byte
	method string
	// tool, args and params are those of a tool call.
	tool         string
	args, params []byte
	started      time.Time
	// task is the task that a tool call became, or that another request is about.
	task string

	overlong bool // its arguments are in markers
	begun    bool // a record has its arguments
	settled  bool // a record says how it ended, though an answer may yet come

	key   string
	size  int
	place *list.Element
}

func (c *call) isTool() bool { return c.method == "tools/call" }

// calls are those that wait, by key and by age.
type calls struct {
	byKey  map[string][]*call
	oldest list.List
	size   int
}

// idKey is the same for IDs that a peer may take for the same: 1 and 1.0, a long
// integer and the double nearest to it, and for the TypeScript client 1 and "1".
func idKey(id []byte) string {
	text := string(id)
	if bytes.HasPrefix(id, []byte(`"`)) {
		text = stringIn(id)
	} else if value := jsontext.Value(id).Clone(); value.Canonicalize() == nil {
		text = string(value)
	}
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(number, 'g', -1, 64)
	}
	return "id " + text
}

func taskKey(task string) string { return "task " + task }

func (cs *calls) add(key string, c *call) {
	if cs.byKey == nil {
		cs.byKey = map[string][]*call{}
	}
	c.key, c.place = key, cs.oldest.PushBack(c)
	c.size = len(key) + len(c.id) + len(c.method) + len(c.tool) + len(c.args) + len(c.params) + len(c.task)
	cs.byKey[key] = append(cs.byKey[key], c)
	cs.size += c.size
}

func (cs *calls) remove(c *call) {
	cs.byKey[c.key] = slices.DeleteFunc(cs.byKey[c.key], func(other *call) bool { return other == c })
	if len(cs.byKey[c.key]) == 0 {
		delete(cs.byKey, c.key)
	}
	cs.oldest.Remove(c.place)
	cs.size -= c.size
}

// find returns the call that an ID most likely means, or nil: one that spells it
// the same, then one that is not settled, then the oldest.
func (cs *calls) find(id []byte) (best *call) {
	bestScore := -1
	for _, c := range cs.byKey[idKey(id)] {
		score := 0
		if bytes.Equal(c.id, id) {
			score += 2
		}
		if !c.settled {
			score++
		}
		if score > bestScore {
			best, bestScore = c, score
		}
	}
	return best
}

func (cs *calls) findTask(task string) *call {
	if found := cs.byKey[taskKey(task)]; len(found) > 0 {
		return found[0]
	}
	return nil
}

// excess returns the oldest call if too many wait, or else nil.
func (cs *calls) excess() *call {
	if cs.oldest.Len() <= maxWaiting && cs.size <= maxWaitingBytes {
		return nil
	}
	return cs.oldest.Front().Value.(*call)
}

// open returns the tool calls that are not settled, oldest first.
func (cs *calls) open() (open []*call) {
	for e := cs.oldest.Front(); e != nil; e = e.Next() {
		if c := e.Value.(*call); c.isTool() && !c.settled {
			open = append(open, c)
		}
	}
	return open
}
