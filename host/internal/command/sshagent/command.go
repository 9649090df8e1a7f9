package sshagent

import (
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// interruptWasIgnored is read before main asks for that signal, which would hide
// that a shell started this process as a background job.
var interruptWasIgnored = signal.Ignored(os.Interrupt)

// Run runs a command that uses the socket, and passes signals on to it. It
// returns the exit status as a shell would: 128 and the number of a signal that
// ended it. The error is for a command that did not start.
func (s *Socket) Run(cmd *exec.Cmd) (status int, err error) {
	// SSH_AGENT_PID is another agent's, which "ssh-agent -k" would end.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(v string) bool { return strings.HasPrefix(v, "SSH_AGENT_PID=") })
	cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK="+s.Path)
	if interruptWasIgnored {
		signal.Ignore(os.Interrupt)
	}
	signals := make(chan os.Signal, len(forwarded))
	for _, sig := range forwarded {
		if !signal.Ignored(sig) { // as under nohup, which the command inherits
			signal.Notify(signals, sig)
		}
	}
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case sig := <-signals:
			if !fromKeyboard(sig) {
				_ = cmd.Process.Signal(sig) // it may have ended just now
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return 0, err
			}
			if wait, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
				return 128 + int(wait.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}
