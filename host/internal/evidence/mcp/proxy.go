// Package mcp stands between an MCP client and a server that speaks over stdio.
// It passes both streams on unchanged, and records the client's tool calls.
// A line that is no MCP message becomes a marker named client or server.
package mcp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sealhost/sealhost/host/psi"
)

// A client closes the server's input, sends SIGTERM two seconds later, and
// SIGKILL after two more. These times keep within one such step.
const (
	// closeAfter is when the run is closed though the server has not ended.
	closeAfter = 1200 * time.Millisecond
	sealUntil  = 1700 * time.Millisecond
	// After the server has ended, sealing gets this long at least and at most.
	minSealing, maxSealing = 300 * time.Millisecond, time.Second
	// quietFor ends the wait for output that the server's children hold open.
	quietFor = 200 * time.Millisecond
)

// A Recorder is what the proxy uses of a run's recorder.
type Recorder interface {
	Keep(*psi.Input) (psi.Hash, error)
	End(why string) (psi.Hash, error)
}

// A Proxy serves one client.
type Proxy struct {
	// Server is not started yet. Its input and output are the proxy's to set.
	Server *exec.Cmd
	// In and Out are the client's. Out is closed with the server's output, if it can be.
	In       io.Reader
	Out      io.Writer
	Recorder Recorder
	Warn     func(format string, args ...any)

	tap *tap
	// reads counts the starts and the ends of reads of the server's output, so it
	// is odd during one.
	reads atomic.Int64
}

// A Result says how a session ended.
type Result struct {
	// Status is the server's exit code, or 128 and the signal that ended it.
	Status int
	// SealBy is when the proxy should exit, so that no client has to kill it.
	SealBy time.Time
	// Lost says why the run lacks a record, if it does.
	Lost error
}

// Run returns once the server has ended and the run is closed. An error means
// that the server did not start. From here on, the process catches signals.
func (p *Proxy) Run() (Result, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, passedSignals...)
	// A write to a client that has left then fails, and does not end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	input, output, exited, err := p.start()
	if err != nil {
		return Result{}, err
	}
	p.tap = startTap(p.Recorder, p.Warn)
	inputEnded, outputEnded := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(inputEnded)
		p.copyInput(input)
	}()
	go func() {
		defer close(outputEnded)
		p.copyOutput(output)
	}()

	toldToEnd, stopping := p.awaitServer(exited, inputEnded, signals)
	p.awaitOutput(outputEnded, signals, stopping)
	result := Result{Status: p.Server.ProcessState.ExitCode()}
	if status, ok := p.Server.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	result.Lost = p.tap.finish(fmt.Sprintf("the server ended with status %d", result.Status))
	sealing := maxSealing
	if !toldToEnd.IsZero() {
		sealing = min(max(sealUntil-time.Since(toldToEnd), minSealing), maxSealing)
	}
	result.SealBy = time.Now().Add(sealing)
	return result, nil
}

// start makes its own pipes, as Wait would close those of os/exec with output unread.
func (p *Proxy) start() (input, output *os.File, exited chan struct{}, err error) {
	serverIn, input, err := os.Pipe()
	if err != nil {
		return nil, nil, nil, err
	}
	defer serverIn.Close()
	output, serverOut, err := os.Pipe()
	if err != nil {
		return nil, nil, nil, errors.Join(err, input.Close())
	}
	defer serverOut.Close()
	p.Server.Stdin, p.Server.Stdout, p.Server.SysProcAttr = serverIn, serverOut, serverAttributes()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // on Linux the server lives only as long as this thread
		err := p.Server.Start()
		started <- err
		if err == nil {
			_ = p.Server.Wait() // ProcessState has the status
		}
	}()
	if err := <-started; err != nil {
		return nil, nil, nil, errors.Join(err, input.Close(), output.Close())
	}
	return input, output, exited, nil
}

// copyInput reads on after the server has stopped reading, so that calls which it
// never got are recorded too.
func (p *Proxy) copyInput(server io.WriteCloser) {
	defer server.Close()
	for buf := make([]byte, 64<<10); ; {
		n, err := p.In.Read(buf)
		if n > 0 {
			p.tap.pass(&p.tap.client, buf[:n])
			_, _ = server.Write(buf[:n])
		}
		if err != nil {
			p.tap.enqueue(func() { p.tap.endLine(&p.tap.client) })
			return
		}
	}
}

// copyOutput breaks the server's pipe when the client breaks ours.
func (p *Proxy) copyOutput(server io.ReadCloser) {
	defer server.Close()
	if closer, ok := p.Out.(io.Closer); ok {
		defer closer.Close()
	}
	for buf := make([]byte, 64<<10); ; {
		p.reads.Add(1)
		n, err := server.Read(buf)
		p.reads.Add(1)
		if n > 0 {
			p.tap.pass(&p.tap.server, buf[:n])
			_, err = p.Out.Write(buf[:n])
		}
		if err != nil {
			return
		}
	}
}

// awaitServer passes signals on until the server ends. It returns when the client
// last asked for that, and whether it was with a signal. A server that stays is
// not hurried, but the run is closed before the client turns to force. An answer
// that comes after that opens the run again.
func (p *Proxy) awaitServer(
	exited, inputEnded <-chan struct{}, signals <-chan os.Signal,
) (toldToEnd time.Time, stopping bool) {
	var closing <-chan time.Time
	for {
		select {
		case <-exited:
			return toldToEnd, stopping
		case <-closing:
			closing = nil
			p.tap.enqueue(func() { p.tap.closeRun("the client ended the session") })
			continue
		case <-inputEnded:
			inputEnded = nil
		case s := <-signals:
			_ = p.Server.Process.Signal(s) // it may have just ended
			if !asksToEnd(s) {
				continue
			}
			stopping = true
		}
		toldToEnd = time.Now()
		if closing == nil {
			closing = time.After(closeAfter)
		}
	}
}

func asksToEnd(s os.Signal) bool { return s == os.Interrupt || s == syscall.SIGTERM }

// awaitOutput lets the last output reach the client. A client may take its time
// to read it, unless it has sent a signal.
func (p *Proxy) awaitOutput(ended <-chan struct{}, signals <-chan os.Signal, stopping bool) {
	var limit <-chan time.Time
	for {
		if stopping && limit == nil {
			limit = time.After(2 * quietFor)
		}
		before := p.reads.Load()
		select {
		case <-ended:
			return
		case <-limit:
			return
		case <-signals:
			stopping = true
		case <-time.After(quietFor):
			if before%2 == 1 && p.reads.Load() == before {
				return
			}
		}
	}
}
