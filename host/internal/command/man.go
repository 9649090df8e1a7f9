package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// shown returns a command and all below it that the help lists.
func shown(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() && child.Name() != "completion" {
			all = append(all, shown(child)...)
		}
	}
	return all
}

// manCommand is for whoever makes a package.
func (a *app) manCommand() *cobra.Command {
	cmd := a.command("man DIR", "Write the man pages into DIR", func(_ context.Context, args []string) error {
		for _, page := range shown(a.rootCommand("")) {
			path := filepath.Join(args[0], manName(page)+".1")
			if err := os.WriteFile(path, a.manPage(page), 0o644); err != nil { //nolint:gosec // anybody may read it
				return err
			}
		}
		return nil
	})
	cmd.Hidden = true
	return cmd
}

func manName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func (a *app) manPage(cmd *cobra.Command) []byte {
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n", "\n\\&").Replace
	page := fmt.Appendf(nil, ".TH %s 1 \"\" \"sealhost %s\"\n.nh\n.ad l\n", strings.ToUpper(manName(cmd)), a.version)
	section := func(title, format, text string) {
		if text = strings.TrimSpace(text); text != "" {
			page = fmt.Appendf(page, ".SH %s\n"+format+"\n", title, escape(text))
		}
	}
	section("NAME", "%s", manName(cmd)+" - "+cmd.Short)
	section("SYNOPSIS", `\fB%s\fR`, cmd.UseLine())
	section("DESCRIPTION", "%s", cmd.Long)
	page = append(page, ".SH OPTIONS\n"...)
	for _, f := range append(flagsOf(cmd.LocalFlags()), flagsOf(cmd.InheritedFlags())...) {
		page = fmt.Appendf(page, ".TP\n\\fB%s\\fR\n\\&%s\n", escape(f[0]), escape(f[1]))
	}
	section("EXAMPLES", ".nf\n%s\n.fi", cmd.Example)
	var related []string
	for _, other := range shown(cmd.Root()) {
		if other == cmd.Parent() || other.Parent() == cmd {
			related = append(related, manName(other)+"(1)")
		}
	}
	section(`"SEE ALSO"`, "%s", strings.Join(related, ", "))
	return page
}

// flagsOf returns how each is written, and what it does.
func flagsOf(flags *pflag.FlagSet) (all [][2]string) {
	flags.VisitAll(func(f *pflag.Flag) {
		value, meaning := pflag.UnquoteUsage(f)
		written := strings.TrimSpace("--" + f.Name + " " + strings.ToUpper(value))
		if f.Shorthand != "" {
			written = "-" + f.Shorthand + ", " + written
		}
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			meaning += " (default " + f.DefValue + ")"
		}
		if !f.Hidden && f.Name != "help" {
			all = append(all, [2]string{written, meaning})
		}
	})
	return all
}
