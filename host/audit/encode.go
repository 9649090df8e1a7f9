package audit

import (
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/interceptor"
)

func (e Entry) encode(at journal.Envelope) ([]byte, error) {
	e.Seq, e.Prev, e.Time = at.Seq, at.Prev.String(), at.Time
	if e.Event != EventSign {
		return journal.Marshal(new(e))
	}
	for name := range e.Proof {
		if !utf8.ValidString(name) { // two such names could be written alike
			return nil, interceptor.Errorf(interceptor.Invalid, "a name in the proof is not UTF-8")
		}
	}
	line := e.appendSign(make(object, 0, 768))
	if len(line) > journal.MaxEntry {
		return nil, interceptor.Errorf(interceptor.Invalid, "the entry is larger than the limit of 64 KiB")
	}
	return line, nil
}

// appendSign writes a sign entry in the order of RFC 8785. It runs under the
// chain's lock for every signature, where there is no time to encode first and
// sort afterwards.
func (e *Entry) appendSign(o object) object {
	o = append(o, '{').optional("algorithm", string(e.Algorithm)).text("caller", e.Caller).optional("error", e.Error).
		text("event", e.Event).text("identity", e.Identity).text("interceptor", e.Interceptor).optional("key_id", e.KeyID)
	if e.Opaque {
		o = append(o.name("opaque"), "true"...)
	}
	o = o.text("outcome", string(e.Outcome)).text("payload_kind", e.PayloadKind).text("payload_sha256", e.PayloadSHA256).text("prev", e.Prev)
	o = append(o.name("proof"), '{')
	for _, name := range slices.SortedFunc(maps.Keys(e.Proof), compareUTF16) {
		o = o.text(name, e.Proof[name])
	}
	o = append(o, '}').text("purpose", string(e.Purpose)).optional("request_id", e.RequestID)
	o = strconv.AppendInt(o.name("seq"), e.Seq, 10)
	return append(o.optional("signature", e.Signature).text("subject", e.Subject).text("time", e.Time.Format(time.RFC3339Nano)), '}')
}

func compareUTF16(a, b string) int {
	return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b)))
}

// An object is JSON that ends inside an object. Bytes that are not UTF-8 are
// written as U+FFFD.
type object []byte

func (o object) name(name string) object {
	if o[len(o)-1] != '{' {
		o = append(o, ',')
	}
	o, _ = jsontext.AppendQuote(o, name)
	return append(o, ':')
}

func (o object) text(name, value string) object {
	o, _ = jsontext.AppendQuote(o.name(name), value)
	return o
}

func (o object) optional(name, value string) object {
	if value == "" {
		return o
	}
	return o.text(name, value)
}
