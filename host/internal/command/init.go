package command

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/command/setup"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/interceptor/keytext"
)

func (a *app) initCommand() *cobra.Command {
	var plan setup.Plan
	var settings []string
	run := func(ctx context.Context, _ []string) (err error) {
		if plan.Settings, err = session.ParsePairs("--set", settings); err != nil {
			return err
		}
		if err := a.completePlan(&plan); err != nil {
			return err
		}
		return a.initServer(ctx, plan)
	}
	cmd := a.command("init", "Set up a server: its configuration, a notary, a signing key, two tokens and TLS", run)
	cmd.Example = "  sealhost init --server signer --backend softhsm --address localhost:8470"
	flags := cmd.Flags()
	flags.StringVar(&plan.Dir, "server", "", "the `folder` for its files and its record")
	flags.StringVar(&plan.Plugin, "backend", "", "the `name` of what has the keys: "+backendNames())
	flags.StringArrayVar(&settings, "set", nil, "a `NAME=VALUE` of the back end's settings (repeatable)")
	flags.StringVar(&plan.Address, "address", "", "the `address` at which runners reach it, as HOST:PORT")
	flags.StringVar(&plan.TLSCert, "tls-cert", "", "its TLS certificate's `file` (default: make one for a trial)")
	flags.StringVar(&plan.TLSKey, "tls-key", "", "the `file` of that certificate's key")
	flags.BoolVar(&plan.NotaryInFile, "notary-in-file", false,
		"keep the notary's key in a file, if the back end has no Ed25519")
	_ = cmd.MarkFlagRequired("server")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func backendNames() string { return strings.Join(slices.Sorted(maps.Keys(setup.Backends())), ", ") }

// completePlan asks a person for what the flags lack.
func (a *app) completePlan(p *setup.Plan) (err error) {
	if strings.Contains(p.Dir, "://") {
		return usagef("for init, --server names a folder").WithHint("give the URL as --address")
	}
	answers := bufio.NewScanner(a.stdin)
	stdin, isFile := a.stdin.(*os.File)
	ask := func(given, flag, question string) string {
		if given == "" && err == nil && isFile && term.IsTerminal(int(stdin.Fd())) {
			fmt.Fprint(a.stderr, question, ": ")
			answers.Scan()
			given = strings.TrimSpace(answers.Text())
		}
		if given == "" && err == nil {
			err = usagef("init needs %s", flag).WithHint("%s", question)
		}
		return given
	}
	p.Plugin = strings.ToLower(ask(p.Plugin, "--backend", "Where the keys are ("+backendNames()+")"))
	needed, known := setup.Backends()[p.Plugin]
	if !known && err == nil {
		return usagef("the back end must be one of %s", backendNames())
	}
	for _, name := range needed {
		p.Settings[name] = ask(p.Settings[name], "--set "+name+"=VALUE", "The setting "+name+" of "+p.Plugin)
	}
	p.Address = ask(p.Address, "--address", "The address for runners (such as localhost:8470)")
	p.Address = strings.TrimSuffix(strings.TrimPrefix(p.Address, "https://"), "/")
	for _, path := range []*string{&p.Dir, &p.TLSCert, &p.TLSKey} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	// The server is started from another folder, and another shell.
	for name, value := range p.Settings {
		path, isSource := strings.CutPrefix(value, "file:")
		if (isSource || name == "ca_cert" || name == "dir") && err == nil && !strings.HasPrefix(path, "~") {
			p.Settings[name], err = filepath.Abs(path)
			p.Settings[name] = strings.TrimSuffix(value, path) + p.Settings[name]
		}
	}
	if conf := os.Getenv("SOFTHSM2_CONF"); conf != "" && p.Plugin == "pkcs11" && err == nil {
		conf, err = filepath.Abs(conf)
		p.Env = []string{"SOFTHSM2_CONF=" + conf}
	}
	if p.TLSCert != "" && err == nil {
		_, err = keytext.KeyPair(p.TLSCert, p.TLSKey)
	}
	return err
}

// initServer makes the keys before it writes the files, so after a failure it can be run again.
func (a *app) initServer(ctx context.Context, p setup.Plan) error {
	files, err := p.Files()
	if err != nil {
		return err
	}
	for _, f := range files {
		if _, err := os.Lstat(filepath.Join(p.Dir, f.Name)); err == nil {
			return usagef("%s has a %s already", p.Dir, f.Name).WithHint("name a new folder")
		}
	}
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return usagef("%w", err)
	}
	if p.Plugin == "softhsm" {
		token, err := initToken(p.Dir)
		if err != nil {
			return err
		}
		p.Plugin, p.Env = "pkcs11", token.Env()
		maps.Copy(p.Settings, map[string]string{
			"module": token.Module, "token": token.Label, "pin_source": "file:" + token.PINFile,
		})
		if files, err = p.Files(); err != nil {
			return err
		}
	}
	if err := a.makeFirstKeys(ctx, p, files[len(files)-1]); err != nil {
		return err
	}
	var names []string
	for _, f := range files {
		if err := writeSecret(filepath.Join(p.Dir, f.Name), f.Text); err != nil {
			for _, written := range names {
				os.Remove(filepath.Join(p.Dir, written))
			}
			return err
		}
		names = append(names, f.Name)
	}
	return report(a, struct {
		Dir   string   `json:"dir"`
		Files []string `json:"files"`
	}{p.Dir, names}, func() { a.printNextSteps(p) })
}

func (a *app) makeFirstKeys(ctx context.Context, p setup.Plan, file setup.File) error {
	opts, err := a.flags.Base(a.stderr)
	if err != nil {
		return err
	}
	opts.Root = p.Dir
	if opts.Config, err = config.Parse("the new "+file.Name, []byte(file.Text)); err != nil {
		return err
	}
	h, err := node.New(opts)
	if err != nil {
		return err
	}
	defer h.Close()
	if _, err := ensureKey(ctx, h, setup.Notary, keys.Options{}); interceptor.KindOf(err) == interceptor.Unsupported {
		return usagef("the notary needs an Ed25519 key: %w", err).WithHint("add --notary-in-file")
	} else if err != nil {
		return err
	}
	// Every tool takes this kind of key, and Java only one that has a certificate.
	kind := keys.Options{Algorithm: interceptor.RSAPKCS1, Usage: []interceptor.Purpose{interceptor.Blob}}
	if p.Plugin != "gcpkms" { // whose keys have one algorithm each; a newer Java picks SHA-384, and OpenSSH SHA-512
		kind.OtherAlgorithms = []interceptor.Algorithm{interceptor.RSAPKCS1SHA384, interceptor.RSAPKCS1SHA512}
	}
	key, err := ensureKey(ctx, h, setup.Signer, kind)
	if err == nil && len(key.X509) == 0 {
		const tenYears = 3650
		_, err = h.ChangeKey(ctx,
			&api.KeyChange{Action: "x509", Identity: setup.Signer, SelfSign: "CN=" + setup.Signer, Days: tenYears})
	}
	return err
}

func (a *app) printNextSteps(p setup.Plan) {
	in := func(name string) string { return setup.Quote(filepath.Join(p.Dir, name)) }
	copied := "ci.env and ci.token"
	if p.TLSCert == "" {
		copied = "ci.env, ci.token and tls.crt"
		a.notef("note: the TLS certificate is for a trial, and lasts %d days", setup.TrialDays)
	}
	fmt.Fprintf(a.result(), `The keys %s and %s are pinned. On the server, run:
  sealhost serve --root %s --config %s
On a runner (for another machine, copy %s, and correct the paths in the first):
  . %s
  sealhost sign-blob FILE --identity %[2]s
An administrator uses admin.env, or signs in at https://%[7]s/console/ with admin.token.
`, setup.Notary, setup.Signer, setup.Quote(p.Dir), in("config.toml"), copied, in("ci.env"), p.Address)
}
