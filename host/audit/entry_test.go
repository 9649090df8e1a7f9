package audit_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// fill gives v a value that is not zero, and differs from that of other names.
func fill(t *testing.T, v reflect.Value, name string) {
	if v.Type() == reflect.TypeFor[time.Time]() {
		v.Set(reflect.ValueOf(time.Date(2031, 2, 3, 4, 5, 6, 7000, time.UTC)))
		return
	}
	if v.Type() == reflect.TypeFor[jsontext.Value]() {
		v.SetBytes([]byte(`{"some":"` + name + `"}`))
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString("some " + name)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(len(name)))
	case reflect.Uint8:
		v.SetUint(uint64(len(name)))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem(), name)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0), name)
	case reflect.Array:
		fill(t, v.Index(0), name)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, key, name+" key")
		fill(t, value, name)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i), v.Type().Field(i).Name)
		}
	default:
		t.Fatalf("%s has the kind %s, which this test cannot fill yet", name, v.Kind())
	}
}

var members = slices.DeleteFunc(reflect.VisibleFields(reflect.TypeFor[audit.Entry]()), func(f reflect.StructField) bool { return f.Anonymous })

func survivesItsLine(t *testing.T, e *audit.Entry, what string) {
	t.Helper()
	line, err := e.Line()
	testkit.OK(t, err)
	got, err := audit.ParseEntry(line)
	testkit.OK(t, err)
	if len(got.Proof) == 0 {
		got.Proof = nil // a sign entry has the member even when it is empty
	}
	if !reflect.DeepEqual(got, e) {
		t.Errorf("%s is lost from a %s entry: %s", what, e.Event, line)
	}
	canonical := jsontext.Value(line).Clone()
	testkit.OK(t, canonical.Canonicalize())
	if string(canonical) != string(line) {
		t.Errorf("with %s, a %s entry is not in the form of RFC 8785: %s", what, e.Event, line)
	}
}

func TestLineLosesNoField(t *testing.T) {
	t.Parallel()
	for _, event := range []string{audit.EventSign, audit.EventKey, audit.EventAccess, audit.EventResume} {
		for _, field := range members {
			e := &audit.Entry{Event: event, Prev: "00"}
			fill(t, reflect.ValueOf(e).Elem().FieldByIndex(field.Index), field.Name)
			survivesItsLine(t, e, field.Name)
		}
		all := new(audit.Entry)
		fill(t, reflect.ValueOf(all).Elem(), "Entry")
		all.Event = event
		survivesItsLine(t, all, "one of all fields")
	}
}

func TestASignEntryHasItsMembersEvenIfTheyAreEmpty(t *testing.T) {
	t.Parallel()
	e := &audit.Entry{Event: audit.EventSign, Outcome: audit.Failed, Prev: "00"}
	const want = `{"caller":"","event":"sign","identity":"","interceptor":"","outcome":"failed","payload_kind":"","payload_sha256":"",` +
		`"prev":"00","proof":{},"purpose":"","seq":0,"subject":"","time":"0001-01-01T00:00:00Z"}`
	if got := string(testkit.Must(e.Line())); got != want {
		t.Errorf("got %s", got)
	}
}
