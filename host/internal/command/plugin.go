package command

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor/rpc"
	"github.com/sealhost/sealhost/plugins/pem"
)

func (a *app) pluginCommand() *cobra.Command {
	// The host starts itself this way, so that no PEM key is in its own memory.
	servePEM := a.command("serve-pem", "Serve the pem interceptor to a host", func(context.Context, []string) error {
		rpc.Serve(pem.New(""))
		return nil
	})
	servePEM.Hidden = true
	return group("plugin", "List and test interceptors",
		a.hostCommand("list", "List the interceptors, in the order in which they are asked", a.listPlugins),
		a.pluginCheckCommand(),
		servePEM,
	)
}

func (a *app) listPlugins(_ context.Context, h *node.Host, _ []string) error {
	plugins := h.Router.Describe()
	return report(a, plugins, func() {
		rows := [][]string{{"NAME", "IDENTITIES", "PROGRAM"}}
		for _, p := range plugins {
			identities, program := cmp.Or(strings.Join(p.Identities, " "), "(all)"), p.Command[0]
			if p.Fallback {
				identities = "(those that no pattern covers)"
			}
			if p.Pinned {
				program += " (pinned)"
			}
			if p.Opaque != "" {
				program += " (opaque: " + p.Opaque + ")"
			}
			rows = append(rows, []string{p.Name, identities, program})
		}
		a.printTable(rows)
	})
}
