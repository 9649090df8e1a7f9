package audit

import (
	"net/url"
	"strconv"
	"time"

	"github.com/sealhost/sealhost/interceptor"
)

func (q *Query) texts() map[string]*string {
	return map[string]*string{
		"outcome": (*string)(&q.Outcome), "purpose": (*string)(&q.Purpose), "subject": &q.Subject, "caller": &q.Caller,
		"key_id": &q.KeyID, "approval_id": &q.ApprovalID, "origin": &q.Origin, "digest": &q.Digest, "event": &q.Event,
		"sha256": &q.File.SHA256, "sha384": &q.File.SHA384, "sha512": &q.File.SHA512,
	}
}

func (q *Query) times() map[string]*time.Time {
	return map[string]*time.Time{"since": &q.Since, "until": &q.Until}
}

// Values returns the query as the server's route /v1/audit/log takes it.
func (q Query) Values() url.Values {
	values := url.Values{"identity": q.Identities, "from_seq": {strconv.FormatInt(q.FromSeq, 10)}}
	for name, text := range q.texts() {
		if *text != "" {
			values.Set(name, *text)
		}
	}
	for name, t := range q.times() {
		if !t.IsZero() {
			values.Set(name, t.Format(time.RFC3339Nano))
		}
	}
	return values
}

// ParseQuery is the reverse of [Query.Values]. A parameter that is unknown, empty
// or repeated is an error, since the answer would not be to the question.
func ParseQuery(values url.Values) (q Query, err error) {
	texts, times := q.texts(), q.times()
	for name, given := range values {
		switch {
		case name == "identity":
			q.Identities = given
		case len(given) != 1 || given[0] == "":
			return q, interceptor.Errorf(interceptor.Invalid, "%.40q needs one value", name)
		case texts[name] != nil:
			*texts[name] = given[0]
		case times[name] != nil:
			if *times[name], err = time.Parse(time.RFC3339Nano, given[0]); err != nil {
				return q, interceptor.Errorf(interceptor.Invalid, "%s must be like 2027-01-31T12:00:00Z", name)
			}
		case name == "from_seq":
			if q.FromSeq, err = strconv.ParseInt(given[0], 10, 64); err != nil {
				return q, interceptor.Errorf(interceptor.Invalid, "from_seq must be a whole number")
			}
		default:
			return q, interceptor.Errorf(interceptor.Invalid, "unknown parameter %.40q", name)
		}
	}
	return q, nil
}
