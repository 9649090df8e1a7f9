package interceptor_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

type settings struct {
	Name  string `json:"name"`
	Inner struct {
		Count int `json:"count"`
	} `json:"inner"`
}

func decode(config string) error {
	return (&interceptor.ConfigureRequest{Config: []byte(config)}).Decode(&settings{})
}

func TestDecodeNamesTheSettingAndNotItsValue(t *testing.T) {
	var s settings
	testkit.OK(t, (&interceptor.ConfigureRequest{Config: []byte(`{"name": "n", "inner": {"count": 2}}`)}).Decode(&s))
	if err := decode(""); s.Name != "n" || s.Inner.Count != 2 || err != nil {
		t.Errorf("got %+v, %v", s, err)
	}
	for config, want := range map[string]string{
		`{"pin": "SECRET"}`:              `unknown setting "pin"`,
		`{"inner": {"count": "SECRET"}}`: `"inner.count" must be of type int`,
		`{"name": SECRET}`:               "not valid JSON",
		`{"name": "a", "name": "b"}`:     "not valid JSON",
	} {
		wantError(t, decode(config), interceptor.Invalid, want)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"name": "n", "inner": {"count": 1e99}}`)
	f.Add(`{"a\nb": [`)
	f.Fuzz(func(t *testing.T, config string) {
		if err := decode(config); err != nil && (interceptor.KindOf(err) != interceptor.Invalid || strings.Contains(err.Error(), "\n")) {
			t.Errorf("got %q", err)
		}
	})
}

func TestReadSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	for _, saved := range []string{" p w", " p w\n", "\uFEFF p w\r\n\r\n", "\xff\xfe \x00p\x00 \x00w\x00\r\x00\n\x00"} {
		testkit.WriteFile(t, path, saved)
		if got, err := interceptor.ReadSecret("file:" + path); got != " p w" || err != nil {
			t.Errorf("%q reads as %q, %v", saved, got, err)
		}
	}
	for _, saved := range []string{"\n", strings.Repeat("SECRET", 20_000), "\uFEFF" + strings.Repeat("SECRET", 20_000)} {
		testkit.WriteFile(t, path, saved)
		_, err := interceptor.ReadSecret("file:" + path)
		wantError(t, err, interceptor.Invalid, "empty or over 64 KiB")
	}
	t.Setenv("SEALHOST_TEST_FULL", "pw\r\n")
	t.Setenv("SEALHOST_TEST_EMPTY", "")
	if got, err := interceptor.ReadSecret("env:SEALHOST_TEST_FULL"); got != "pw" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for source, want := range map[string]string{
		"SECRET": "must be", "pass:SECRET": "must be", "env:": "must be", "env:SEALHOST_TEST_EMPTY": "empty or not set",
		"file:" + path + "-not": "reading a secret", "file:" + t.TempDir(): "reading a secret",
	} {
		_, err := interceptor.ReadSecret(source)
		wantError(t, err, interceptor.Invalid, want)
	}
}

func TestErrorsKeepWhatTheyWrap(t *testing.T) {
	base := interceptor.Errorf(interceptor.NotFound, "inner: %w", fs.ErrNotExist)
	inner := base.WithHint("look").WithProof(interceptor.Proof{"a": "b"})
	err := fmt.Errorf("top: %w", interceptor.Errorf(interceptor.Denied, "outer: %w", inner))
	if interceptor.KindOf(err) != interceptor.Denied || interceptor.HintOf(err) != "look" || interceptor.ProofOf(err)["a"] != "b" || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v lost its kind, hint, proof or cause", err)
	}
	if interceptor.HintOf(base) != "" || interceptor.ProofOf(base) != nil {
		t.Error("WithHint or WithProof changed the original")
	}
	if interceptor.KindOf(nil) != "" || interceptor.KindOf(fs.ErrClosed) != interceptor.Unavailable ||
		!strings.Contains(interceptor.HintOf(context.DeadlineExceeded), "timeout") {
		t.Error("an error without a kind has the wrong defaults")
	}
}
