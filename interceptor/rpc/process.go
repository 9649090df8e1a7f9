package rpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/interceptor"
)

const envHint = "a plugin sees only the variables that its env setting lists"

// A process is the go-plugin runner. It exists because the stock runner hands
// the plugin the host's standard input and kills only the direct child.
type process struct {
	cmd            *exec.Cmd
	lifeline       io.Closer // the plugin's standard input
	stdout, stderr *os.File
	firstLine      atomic.Value // of stdout, as a string
	stderrTail     tail         // whole once stderrRead is closed
	log            hclog.Logger
	exited         chan struct{}
	stderrRead     chan struct{} // closed at the end of stderr

	mu      sync.Mutex
	running bool
	killed  bool
}

func newProcess(command, env []string, log hclog.Logger) *process {
	cmd := &exec.Cmd{Path: command[0], Args: command, Env: append([]string{}, env...), SysProcAttr: processAttributes()}
	return &process{cmd: cmd, log: log, exited: make(chan struct{}), stderrRead: make(chan struct{})}
}

func (p *process) Start(context.Context) error {
	var ends [3][2]*os.File // read and write end of stdin, stdout and stderr
	for i := range ends {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		ends[i] = [2]*os.File{r, w}
	}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = ends[0][0], ends[1][1], ends[2][1]
	p.lifeline, p.stdout, p.stderr = ends[0][1], ends[1][0], ends[2][0]
	defer ends[0][0].Close()
	defer ends[1][1].Close()
	defer ends[2][1].Close()

	started := make(chan error)
	go p.run(started)
	return <-started
}

func (p *process) run(started chan<- error) {
	// Linux sends the parent-death signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(p.exited)
	p.mu.Lock()
	err := context.Canceled
	if !p.killed {
		err = p.cmd.Start()
	}
	p.running = err == nil
	p.mu.Unlock()
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait()
	p.kill() // whatever it left in its group
	p.mu.Lock()
	p.running = false
	p.mu.Unlock()
	// A child that left the group may hold the pipes open for ever.
	deadline := time.Now().Add(time.Second)
	_, _ = p.stdout.SetReadDeadline(deadline), p.stderr.SetReadDeadline(deadline)
}

func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.killed = true
	if p.running {
		killGroup(p.cmd.Process)
	}
}

// hangUp ends the plugin's standard input, which asks it to exit.
func (p *process) hangUp() {
	if p.lifeline != nil {
		_ = p.lifeline.Close()
	}
}

func (p *process) release() {
	if p.lifeline != nil {
		<-p.exited
		_ = errors.Join(p.stdout.Close(), p.stderr.Close())
	}
}

func (p *process) Wait(context.Context) error {
	<-p.exited
	return nil
}

func (p *process) Kill(context.Context) error {
	p.kill()
	return nil
}

func (p *process) ID() string {
	if p.cmd.Process == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

func (p *process) Name() string                    { return p.cmd.Path }
func (p *process) Diagnose(context.Context) string { return "" }

// Stderr shows go-plugin only the end of the stream. The lines go to the log.
func (p *process) Stderr() io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		defer close(p.stderrRead)
		p.logLines(io.TeeReader(p.stderr, &p.stderrTail))
	}()
	return r
}

// Stdout shows go-plugin only the handshake, since it would stop reading at a
// long line and so block the plugin.
func (p *process) Stdout() io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		stdout := bufio.NewReader(p.stdout)
		if line, _ := stdout.ReadSlice('\n'); len(line) > 0 {
			p.firstLine.Store(string(line[:min(len(line), maxExcerpt)]))
			_, _ = io.WriteString(w, strings.TrimSuffix(string(line), "\n")+"\n")
		}
		p.logLines(stdout)
	}()
	return r
}

func (p *process) logLines(r io.Reader) {
	lines := &lineLogger{log: p.log}
	_, _ = io.Copy(lines, r)
	lines.flush()
}

func (p *process) PluginToHost(network, address string) (string, string, error) {
	if network != "unix" && runtime.GOOS != "windows" {
		return "", "", errors.New("a plugin must listen on a Unix socket, where no other user can reach it")
	}
	return network, address, nil
}

func (p *process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// describeExit says how the process ended.
func (p *process) describeExit() string {
	select {
	case <-p.exited:
		return p.cmd.ProcessState.String()
	case <-time.After(200 * time.Millisecond):
		return "it dropped the connection"
	}
}

// explain rewrites go-plugin's error for a start that failed.
func (p *process) explain(ctx context.Context, cause error) error {
	if p.cmd.Process == nil && ctx.Err() != nil {
		return interceptor.Errorf(interceptor.Unavailable, "the plugin was not started: %w", ctx.Err())
	} else if p.cmd.Process == nil {
		return interceptor.Errorf(interceptor.Unavailable, "cannot start the plugin: %w", cause).
			WithHint("check that the file is a program for this machine, and executable")
	}
	line, printed := p.firstLine.Load().(string)
	line = strings.TrimSuffix(line, "\n")
	deadline, limited := ctx.Deadline()
	switch {
	case strings.Count(line, "|") >= 3:
		reason, _, _ := strings.Cut(cause.Error(), "\n")
		return interceptor.Errorf(interceptor.Unavailable, "the plugin's handshake \"%s\" is unusable: %s",
			oneLine(line), oneLine(reason)).
			WithHint("it must print 1|1|unix|SOCKET|grpc once it listens")
	case printed:
		return interceptor.Errorf(interceptor.Unavailable, "the plugin printed \"%s\" in place of the handshake",
			oneLine(line)).
			WithHint("the first line on its standard output belongs to the handshake; print to standard error instead")
	case ctx.Err() != nil || (limited && time.Now().After(deadline)):
		return interceptor.Errorf(interceptor.Unavailable, "the plugin did not finish starting in time").
			WithHint("it must print and flush its handshake; %s", envHint)
	}
	p.kill()
	how := p.describeExit()
	<-p.stderrRead
	if words := strings.TrimSpace(string(p.stderrTail)); words != "" {
		how += ": " + oneLine(words)
	}
	return interceptor.Errorf(interceptor.Unavailable, "the plugin ended at start-up (%s)", how).WithHint(envHint)
}

// maxExcerpt is how much of a plugin's output an error quotes.
const maxExcerpt = 512

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(b []byte) (int, error) {
	all := append(*t, b...)
	*t = bytes.Clone(all[max(len(all)-maxExcerpt, 0):])
	return len(b), nil
}
