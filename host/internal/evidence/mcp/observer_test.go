package mcp

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/psi"
)

// observe plays lines that start with > for the client or < for the server, in
// pieces of a size. It describes each record in a few words.
func observe(t testing.TB, piece int, lines ...string) (records []string) {
	var chain psi.Chain
	o := newObserver(func(in *psi.Input) {
		kept, err := chain.Keep(in)
		if err != nil {
			t.Fatal(err)
		}
		if in.Cause != nil {
			records = append(records, fmt.Sprintf("marker %s %.90s", in.Source, in.Text))
			return
		}
		record, _ := parseObject(kept[0].JSON)
		words := []string{record.text("event"), record.text("name")}
		for _, name := range []string{"args", "result", "error", "reason", "late", "in_markers"} {
			if content := record.object(name).members["content"]; content != nil {
				words = append(words, fmt.Sprintf("%s=%.60s", name, bytes.TrimSuffix(bytes.TrimPrefix(content, []byte("[")), []byte("]"))))
			} else if record.has(name) {
				words = append(words, fmt.Sprintf("%s=%.60s", name, record.members[name]))
			}
		}
		records = append(records, strings.Join(words, " "))
	})
	for _, line := range lines {
		s := &o.client
		if line[0] == '<' {
			s = &o.server
		}
		for data := range slices.Chunk([]byte(line[1:]+"\n"), piece) {
			o.see(s, data)
		}
	}
	o.giveUp()
	return records
}

func callOf(id, tool, args string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, id, tool, args)
}

// answerOf makes a result that is no object its content, and observe shows only that.
func answerOf(id, result string) string {
	if result[0] != '{' {
		result = `{"content":[` + result + "]}"
	}
	return fmt.Sprintf(`{"result":%s,"id":%s}`, result, id)
}

func TestWhatIsRecorded(t *testing.T) {
	t.Parallel()
	const cancel, task = `>{"method":"notifications/cancelled","params":{"requestId":1,"reason":"slow"}}`, `{"task":{"taskId":"t"}}`
	for name, c := range map[string]struct{ lines, want []string }{
		"out of order": {
			[]string{">" + callOf("1", "a", `{"q":"}\","}`), ">" + callOf(`"x"`, "b", "2") + "\r", "<" + answerOf(`"\u0078"`, "20"), "<" + answerOf("1.0", "10")},
			[]string{"tool_end b args=2 result=20", `tool_end a args={"q":"}\","} result=10`}},
		"a byte order mark": {
			[]string{">\uFEFF" + callOf("1", "a", "1"), "<\uFEFF" + answerOf("1", "2")}, []string{"tool_end a args=1 result=2"}},
		"only a known shape is a success": {
			[]string{">" + callOf("1", "a", "1"), "<" + answerOf("1", `{"resultType":"input_required"}`),
				">" + callOf("2", "b", "1"), "<" + answerOf("2", `{"resultType":"later","content":1}`),
				">" + callOf("3", "c", "1"), `<{"id":3,"result":7}`, ">" + callOf("4", "d", "1"), "<" + answerOf("4", `{"isError":"true","content":1}`),
				">" + callOf("5", "e", "1"), "<" + answerOf("5", `{"resultType":"complete","content":[1],"_meta":{},"isError":false}`)},
			[]string{`tool_input_required a args=1 result={"resultType":"input_required"}`, "tool_unknown b args=1 result=1",
				"tool_unknown c args=1 result=7", "tool_unknown d args=1 result=1", "tool_end e args=1 result=1"}},
		"nor is one that has more, or the wrong type": {
			[]string{">" + callOf("1", "a", "1"), "<" + answerOf("1", `{"content":"boom"}`),
				">" + callOf("2", "b", "1"), "<" + answerOf("2", `{"content":[2],"status":"failed"}`),
				">" + callOf("3", "c", "1"), "<" + answerOf("3", `{"content":[3],"task":{"taskId":7}}`)},
			[]string{`tool_unknown a args=1 result="boom"`, "tool_unknown b args=1 result=2", "tool_unknown c args=1 result=3"}},
		"tasks of 2026-07-28": {
			[]string{">" + callOf("1", "a", "1"), "<" + answerOf("1", `{"resultType":"task","taskId":"t","content":0}`),
				">" + callOf("2", "b", "1"), "<" + answerOf("2", `{"resultType":"task","taskId":"u","content":0}`),
				">" + callOf("3", "c", "1"), "<" + answerOf("3", `{"resultType":"task","taskId":"v","content":0}`),
				`>{"id":4,"method":"tasks/get","params":{"taskId":"t"}}`, "<" + answerOf("4", `{"resultType":"complete","status":"working"}`),
				`>{"id":5,"method":"tasks/get","params":{"taskId":"t"}}`, "<" + answerOf("5", `{"status":"completed","result":{"isError":true}}`),
				`>{"id":6,"method":"tasks/get","params":{"taskId":"u"}}`, "<" + answerOf("6", `{"status":"failed","error":{"code":5}}`),
				`<{"method":"notifications/tasks","params":{"taskId":"v","status":"completed","result":{"content":[9]}}}`},
			[]string{"tool_task a args=1 result=0", "tool_task b args=1 result=0", "tool_task c args=1 result=0",
				`tool_error a args=1 result={"isError":true}`, `tool_error b args=1 result={"error":{"code":5},"status":"failed"} error={"code":5}`,
				"tool_end c args=1 result=9"}},
		"errors": {
			[]string{">" + callOf("1", "a", "1"), ">" + callOf("2", "b", "2"), `<{"id":1,"error":{"code":5}}`, "<" + answerOf("2", `{"isError":true}`)},
			[]string{`tool_error a args=1 error={"code":5}`, `tool_error b args=2 result={"isError":true}`}},
		"the server's own request has the same ID": {
			[]string{">" + callOf("1", "a", "1"), `<{"id":1,"method":"roots/list"}`, ">" + answerOf("1", "7"), "<" + cancel[1:], "<" + answerOf("1", "8")},
			[]string{"tool_end a args=1 result=8"}},
		"IDs that are alike": {
			[]string{">" + callOf("1", "a", "1"), `>{"id":"1","method":"ping"}`, "<" + answerOf(`"1"`, "{}"), "<" + answerOf("1", "8")},
			[]string{"tool_end a args=1 result=8"}},
		"IDs of any type, as JavaScript returns them": {
			[]string{">" + callOf("9007199254740993", "a", "1"), ">" + callOf(`{"b":1, "a":2}`, "b", "2"), ">" + callOf("null", "c", "3"),
				"<" + answerOf("null", "30"), "<" + answerOf(`{"a":2,"b":1}`, "20"), "<" + answerOf("9007199254740992", "10")},
			[]string{"tool_end c args=3 result=30", "tool_end b args=2 result=20", "tool_end a args=1 result=10"}},
		"a batch": {
			[]string{">[" + callOf("1", "a", "1") + ", " + callOf("2", "b", "2") + "]", "<[" + answerOf("2", "20") + "]"},
			[]string{"tool_end b args=2 result=20", "tool_unanswered a args=1"}},
		"cancelled, and answered all the same": {
			[]string{">" + callOf("1", "a", "1"), cancel, cancel, "<" + answerOf("1", "8")},
			[]string{`tool_cancelled a args=1 reason="slow"`, "tool_end a args=1 result=8 late=true"}},
		"a task": {
			[]string{">" + callOf("1", "a", "1"), "<" + answerOf("1", task), `>{"id":2,"method":"tasks/get","params":{"taskId":"t"}}`,
				"<" + answerOf("2", `{"status":"completed"}`), `>{"id":3,"method":"tasks/result","params":{"taskId":"t"}}`, "<" + answerOf("3", "8")},
			[]string{"tool_task a args=1 result=" + task, "tool_end a args=1 result=8"}},
		"a task that fails": {
			[]string{">" + callOf("1", "a", "1"), "<" + answerOf("1", task), `>{"id":2,"method":"tasks/get","params":{"taskId":"t"}}`, "<" + answerOf("2", `{"status":"failed"}`)},
			[]string{"tool_task a args=1 result=" + task, `tool_error a args=1 result={"status":"failed"}`}},
		"values that no record can have": {
			[]string{">" + callOf("1", "a", `["\ud83d",NaN]`), "<" + answerOf("1", "18446744073709551615")},
			[]string{`marker a {"event":"tool_end","name":"a","args":["\ud83d",NaN],"result":{"content":[1844674407370955`}},
		"what is no message, or answers nothing": {
			[]string{"<[INFO] ready", "< ", "<" + answerOf("4", "8"), `>{"method":"tools/call","method":"ping"}`},
			[]string{"marker server [INFO] ready", "marker server " + answerOf("4", "8"), `marker client {"method":"tools/call","method":"ping"}`}},
	} {
		for _, piece := range []int{1, 1 << 16} {
			if got := observe(t, piece, c.lines...); !slices.Equal(got, c.want) {
				t.Errorf("%s:\n got %q\nwant %q", name, got, c.want)
			}
		}
	}
}

func TestAnswerTooLongToHold(t *testing.T) {
	t.Parallel()
	var held strings.Builder
	var last string
	o := newObserver(func(in *psi.Input) {
		if in.Cause != nil {
			held.Write(in.Text)
		}
		last = string(in.Text[:min(len(in.Text), 1000)])
	})
	o.see(&o.client, []byte(callOf("1", "a", "1")+"\n"))
	answer := answerOf("1", `{"isError":true,"s":"`+strings.Repeat(`\"`, 4000)+`","content":[{"text":"`+strings.Repeat("}", maxLine)+`"}]}`)
	for data := range slices.Chunk([]byte(answer), 1<<16) {
		o.see(&o.server, data)
		if len(o.server.line) > maxLine {
			t.Fatalf("%d bytes are held", len(o.server.line))
		}
	}
	o.endLine(&o.server)
	if held.String() != answer {
		t.Errorf("the markers have %d bytes of %d", held.Len(), len(answer))
	}
	if !strings.HasPrefix(last, `{"event":"tool_error","name":"a","args":1,`) {
		t.Errorf("the call's record is %s", last)
	}
}

func TestWaitingCallsAreBounded(t *testing.T) {
	t.Parallel()
	var records []string
	o := newObserver(func(in *psi.Input) { records = append(records, string(in.Text)) })
	o.see(&o.client, []byte(callOf("1", "a", "1")+"\n"))
	for i := range maxWaiting {
		o.wait(fmt.Sprint(i), &call{})
	}
	o.see(&o.server, []byte(answerOf("1", "8")+"\n"))
	if len(records) != 2 {
		t.Fatalf("want the call's start and its answer, got %q", records)
	}
	if !strings.Contains(records[0], "tool_start") {
		t.Errorf("the first record is %q, want the call's start", records[0])
	}
	if want := answerOf("1", "8"); records[1] != want {
		t.Errorf("the second record is %q, want %q", records[1], want)
	}
}

func FuzzObserver(f *testing.F) {
	f.Add(callOf("1", "a", `{"q":[1,"\\"]}`), "["+answerOf("1", "NaN")+"]")
	f.Fuzz(func(t *testing.T, client, server string) {
		observe(t, 7, ">"+client, "<"+server)
		value := jsontext.Value(client)
		if _, ok := parseObject(value); !ok && value.IsValid() && value.Kind() == '{' {
			t.Errorf("%q is an object", client)
		}
		new(outline).add([]byte(server))
	})
}

func TestATaskThatBeginsLateStillGetsItsEnd(t *testing.T) {
	t.Parallel()
	got := observe(t, 100, ">"+callOf("1", "a", "1"), `>{"method":"notifications/cancelled","params":{"requestId":1}}`,
		"<"+answerOf("1", `{"resultType":"task","taskId":"t"}`),
		`>{"id":2,"method":"tasks/get","params":{"taskId":"t"}}`, "<"+answerOf("2", `{"status":"completed","result":{"content":[7]}}`))
	if last := got[len(got)-1]; last != "tool_end a args=1 result=7" {
		t.Errorf("got %q", got)
	}
}

func TestALongResultIsASuccessOnlyByItsShape(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 17<<20)
	for result, want := range map[string]string{`{"content":[{"text":"%s"}]}`: "tool_end", `{"status":"failed","error":"%s"}`: "tool_unknown"} {
		got := observe(t, 1<<20, ">"+callOf("1", "a", "1"), "<"+answerOf("1", fmt.Sprintf(result, long)))
		if !slices.ContainsFunc(got, func(record string) bool { return strings.HasPrefix(record, want+" a") }) {
			t.Errorf("%s: got %q", result, got)
		}
	}
}
