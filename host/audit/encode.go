package audit

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
)

// Line returns the entry as the chain holds it, without a newline. It is the
// reverse of [ParseEntry].
func (e *Entry) Line() ([]byte, error) {
	if e.Event != EventSign || !e.onlySignMembers() {
		return journal.Marshal(e)
	}
	for name := range e.Proof {
		if !utf8.ValidString(name) { // two such names could be written alike
			return nil, interceptor.Errorf(interceptor.Invalid, "a name in the proof is not UTF-8")
		}
	}
	line := e.appendSign(make(object, 0, 1024))
	if len(line) > journal.MaxEntry {
		return nil, interceptor.Errorf(interceptor.Invalid, "the entry is larger than the limit of 64 KiB")
	}
	return line, nil
}

// onlySignMembers reports whether appendSign would write all that e has. It
// clears what that writes, so a member that is added to Entry is never dropped.
func (e *Entry) onlySignMembers() bool {
	rest := *e
	rest.Seq, rest.Prev, rest.Time, rest.Event = 0, "", time.Time{}, ""
	rest.Outcome, rest.Identity, rest.Interceptor, rest.Purpose = "", "", "", ""
	rest.Subject, rest.Caller, rest.RequestID, rest.Proof = "", "", "", nil
	rest.PayloadSHA256, rest.PayloadKind, rest.Algorithm, rest.KeyID = "", "", "", ""
	rest.Opaque, rest.SignatureSHA256, rest.Error, rest.Withheld = false, "", "", 0
	rest.LedgerID, rest.SequenceNumber, rest.ArtefactSHA256 = "", 0, ""
	rest.Auth = nil
	return reflect.ValueOf(&rest).Elem().IsZero()
}

// appendSign writes a sign entry in the order of RFC 8785. It runs under the
// chain's lock for every signature, where there is no time to encode first and
// sort afterwards.
func (e *Entry) appendSign(o object) object {
	o = append(o, '{')
	o = o.optional("algorithm", string(e.Algorithm))
	o = o.optional("artefact_sha256", e.ArtefactSHA256)
	if e.Auth != nil {
		o = e.Auth.appendTo(o.name("auth"))
	}
	o = o.text("caller", e.Caller)
	o = o.optional("error", e.Error)
	o = o.text("event", e.Event)
	o = o.text("identity", e.Identity)
	o = o.text("interceptor", e.Interceptor)
	o = o.optional("key_id", e.KeyID)
	o = o.optional("ledger_id", e.LedgerID)
	if e.Opaque {
		o = append(o.name("opaque"), "true"...)
	}
	o = o.text("outcome", string(e.Outcome))
	o = o.text("payload_kind", e.PayloadKind)
	o = o.text("payload_sha256", e.PayloadSHA256)
	o = o.text("prev", e.Prev)
	o = append(o.name("proof"), '{')
	for _, name := range slices.SortedFunc(maps.Keys(e.Proof), compareUTF16) {
		o = o.text(name, e.Proof[name])
	}
	o = append(o, '}')
	o = o.text("purpose", string(e.Purpose))
	o = o.optional("request_id", e.RequestID)
	o = o.number("seq", e.Seq)
	if e.SequenceNumber != 0 {
		o = o.number("sequence_number", e.SequenceNumber)
	}
	o = o.optional("signature_sha256", e.SignatureSHA256)
	o = o.text("subject", e.Subject)
	o = o.text("time", e.Time.Format(time.RFC3339Nano))
	if e.Withheld != 0 {
		o = o.number("withheld", e.Withheld)
	}
	return append(o, '}')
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

func (o object) number(name string, value int64) object {
	return strconv.AppendInt(o.name(name), value, 10)
}

func (o object) optional(name, value string) object {
	if value == "" {
		return o
	}
	return o.text(name, value)
}
