package command

import (
	"context"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/p11"
	"github.com/sealhost/sealhost/host/internal/command/session"
)

// moduleHelperCommand is the one that libsealhost.so runs.
func (a *app) moduleHelperCommand() *cobra.Command {
	run := func(ctx context.Context, args []string) error {
		outliveBrokenPipes()
		var opened *session.Session
		helper := &p11.Helper{Program: args[1], Only: os.Getenv("SEALHOST_IDENTITY"), Report: a.printCause}
		helper.Open = sync.OnceValues(func() (_ p11.Service, err error) {
			if args[0] != p11.Protocol {
				return nil, usagef("libsealhost.so is of another release than the sealhost beside it").
					WithHint("after an upgrade, restart %s", helper.Program)
			}
			// Each helper of a program has the same workspace, wherever that program is by now.
			elsewhere := os.Chdir(args[2])
			opened, err = a.openSession()
			if err == nil && elsewhere != nil && opened.Server == nil && !filepath.IsAbs(os.Getenv("PROJECT_ROOT")) {
				return nil, usagef("%w", elsewhere).
					WithHint("give %s a PROJECT_ROOT that starts with /", helper.Program)
			}
			return opened, err
		})
		err := helper.Serve(ctx)
		if opened != nil {
			opened.Close()
		}
		return err
	}
	cmd := a.command("pkcs11-helper PROTOCOL PROGRAM FOLDER", "Answer the PKCS#11 module", run)
	cmd.Hidden = true
	return cmd
}
