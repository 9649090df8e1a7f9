// Package command has the flags and the output of each command.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/interceptor"
)

// Exit codes.
const (
	exitFailed     = 1 // the evidence or the policy
	exitUsage      = 2 // the call or the configuration
	exitUnfinished = 3 // a back end, a plugin or the chain
)

// errFailed ends a command that has already printed its negative verdict.
var errFailed = errors.New("failed")

// An exitStatus ends a command with that of the program which it ran.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Main runs the command that the arguments name, and exits.
func Main(version string) { start(version, (*app).run) }

func start(version string, run func(a *app, ctx context.Context, args []string) int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, version: buildVersion(version)}
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		if !a.drains.Load() {
			// A read from a terminal or a pipe does not end with the context.
			time.Sleep(3 * time.Second)
			os.Exit(exitUnfinished)
		}
	})
	os.Exit(run(a, ctx, os.Args[1:]))
}

func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand(append(args, "")[0])
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usagef("%w", err).WithHint("%s --help", cmd.CommandPath())
	}
	return a.finish(ctx, err)
}

// finish tells of a command's error, and returns its exit code.
func (a *app) finish(ctx context.Context, err error) int {
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if lost := a.lost.Load(); lost != nil && err == nil {
		err = interceptor.Errorf(interceptor.Unavailable,
			"the command did its work, but could not print the result: %w", *lost).
			WithHint("check where standard output leads")
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errFailed):
		return exitFailed
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err = errors.New("interrupted")
	}
	a.printError(err)
	switch interceptor.KindOf(err) {
	case interceptor.Denied:
		return exitFailed
	case interceptor.Invalid, interceptor.NotFound, interceptor.Unsupported:
		return exitUsage
	default:
		return exitUnfinished
	}
}

func usagef(format string, args ...any) *interceptor.Error {
	return interceptor.Errorf(interceptor.Invalid, format, args...)
}

// printCause prints an error and its hint, in one write.
func (a *app) printCause(err error) {
	fmt.Fprintln(a.stderr, session.ErrorText(err))
}

// printError also gives a caller who asked for JSON something to parse.
func (a *app) printError(err error) {
	a.printCause(err)
	if a.json && !a.reported {
		_ = printJSON(a, struct {
			OK    bool             `json:"ok"`
			Error string           `json:"error"`
			Kind  interceptor.Kind `json:"kind"`
			Hint  string           `json:"hint,omitzero"`
		}{false, err.Error(), interceptor.KindOf(err), interceptor.HintOf(err)})
	}
}
