package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/setup"
	"github.com/sealhost/sealhost/host/internal/command/sshagent"
)

// A shell's exit codes for a command that does not start.
const (
	exitCannotRun = 126
	exitNoCommand = 127
)

func (a *app) sshAgentCommand() *cobra.Command {
	var identities []string
	var path string
	run := func(ctx context.Context, command []string) error {
		socket, err := sshagent.Listen(path)
		if err != nil {
			return err
		}
		defer socket.Close()
		log.SetOutput(io.Discard) // the agent library would repeat each failure, raw
		s, err := a.openSession()
		if err != nil {
			return err
		}
		defer s.Close()
		agent := &sshagent.Agent{Service: s, Identities: withoutRepeats(identities), Report: a.printCause}
		if err := agent.Check(ctx); err != nil {
			return err
		}
		a.drains.Store(true)
		if len(command) > 0 {
			return a.runUnderAgent(ctx, agent, socket, command)
		}
		return a.serveAgent(ctx, agent, socket)
	}
	cmd := a.command("ssh-agent [-- COMMAND...]", "Let git and OpenSSH sign with some identities", run)
	a.serverFlags(cmd)
	cmd.Long = cmd.Short + `.

It runs the command with SSH_AUTH_SOCK set, and ends with its exit status. Without
a command it prints that variable, and serves until it is interrupted.`
	cmd.Args = cobra.ArbitraryArgs
	cmd.Flags().SetInterspersed(false) // what follows the command's name is its own
	cmd.Flags().StringSliceVarP(&identities, "identity", "i", nil, "offer the key of this `ID` (repeatable)")
	cmd.Flags().StringVar(&path, "socket", "", "the socket's `path` (default: in a new private folder)")
	_ = cmd.MarkFlagRequired("identity")
	return cmd
}

func withoutRepeats(names []string) (unique []string) {
	for _, name := range names {
		if !slices.Contains(unique, name) {
			unique = append(unique, name)
		}
	}
	return unique
}

func (a *app) serveAgent(ctx context.Context, agent *sshagent.Agent, socket *sshagent.Socket) error {
	if !signal.Ignored(syscall.SIGHUP) { // a terminal that closes must not leave the socket behind
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	err := report(a, struct {
		Socket string `json:"socket"`
	}{socket.Path}, func() { fmt.Fprintf(a.result(), "export SSH_AUTH_SOCK=%s\n", shellWord(socket.Path)) })
	if err != nil {
		return err
	}
	return agent.Serve(ctx, socket)
}

// shellWord quotes text if a shell needs that.
func shellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	if strings.Trim(text, plain) == "" {
		return text
	}
	return setup.Quote(text)
}

// runUnderAgent serves for as long as the command runs, also after a signal: the
// command decides what that means.
func (a *app) runUnderAgent(
	ctx context.Context, agent *sshagent.Agent, socket *sshagent.Socket, command []string,
) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var serving sync.WaitGroup
	defer serving.Wait()
	defer stop()
	serving.Go(func() {
		if err := agent.Serve(ctx, socket); err != nil {
			a.printCause(err)
		}
	})
	child := exec.Command(command[0], command[1:]...)
	child.Stdin, child.Stdout, child.Stderr = a.stdin, a.stdout, a.stderr
	status, err := socket.Run(child)
	if err == nil {
		return exitStatus(status)
	}
	a.printError(usagef("cannot run the command: %w", err))
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitStatus(exitNoCommand)
	}
	return exitStatus(exitCannotRun)
}
