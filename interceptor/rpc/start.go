package rpc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/rpc/internal/pb"
)

const (
	defaultStartTimeout = 10 * time.Second
	// exitGrace is how long a plugin has to end by itself before it is killed.
	exitGrace = 2 * time.Second
)

// Options say how to start a plugin.
type Options struct {
	// Command is the path of the program, and its arguments.
	Command []string
	// SHA256 is the hex digest that the program must have, if it is not empty.
	SHA256 string
	// Env is the plugin's whole environment, as NAME=value.
	Env []string
	// Sink selects the mirror service in place of the signing service.
	Sink bool
	// Configure is sent as the first call.
	Configure interceptor.ConfigureRequest
	// Logger gets the plugin's log lines. It may be nil.
	Logger hclog.Logger
}

// A Client is one run of a plugin's process. It satisfies the interfaces of
// package interceptor, and is safe for concurrent use.
type Client struct {
	process *process
	plugin  *plugin.Client
	conn    *grpc.ClientConn
	signer  pb.InterceptorServiceClient
	sink    pb.SinkServiceClient
	mux     *mux // nil if the plugin has only unary calls
	done    chan struct{}
	end     func() // closes done
	closing sync.Once
	// signsIfCan is true if the mux takes CanSign and Sign as one call.
	signsIfCan bool
}

// Start starts and configures a plugin. The context bounds only the start.
func Start(ctx context.Context, opts Options) (*Client, error) {
	if len(opts.Command) == 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "the plugin has no command")
	}
	if err := checkProgram(opts.Command[0], opts.SHA256); err != nil {
		return nil, err
	}
	tempDir, err := TempDir()
	if err != nil {
		return nil, err
	}
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	timeout := defaultStartTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), time.Millisecond)
	}
	c := &Client{process: newProcess(opts.Command, opts.Env, opts.Logger), done: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.done) })
	var socketDir string
	c.plugin = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{"sealhost": &service{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		SkipHostEnv:      true,
		AutoMTLS:         runtime.GOOS == "windows", // where go-plugin uses TCP
		StartTimeout:     timeout,
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: tempDir},
		Logger:           hclog.NewNullLogger(), // the host reports starts and exits in its own words
		SyncStdout:       &lineLogger{log: opts.Logger},
		SyncStderr:       &lineLogger{log: opts.Logger},
		GRPCDialOptions: []grpc.DialOption{
			grpc.WithNoProxy(),
			grpc.WithIdleTimeout(0),
			grpc.WithDisableServiceConfig(),
			grpc.WithInitialWindowSize(window),
			grpc.WithInitialConnWindowSize(window),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxWire)),
		},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, dir string) (runner.Runner, error) {
			socketDir = dir
			c.process.cmd.Env = append(c.process.cmd.Env, spec.Env...)
			return c.process, nil
		},
	})
	err = c.connect(ctx, &opts)
	// The one connection is made or never will be. Without the socket nobody
	// else can connect, and not even a killed host leaves one behind.
	_ = os.RemoveAll(socketDir)
	if err != nil {
		c.Kill()
		return nil, err
	}
	opts.Logger.Debug("started the plugin", "program", opts.Command[0], "pid", c.PID())
	go c.watchConnection()
	return c, nil
}

func (c *Client) connect(ctx context.Context, opts *Options) error {
	if ctx.Err() != nil {
		return c.process.explain(ctx, ctx.Err())
	}
	stop := context.AfterFunc(ctx, c.process.kill)
	defer stop()
	protocol, err := c.plugin.Client()
	if err != nil {
		return c.process.explain(ctx, err)
	}
	c.conn = protocol.(*plugin.GRPCClient).Conn // no other protocol is allowed
	c.signer, c.sink = pb.NewInterceptorServiceClient(c.conn), pb.NewSinkServiceClient(c.conn)

	configure := c.signer.Configure
	if opts.Sink {
		configure = c.sink.Configure
	}
	config := opts.Configure.Config
	if len(config) == 0 {
		config = []byte("{}")
	}
	resp, err := configure(ctx, &pb.ConfigureRequest{
		Name: validUTF8(opts.Configure.Name), ConfigJson: config, StateDir: validUTF8(opts.Configure.StateDir),
	})
	if err := c.check(ctx, resp.GetError(), err); err != nil && !errors.Is(err, interceptor.ErrNotImplemented) {
		return fmt.Errorf("configuring: %w", err)
	}
	if resp.GetMultiplex() && !opts.Sink {
		stream, err := c.signer.Multiplex(context.WithoutCancel(ctx))
		if err != nil {
			return c.check(ctx, nil, err)
		}
		c.mux, c.signsIfCan = newMux(stream), resp.GetSignIfCan()
	}
	return nil
}

// watchConnection closes c.done when the plugin can take no more calls.
func (c *Client) watchConnection() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if c.mux != nil {
		go func() {
			<-c.mux.broken
			cancel()
		}()
	}
	// gRPC lets calls through a moment before it reports the connection ready.
	c.conn.WaitForStateChange(ctx, connectivity.Connecting)
	c.conn.WaitForStateChange(ctx, connectivity.Ready)
	c.end()
}

// Done is closed when the process has died or dropped its connection. The
// client must still be closed.
func (c *Client) Done() <-chan struct{} { return c.done }

// PID returns the ID of the plugin's process.
func (c *Client) PID() int { return c.process.cmd.Process.Pid }

// Close asks the plugin to end, kills it if it does not, and returns when the
// process and its children are gone. The error is always nil.
func (c *Client) Close() error {
	c.closing.Do(func() {
		defer time.AfterFunc(exitGrace, c.process.kill).Stop()
		c.process.hangUp()
		c.plugin.Kill()
		c.process.release()
	})
	return nil
}

// HangUp ends the plugin's standard input and does nothing else, as the death
// of the host would. It returns an error unless the plugin then exits with
// status 0 before ctx ends. The client must still be closed.
func (c *Client) HangUp(ctx context.Context) error {
	c.process.hangUp()
	select {
	case <-c.process.exited:
		if state := c.process.cmd.ProcessState; !state.Success() {
			return interceptor.Errorf(interceptor.Unavailable, "the plugin ended with %s", state)
		}
		return nil
	case <-ctx.Done():
		return interceptor.Errorf(interceptor.Unavailable, "the plugin still runs after its standard input ended").
			WithHint("read standard input in a thread of its own, and exit at its end")
	}
}

// Kill is [Client.Close] without the asking.
func (c *Client) Kill() {
	c.process.kill()
	_ = c.Close()
}
