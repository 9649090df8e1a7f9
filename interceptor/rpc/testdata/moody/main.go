// Command moody is a plugin that misbehaves on request. Its arguments say how
// it starts, and a request's subject what Sign or CanSign does. It signs for "moody*" with
// the Ed25519 key whose seed is all zeros.
package main

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

var (
	key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	// Serve replaces the variables; these stay the process's own streams.
	stdout, stderr = os.Stdout, os.Stderr
)

type moody struct {
	// Closed names a file that Close writes.
	Closed string `json:"closed"`
}

func (m *moody) Configure(_ context.Context, req *interceptor.ConfigureRequest) error {
	return req.Decode(m)
}

func (m *moody) Close() error {
	if m.Closed == "" {
		return nil
	}
	return os.WriteFile(m.Closed, nil, 0o600)
}

func (*moody) CanSign(ctx context.Context, req *interceptor.Request) (bool, error) {
	switch req.Subject {
	case "ponder": // until it is told to stop, and then logs why
		fmt.Fprintln(stderr, req.RequestID, "began")
		<-ctx.Done()
		fmt.Fprintln(stderr, req.RequestID, "ended:", ctx.Err())
		return false, ctx.Err()
	case "veto":
		return false, interceptor.Errorf(interceptor.Denied, "not today")
	}
	return strings.HasPrefix(req.Identity, "moody"), nil
}

func (m *moody) CanVerify(ctx context.Context, req *interceptor.Request) (bool, error) {
	return m.CanSign(ctx, req)
}

func (*moody) Verify(_ context.Context, req *interceptor.VerifyRequest) (bool, error) {
	return req.Algorithm.Verify(key.Public(), req.Payload, req.Signature), nil
}

func (*moody) Sign(ctx context.Context, req *interceptor.SignRequest) (*interceptor.Signature, error) {
	proof := interceptor.Proof{"pid": strconv.Itoa(os.Getpid())}
	if len(req.Message) == 0 && slices.Contains(os.Args, "fragile") {
		os.Exit(7)
	}
	switch mood, arg, _ := strings.Cut(req.Subject, ":"); mood {
	case "sleep":
		duration, _ := time.ParseDuration(arg)
		select {
		case <-time.After(duration):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	case "stuck":
		time.Sleep(time.Minute)
	case "exit":
		os.Exit(7)
	case "error":
		return nil, interceptor.Errorf(interceptor.Kind(arg), "%s", req.Message).
			WithHint("a hint").WithProof(interceptor.Proof{"rule": "7"})
	case "env":
		proof["env"] = strings.Join(os.Environ(), "\n")
	case "request":
		proof["request"] = fmt.Sprintln(req.Identity, req.Purpose, req.Subject, req.Caller, req.RequestID, req.KeyID,
			req.ArtefactSHA256, req.Claims.Map())
	case "stderr":
		_, _ = stderr.Write(req.Message)
	case "stdout":
		_, _ = stdout.Write(req.Message)
	case "print":
		fmt.Print(string(req.Message))
	case "hclog":
		hclog.Default().Warn(string(req.Message), string(req.Message), string(req.Message))
	case "child":
		child := exec.Command(os.Args[0], "silent")
		if err := child.Start(); err != nil {
			return nil, err
		}
		proof["child"] = strconv.Itoa(child.Process.Pid)
	}
	signature, err := req.Algorithm.Sign(key, req.Payload)
	return &interceptor.Signature{Bytes: signature, Algorithm: req.Algorithm, Proof: proof}, err
}

func main() {
	// Each start adds a line, with the mode of the socket's folder.
	if log, err := os.OpenFile(os.Getenv("MOODY_STARTS"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		dir, _ := os.Stat(os.Getenv("PLUGIN_UNIX_SOCKET_DIR"))
		fmt.Fprintln(log, os.Getpid(), dir.Mode(), os.Getenv("PLUGIN_UNIX_SOCKET_DIR"))
		log.Close()
	}
	if _, err := os.Stat(os.Getenv("MOODY_BROKEN")); err == nil {
		fmt.Fprintln(stderr, "no \x1b[1mlicence")
		os.Exit(4)
	}
	for _, arg := range os.Args[1:] {
		switch mode, text, _ := strings.Cut(arg, ":"); mode {
		case "say":
			fmt.Println(text)
		case "silent":
			time.Sleep(time.Minute)
			return
		case "plain":
			servePlain(text == "deaf")
			return
		}
	}
	rpc.Serve(&moody{})
}
