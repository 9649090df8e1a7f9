package command

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/command/setup"
	"github.com/sealhost/sealhost/host/internal/server"
)

type serveFlags struct {
	listen      string
	behindProxy bool
}

func (f *serveFlags) apply(c *config.Config) *config.Config {
	c.Server.Listen = cmp.Or(f.listen, c.Server.Listen)
	c.Server.BehindProxy = c.Server.BehindProxy || f.behindProxy
	return c
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	run := func(ctx context.Context, _ []string) error {
		return a.serve(ctx, &f)
	}
	cmd := a.command("serve", "Sign, certify and seal over HTTP; SIGHUP reloads, SIGTERM drains", run)
	cmd.Flags().StringVar(&f.listen, "listen", "", "the `address` (default: listen under [server], or 127.0.0.1:8470)")
	cmd.Flags().BoolVar(&f.behindProxy, "behind-proxy", false,
		"allow plain HTTP beyond loopback, because a proxy ends TLS")
	return cmd
}

func (a *app) serve(ctx context.Context, f *serveFlags) (err error) {
	a.drains.Store(true)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	// Go collects whenever the heap has doubled, which for a small one is all the
	// time. These pages count towards it, but are never touched and take no memory.
	ballast := make([]byte, 24<<20)
	defer runtime.KeepAlive(ballast)
	// Every request waits for the goroutine that commits. With a thread to spare, that
	// need not queue behind the requests each time that it is back from the disk.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}

	var opts server.Options
	if opts.Host, err = a.hostOptions(); err != nil {
		return err
	}
	if err := a.checkIsHost(opts.Host.Config); err != nil {
		return err
	}
	if opts.Certify, err = certifyDefaults(); err != nil {
		return err
	}
	level := hclog.LevelFromString(cmp.Or(a.flags.LogLevel, os.Getenv("SEALHOST_LOG_LEVEL"), "info"))
	log := hclog.New(&hclog.LoggerOptions{Name: "sealhost", Level: level, Output: a.stderr, JSONFormat: true})
	opts.Host.Logger, opts.Host.Config = log, f.apply(opts.Host.Config)
	s, err := server.New(opts)
	if err != nil {
		return err
	}
	defer s.Close()
	listener, err := s.Listen()
	if err != nil {
		return err
	}
	if opts.Host.Config.Audit.Identity == "" {
		log.Warn("no checkpoints will be signed", "hint", "set identity under [audit]")
	}
	go func() {
		for range hangups {
			c, err := config.Load(a.flags.Config)
			if err == nil {
				err = s.Reload(ctx, f.apply(c))
			}
			s.NoteReload(err)
		}
	}()
	return s.Serve(ctx, listener)
}

func (a *app) tokenCommand() *cobra.Command {
	cmd := a.command("token FILE", "Write a new bearer token to a private file, and print its hash for the server",
		func(_ context.Context, args []string) error {
			token, sum := setup.NewToken()
			if err := writeSecret(args[0], token+"\n"); err != nil {
				return err
			}
			made := struct {
				File   string `json:"file"`
				SHA256 string `json:"token_sha256"`
			}{args[0], sum}
			return report(a, made, func() { a.printf("token_sha256 = %q", made.SHA256) })
		})
	cmd.Example = "  sealhost token ci.token >> config.toml   # under a [[server.caller]]"
	return cmd
}

// writeSecret makes a file that only its owner can read. It replaces none.
func writeSecret(path, secret string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return usagef("%w", err).WithHint("name a new file")
	}
	_, err = io.WriteString(f, secret)
	if err = cmp.Or(err, f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}
