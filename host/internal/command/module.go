package command

import (
	"context"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/p11"
	"github.com/sealhost/sealhost/host/internal/command/session"
)

// moduleHelperCommand is the one that libsealhost.so runs.
func (a *app) moduleHelperCommand() *cobra.Command {
	run := func(ctx context.Context, args []string) error {
		var opened *session.Session
		helper := &p11.Helper{Program: args[1], Only: os.Getenv("SEALHOST_IDENTITY"), Report: a.printCause}
		helper.Open = sync.OnceValues(func() (_ p11.Service, err error) {
			if args[0] != p11.Protocol {
				return nil, usagef("libsealhost.so is of another release than the sealhost beside it").
					WithHint("after an upgrade, restart %s", helper.Program)
			}
			opened, err = a.openSession()
			return opened, err
		})
		err := helper.Serve(ctx)
		if opened != nil {
			opened.Close()
		}
		return err
	}
	cmd := a.command("pkcs11-helper PROTOCOL PROGRAM", "Answer the PKCS#11 module", run)
	cmd.Hidden = true
	return cmd
}
