package command

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sealhost/sealhost/host/internal/command/session"
)

// An app is one run of the program: its streams and its global flags.
type app struct {
	version        string
	name           string // of the command that runs
	stdin          io.Reader
	stdout, stderr io.Writer
	// reserved is standard output once an output flag has named it. What would
	// have been printed there then goes to standard error.
	reserved io.Writer

	flags               session.Flags
	json, offline       bool
	notaries, witnesses []string
	witnessQuorum       int
	approvers           string // their file
	approverQuorum      int
	export              string // the folder to read in place of the record

	// issuer is the identity that was given for receipts, and nil if none are issued.
	issuer *string

	started  bool        // the arguments were accepted
	reported bool        // JSON was printed
	drains   atomic.Bool // the command ends by itself after a signal

	lost atomic.Pointer[error] // why a part of the result was not printed
}

// rootCommand has all commands, or only the one that is named, which spares it a tenth of its start.
func (a *app) rootCommand(named string) *cobra.Command {
	var commands []*cobra.Command
	all := map[string]func() *cobra.Command{
		"key": a.keyCommand, "sign-blob": a.signBlobCommand, "verify-blob": a.verifyBlobCommand,
		"ssh-agent": a.sshAgentCommand, "csr": a.csrCommand, "jwt": a.jwtCommand,
		"certify": a.certifyCommand, "countersign": a.countersignCommand, "verify": a.verifyCommand,
		"gate": a.gateCommand, "audit": a.auditCommand, "psi": a.psiCommand, "approval": a.approvalCommand,
		"store": a.storeCommand, "plugin": a.pluginCommand, "softhsm": a.softhsmCommand, "doctor": a.doctorCommand,
		"init": a.initCommand, "serve": a.serveCommand, "token": a.tokenCommand, "version": a.versionCommand,
		"man": a.manCommand, "pkcs11-helper": a.moduleHelperCommand,
	}
	for name, build := range all {
		if name == named || all[named] == nil {
			commands = append(commands, build())
		}
	}
	root := group("sealhost", "Sign with keys that stay in an HSM or KMS, and keep a record of every signature",
		commands...)
	root.Long = root.Short + `.

Exit codes: 0 passed; 1 the evidence or the policy failed; 2 wrong call or
configuration; 3 could not finish.`
	root.Version = a.version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.flags.Root, "root", "", "the workspace `folder` (default $PROJECT_ROOT, or the working folder)")
	flags.StringVar(&a.flags.Config, "config", "", "the configuration `file` (default $SEALHOST_CONFIG, or the user's)")
	flags.StringVar(&a.flags.TrustRoot, "trust-root", "", "the registry's `folder` (default $TRUST_ROOT, or .aes/keys)")
	flags.StringVar(&a.flags.LogLevel, "log-level", "",
		"the log's `level`: debug, info, warn, error or off (default $SEALHOST_LOG_LEVEL)")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "path" { // AgentV's other name for it
			name = "run-id"
		}
		return pflag.NormalizedName(name)
	})
	return root
}

// group returns a command that only holds others. An unknown one is an error,
// so that a mistyped check cannot pass.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				cmd.PrintErr(cmd.UsageString())
				return usagef("%s needs a command", cmd.CommandPath())
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return usagef("unknown command %q", args[0])
		},
	}
	for _, child := range commands {
		child.Flags().VisitAll(func(f *pflag.Flag) {
			if _, list := f.Value.(pflag.SliceValue); !list && f.NoOptDefVal == "" {
				f.Value = onceFlag{f.Value, f}
			}
		})
	}
	cmd.AddCommand(commands...)
	return cmd
}

// A onceFlag refuses a second value, which would silently drop the first: a
// signer, a run or a demand.
type onceFlag struct {
	pflag.Value
	flag *pflag.Flag
}

func (f onceFlag) Set(text string) error {
	if f.flag.Changed {
		return errors.New("it can be given only once")
	}
	return f.Value.Set(text)
}

// command returns a command that takes as many arguments as use names, such as
// "pin ID". An argument in brackets is optional.
func (a *app) command(use, short string, run func(ctx context.Context, args []string) error) *cobra.Command {
	names := strings.Fields(use)[1:]
	return &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > len(names) && !strings.Contains(use, "..."):
				return usagef("unexpected argument %q", args[len(names)])
			case len(args) < len(names)-strings.Count(use, "["):
				return usagef("%s needs %s", cmd.CommandPath(), names[len(args)])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			// An unset shell variable must not turn a check off.
			cmd.Flags().Visit(func(f *pflag.Flag) {
				if value := f.Value.String(); value == "" || value == "[]" {
					err = usagef("--%s is empty", f.Name)
				}
			})
			if err = cmp.Or(err, expandHome(cmd, args)); err != nil {
				return err
			}
			a.started, a.name = true, cmd.CommandPath()
			return run(cmd.Context(), args)
		},
	}
}
