package fips

import (
	"os"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/sealhost/sealhost/testdata/testkit"
)

func TestTheModeJoinsAPluginsOwnSettings(t *testing.T) {
	for name, c := range map[string]struct{ env, want []string }{
		"no GODEBUG":     {[]string{"A=1"}, []string{"A=1", "GODEBUG=fips140=only"}},
		"other settings": {[]string{"GODEBUG=a=1", "A=1", "GODEBUG=b=2"}, []string{"A=1", "GODEBUG=b=2,fips140=only"}},
		"a like name":    {[]string{"GODEBUG=fips140ems=0"}, []string{"GODEBUG=fips140ems=0,fips140=only"}},
		"its own mode":   {[]string{"GODEBUG=fips140=on,a=1"}, []string{"GODEBUG=fips140=on,a=1"}},
	} {
		if got := withMode(c.env, Only); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOffIsPassedOnOnlyIfItWasAskedFor(t *testing.T) {
	if currentMode() != Off {
		t.Skip("the tests run in FIPS mode")
	}
	for godebug, want := range map[string][]string{"": nil, "a=1": nil, "a=1,fips140=off": {"GODEBUG=fips140=off"}} {
		t.Setenv("GODEBUG", godebug)
		if got := PassOn(nil); !slices.Equal(got, want) {
			t.Errorf("under %q: got %q, want %q", godebug, got, want)
		}
	}
}

func TestTheStateFollowsFromTheBuildAndTheEnvironment(t *testing.T) {
	ordinary := &debug.BuildInfo{GoVersion: "go1.26.0"}
	old := &debug.BuildInfo{GoVersion: "go1.23.4 X:boringcrypto"}
	frozen := &debug.BuildInfo{GoVersion: "go1.26.0", Settings: []debug.BuildSetting{
		{Key: "DefaultGODEBUG", Value: "a=1,fips140=on"}, {Key: "GOFIPS140", Value: "v1.0.0"},
	}}
	for _, c := range []struct {
		info    *debug.BuildInfo
		godebug string
		want    State
	}{
		{ordinary, "", State{Off, Unfrozen}},
		{ordinary, "fips140=debug", State{On, Unfrozen}},
		{ordinary, "fips140=off,fips140=only", State{Only, Unfrozen}},
		{frozen, "a=1", State{On, "v1.0.0"}},
		{frozen, "fips140=off", State{Off, "v1.0.0"}},
		{frozen, "fips140=", State{Off, "v1.0.0"}},
		{old, "fips140=on", State{Off, "none"}},
	} {
		if got := stateOf(c.info, []string{"GODEBUG=" + c.godebug}); got != c.want {
			t.Errorf("%s %v under %q: got %v, want %v", c.info.GoVersion, c.info.Settings, c.godebug, got, c.want)
		}
	}
}

func TestOnlyAGoProgramHasAState(t *testing.T) {
	got, known := OfProgram(testkit.Must(os.Executable()), os.Environ())
	if !known {
		t.Fatal("this program's state is unknown")
	}
	if got != Current() {
		t.Errorf("its file says %v, but it runs as %v", got, Current())
	}
	if state, known := OfProgram("fips.go", nil); known {
		t.Errorf("a text file has the state %v", state)
	}
}
