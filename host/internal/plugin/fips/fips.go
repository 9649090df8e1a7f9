// Package fips tells in which mode of Go's FIPS 140-3 module a program runs, and
// passes this process's mode on to its plugins.
package fips

import (
	"cmp"
	"crypto/fips140"
	"debug/buildinfo"
	"go/version"
	"os"
	"runtime/debug"
	"slices"
	"strings"
)

// A Mode is a value of fips140 in GODEBUG.
type Mode string

// The modes. Only is On, and also refuses what is not approved.
const (
	Off  Mode = "off"
	On   Mode = "on"
	Only Mode = "only"
)

// Unfrozen is Go's name for the module that changes with each release of Go.
const Unfrozen = "latest"

// A State is the cryptography of one run of a program.
type State struct {
	Mode Mode
	// Module is the version of the module that the program was built on.
	Module string
}

// Current returns the state of this process.
func Current() State {
	info, _ := debug.ReadBuildInfo()
	return State{Mode: currentMode(), Module: moduleOf(info)}
}

func currentMode() Mode {
	switch {
	case fips140.Enforced():
		return Only
	case fips140.Enabled():
		return On
	}
	return Off
}

// OfProgram returns the state that a program has when it is started with env. It
// reports false if the file cannot be read, or is not a Go program.
func OfProgram(path string, env []string) (State, bool) {
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return State{}, false
	}
	return stateOf(info, env), true
}

func stateOf(info *debug.BuildInfo, env []string) State {
	release, _, _ := strings.Cut(info.GoVersion, " ") // experiments may follow
	if version.IsValid(release) && version.Compare(release, "go1.24") < 0 {
		return State{Mode: Off, Module: "none"}
	}
	mode := cmp.Or(modeIn(godebugIn(env)), modeIn(setting(info, "DefaultGODEBUG")), Off)
	return State{Mode: mode, Module: moduleOf(info)}
}

func moduleOf(info *debug.BuildInfo) string {
	if module := setting(info, "GOFIPS140"); module != "" && module != "off" {
		return module
	}
	return Unfrozen
}

func setting(info *debug.BuildInfo, key string) string {
	if info == nil {
		return ""
	}
	for _, s := range info.Settings {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// PassOn returns a plugin's environment with this process's mode in it. A mode
// that env names already is the operator's choice, and stays.
func PassOn(env []string) []string {
	mode := currentMode()
	if mode == Off && modeIn(os.Getenv("GODEBUG")) != Off {
		return env // nobody has asked for a mode
	}
	return withMode(env, mode)
}

func withMode(env []string, mode Mode) []string {
	godebug := godebugIn(env)
	if modeIn(godebug) != "" {
		return env
	}
	if godebug != "" {
		godebug += ","
	}
	others := slices.DeleteFunc(slices.Clone(env),
		func(variable string) bool { return strings.HasPrefix(variable, "GODEBUG=") })
	return append(others, "GODEBUG="+godebug+"fips140="+string(mode))
}

// godebugIn returns the last value of GODEBUG, which is the one that a process gets.
func godebugIn(env []string) string {
	for _, variable := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(variable, "GODEBUG="); ok {
			return value
		}
	}
	return ""
}

// modeIn returns the last mode in a value of GODEBUG, as Go takes it, or "".
func modeIn(godebug string) Mode {
	for _, item := range slices.Backward(strings.Split(godebug, ",")) {
		value, named := strings.CutPrefix(item, "fips140=")
		if !named {
			continue
		}
		if value == "debug" { // on, with a log of the self-tests
			return On
		}
		return cmp.Or(Mode(value), Off)
	}
	return ""
}
