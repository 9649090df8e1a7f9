package command

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/evidence/mcp"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) psiMCPCommand() *cobra.Command {
	var f runFlags
	run := func(ctx context.Context, args []string) error {
		if f.dir == "" {
			return usagef("--dir is required").
				WithHint("name the folder for the runs; an MCP client may start in any folder, so give the whole path")
		}
		return a.proxy(ctx, &f, args)
	}
	cmd := a.command("mcp --dir DIR [flags] -- COMMAND...",
		"Run an MCP server over stdio, and record and seal each tool call", run)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usagef("sealhost psi mcp needs the server's command, after --")
		}
		return nil
	}
	cmd.PreRun = func(*cobra.Command, []string) { a.reported = true } // standard output is the server's
	cmd.Flags().SetInterspersed(false)
	a.runFlags(cmd, &f)
	return cmd
}

func (a *app) proxy(ctx context.Context, f *runFlags, command []string) (err error) {
	server := exec.Command(command[0], command[1:]...)
	if _, err := exec.LookPath(command[0]); err != nil {
		return usagef("cannot run the server: %w", err).
			WithHint("check the command after --, and the PATH that the MCP client gives")
	}
	server.Stderr = a.stderr
	if server.Env, err = a.serverEnv(); err != nil {
		return err
	}
	rec, err := a.startRecording(ctx, f)
	if err != nil {
		return err
	}
	a.drains.Store(true)
	if err := ctx.Err(); err != nil { // the signal came before there was a server to pass it to
		return errors.Join(err, rec.finish(ctx))
	}
	result, err := (&mcp.Proxy{Server: server, In: a.stdin, Out: a.stdout, Recorder: rec, Warn: a.warnf}).Run()
	// After a failure to start there is no time for sealing, and nothing to seal.
	sealing, cancel := context.WithDeadline(context.WithoutCancel(ctx), result.SealBy)
	defer cancel()
	unsealed := rec.finish(sealing)
	if err != nil {
		return usagef("cannot run the server: %w", err)
	}
	if result.Lost != nil {
		a.warnf("the run is not closed: %v", result.Lost)
	}
	if unsealed != nil {
		a.printError(unsealed)
	}
	return exitStatus(result.Status)
}

// serverEnv returns our environment without what would let the server seal: the
// token under any name, and all that a local issuer's back ends are given.
func (a *app) serverEnv() (env []string, err error) {
	cfg, err := config.Load(a.flags.Config)
	if err != nil {
		return nil, err
	}
	source := a.flags.TokenSourceOf(cfg)
	token, _ := interceptor.ReadSecret(source) // opening the issuer reports that
	token = strings.TrimSpace(token)
	return slices.DeleteFunc(plugin.WithoutBackEndEnv(cfg, os.Environ()), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		fetchesToken := strings.HasPrefix(source, "github:") && strings.HasPrefix(name, "ACTIONS_ID_TOKEN_REQUEST_")
		return holdsToken(value, token) || strings.EqualFold(name, "SEALHOST_TOKEN") || fetchesToken
	}), nil
}

// holdsToken also finds a token within a value, such as "Bearer TOKEN", unless it
// is so short that it could be there by chance.
func holdsToken(value, token string) bool {
	const distinctLength = 16
	if len(token) >= distinctLength {
		return strings.Contains(value, token)
	}
	return token != "" && strings.TrimSpace(value) == token
}
