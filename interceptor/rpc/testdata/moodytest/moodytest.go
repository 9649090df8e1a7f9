//go:build unix

// Package moodytest drives the test plugin in ../moody.
package moodytest

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// Key is the plugin's public key.
var Key = testkit.Must(interceptor.NewPublicKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)).Public()))

// Main builds the plugin and any other packages, sets *program to the plugin's
// path, and runs the tests.
func Main(m *testing.M, program *string, others ...string) {
	*program = testkit.Program("moody")
	testkit.Main(m, append(others, "./interceptor/rpc/testdata/moody")...)
}

// Request asks for a signature in the given mood.
func Request(mood, message string) *interceptor.SignRequest {
	return &interceptor.SignRequest{
		Request: interceptor.Request{Identity: "moody", Subject: mood},
		Payload: interceptor.Payload{Message: []byte(message)}, Algorithm: interceptor.Ed25519,
	}
}

// Verifies reports whether signature is the plugin's, of message.
func Verifies(message, signature []byte) bool {
	return interceptor.Ed25519.Verify(testkit.Must(interceptor.ParsePublicKey(Key.SPKI)),
		interceptor.Payload{Message: message}, signature)
}

// A Start is one line of the file that MOODY_STARTS names.
type Start struct {
	PID int
	// Mode and Dir are those of the socket's folder.
	Mode, Dir string
}

// Starts reads that file.
func Starts(path string) (starts []Start) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		var s Start
		if _, err := fmt.Sscan(line, &s.PID, &s.Mode, &s.Dir); err == nil {
			starts = append(starts, s)
		}
	}
	return starts
}

// Gone reports whether a process has ended. In a container nobody may reap an
// orphan, so a zombie counts.
func Gone(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) != nil || bytes.Contains(stat, []byte(") Z "))
}

// Stop freezes a child of this process, and waits until that has taken effect.
func Stop(t testing.TB, pid int) {
	t.Helper()
	testkit.OK(t, syscall.Kill(pid, syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			testkit.OK(t, err)
			return
		}
	}
}

// Await waits until done reports true.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute / 2); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Fails checks the kind of err, and that it or its hint has each phrase.
func Fails(t testing.TB, err error, kind interceptor.Kind, phrases ...string) {
	t.Helper()
	if interceptor.KindOf(err) != kind {
		t.Fatalf("got kind %q, want %q: %v", interceptor.KindOf(err), kind, err)
	}
	for _, phrase := range phrases {
		if text := err.Error() + "; " + interceptor.HintOf(err); !strings.Contains(text, phrase) {
			t.Fatalf("%q lacks %q", text, phrase)
		}
	}
}
