package sshagent

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/crypto/ssh/agent"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc"
)

// A Socket is one that only this user can connect to.
type Socket struct {
	Path     string // absolute
	listener net.Listener
	folder   string // made for it, if any
}

// Listen makes a socket at path or, if that is empty, in a new private folder. It
// changes the umask for a moment, so call it before anything else makes files.
func Listen(path string) (s *Socket, err error) {
	s = &Socket{}
	if path == "" {
		temp, err := rpc.TempDir()
		if err != nil {
			return nil, err
		}
		if s.folder, err = os.MkdirTemp(temp, "sealhost-"); err != nil {
			return nil, err
		}
		path = filepath.Join(s.folder, "agent")
	}
	if s.Path, err = filepath.Abs(path); err == nil {
		s.listener, err = listenPrivately(s.Path)
	}
	if err == nil {
		return s, nil
	}
	s.Close()
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != os.ModeSocket {
		return nil, interceptor.Errorf(interceptor.Invalid, "%s is there already, and is not a socket", path).
			WithHint("give --socket a path that is free")
	}
	failure := interceptor.Errorf(interceptor.Invalid, "cannot make the agent's socket: %w", err)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, failure.WithHint("if no agent is running there, remove %s", path)
	}
	return nil, failure.WithHint("give --socket a path of under 100 bytes, in a folder that you can write to")
}

// Close removes the socket.
func (s *Socket) Close() {
	if s.listener != nil {
		s.listener.Close()
	}
	if s.folder != "" {
		os.Remove(s.folder)
	}
}

// Serve answers clients until ctx ends, and then waits for their requests to end.
func (a *Agent) Serve(ctx context.Context, s *Socket) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { s.listener.Close() })
	for {
		conn, err := s.listener.Accept()
		if err != nil && ctx.Err() != nil {
			return nil
		}
		if err != nil {
			s.listener.Close() // or clients would wait for ever
			return err
		}
		clients.Go(func() { a.serveClient(ctx, conn) })
	}
}

// serveClient reads on while a request is at work. A signature can wait for
// minutes, and should not be made for a client who has left.
func (a *Agent) serveClient(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	requests, feed := io.Pipe()
	defer requests.Close()
	go func() {
		_, _ = io.Copy(feed, conn)
		cancel()
		feed.Close()
	}()
	// It ends only with an error: the client hung up, or does not speak the protocol.
	_ = agent.ServeAgent(client{a, ctx}, struct {
		io.Reader
		io.Writer
	}{requests, conn})
}
