package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/command/setup"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/softhsm"
)

// These lines enclose the part of the configuration that init rewrites.
const (
	beginOurs = "# BEGIN sealhost softhsm init. Interceptors to ask before the token go above this line.\n"
	endOurs   = "# END sealhost softhsm init, which rewrites the lines in between. Other settings go below.\n"
)

func (a *app) softhsmCommand() *cobra.Command {
	var keys []string
	run := func(ctx context.Context, args []string) error {
		return a.initSoftHSM(ctx, args[0], keys)
	}
	cmd := a.command("init DIR", "Make a token, keys, pins and a configuration in DIR; eval the output to use them",
		run)
	cmd.Flags().StringArrayVar(&keys, "key", nil, "make and pin a key, as `ID[:ALGORITHM]` (repeatable)")
	cmd.Example = `  eval "$(sealhost softhsm init /tmp/hsm --key hsm-ci)"`
	return group("softhsm", "Set up a software HSM, for tests and trials", cmd)
}

type wantedKey struct {
	identity  string
	algorithm interceptor.Algorithm // empty if any will do
}

func parseWantedKeys(specs []string) (keys []wantedKey, err error) {
	for _, spec := range specs {
		identity, name, named := strings.Cut(spec, ":")
		key := wantedKey{identity: identity}
		if err = registry.CheckIdentity(identity); err == nil && named {
			key.algorithm, err = interceptor.ParseAlgorithm(name)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (a *app) initSoftHSM(ctx context.Context, dir string, specs []string) error {
	all, err := parseWantedKeys(specs)
	if err != nil {
		return err
	}
	opts, err := a.flags.Base(a.stderr)
	if err != nil {
		return err
	}
	if opts.Root, err = filepath.Abs(dir); err != nil {
		return err
	}
	token, err := initToken(opts.Root)
	if err != nil {
		return err
	}
	path := filepath.Join(opts.Root, "config.toml")
	if opts.Config, err = a.writeSoftHSMConfig(path, token, all); err != nil {
		return err
	}
	h, err := node.New(opts)
	if err != nil {
		return err
	}
	defer h.Close()
	for _, wanted := range all {
		key, err := ensureKey(ctx, h, wanted.identity, keys.Options{Algorithm: wanted.algorithm})
		if err != nil {
			return err
		}
		a.notef("%s: %s %s, on the token %s", wanted.identity, key.Algorithm, key.ID, token.Label)
	}
	a.notef("with this configuration the registry is %s, in place of the workspace's", h.Keys.Registry().Dir())
	return report(a, struct {
		Config        string `json:"config"`
		SoftHSMConfig string `json:"softhsm2_conf"`
		Registry      string `json:"registry"`
		Module        string `json:"module"`
		Token         string `json:"token"`
		PINFile       string `json:"pin_file"`
	}{path, token.ConfigFile, h.Keys.Registry().Dir(), token.Module, token.Label, token.PINFile}, func() {
		fmt.Fprintf(a.result(), "export SEALHOST_CONFIG=%s\nexport SOFTHSM2_CONF=%s\n",
			setup.Quote(path), setup.Quote(token.ConfigFile))
	})
}

func initToken(dir string) (*softhsm.Token, error) {
	token, err := softhsm.Init(dir)
	if errors.Is(err, softhsm.ErrNotInstalled) {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%w", err).
			WithHint("install the package softhsm2 (Debian) or softhsm (Fedora, Homebrew)")
	}
	return token, err
}

// ensureKey pins the token's key for the identity, and makes it if need be.
func ensureKey(ctx context.Context, h *node.Host, identity string, opts keys.Options) (*registry.Key, error) {
	key, err := h.Keys.Pin(ctx, identity, opts)
	if interceptor.KindOf(err) == interceptor.NotFound {
		return h.Keys.Generate(ctx, identity, opts)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", identity, err)
	}
	return key, nil
}

// writeSoftHSMConfig routes hsm-*, the keys, and those of earlier runs to the token.
func (a *app) writeSoftHSMConfig(path string, token *softhsm.Token, keys []wantedKey) (*config.Config, error) {
	identities := []string{"hsm-*"}
	old, err := os.ReadFile(path)
	above, rest, _ := strings.Cut(strings.ReplaceAll(string(old), "\r\n", "\n"), beginOurs)
	_, below, ours := strings.Cut(rest, strings.TrimSuffix(endOurs, "\n"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !ours:
		return nil, usagef("%s was not written by softhsm init", path).WithHint("use another folder")
	default:
		c, err := config.Parse(path, old)
		if err != nil {
			return nil, err
		}
		for _, i := range c.Interceptors {
			if i.Name == "softhsm" {
				identities = append(identities, i.Identities...)
			}
		}
	}
	for _, key := range keys {
		if !strings.HasPrefix(key.identity, "hsm-") {
			identities = append(identities, key.identity)
		}
	}
	slices.Sort(identities)
	identities = slices.Compact(identities)
	for i, identity := range identities {
		identities[i] = strconv.Quote(identity)
	}
	text := fmt.Sprintf(`%s%s[registry]
dir = %q

[[interceptor]]
name = "softhsm"
plugin = "pkcs11"
identities = [%s]
env = [%q]
config = { module = %q, token = %q, pin_source = %q, verify = true }
%s%s`, above, beginOurs, filepath.Join(filepath.Dir(path), ".aes", "keys"), strings.Join(identities, ", "),
		token.Env()[0], token.Module, token.Label, "file:"+token.PINFile, endOurs, strings.TrimPrefix(below, "\n"))
	c, err := config.Parse(path, []byte(text))
	if err != nil {
		return nil, err
	}
	return c, a.writeOutput(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}
