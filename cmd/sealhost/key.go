package main

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/cmd/internal/pubfile"
	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) keyCommand() *cobra.Command {
	return group("key", "Make, pin and retire keys",
		a.pinCommand("generate", "Make a key in the identity's back end, and pin it"),
		a.pinCommand("pin", "Pin the key that the identity's back end has"),
		a.pinCommand("import", "Pin a public key from a file"),
		a.pinCommand("rotate", "Retire the pinned key for the one that the back end now has, a new one or a file's"),
		a.revokeCommand(),
		a.keySyncCommand(),
		a.hostCommand("repair", "Make the registry and the audit chain agree on which keys are retired or revoked", a.repairKeys),
		a.hostCommand("list", "List the pinned keys", a.listKeys),
		a.showCommand(),
	)
}

// A keyReport is a key with its identity.
type keyReport struct {
	Identity string `json:"identity"`
	*registry.Key
	// Backend is the interceptor that holds the key, if one is known to.
	Backend string `json:"backend,omitzero"`
	// Purpose is what it may sign from now on, in a list.
	Purpose string `json:"purpose,omitzero"`
}

// pinCommand returns one of the commands that end with a new active key.
func (a *app) pinCommand(name, short string) *cobra.Command {
	var algorithm, publicKey string
	var usage []string
	var rsaBits int
	generate := name == "generate"
	cmd := a.hostCommand(name+" ID", short, func(ctx context.Context, h *host.Host, args []string) (err error) {
		opts := host.KeyOptions{Algorithm: interceptor.Algorithm(algorithm), Rotate: name == "rotate", RSABits: rsaBits}
		for _, purpose := range usage {
			opts.Usage = append(opts.Usage, interceptor.Purpose(purpose))
		}
		var key *registry.Key
		switch {
		case generate:
			key, err = h.GenerateKey(ctx, args[0], opts)
		case publicKey != "":
			key, err = a.importKey(ctx, h, args[0], publicKey, opts)
		default:
			key, err = h.PinKey(ctx, args[0], opts)
		}
		if err != nil {
			return err
		}
		pinned := keyReport{Identity: args[0], Key: key}
		if publicKey == "" {
			// The key is pinned, so a failure to name its place must not hide that.
			pinned.Backend, _ = h.KeyHolder(ctx, args[0], key)
		}
		return report(a, pinned, func() {
			a.printf("pinned %s: %s %s", args[0], key.Algorithm, cmp.Or(key.ID, "(opaque)"))
			if pinned.Backend != "" {
				a.printf("back end: %s", describeBackend(h, pinned.Backend))
			}
		})
	})
	cmd.Flags().StringVar(&algorithm, "algorithm", "", "the `name` of one of "+strings.Trim(fmt.Sprint(interceptor.Algorithms()), "[]"))
	cmd.Flags().StringSliceVar(&usage, "usage", nil,
		"the key's `purpose`: blob, certificate, receipt or checkpoint (default: that of its first signature)")
	if name == "import" || name == "rotate" {
		cmd.Flags().StringVar(&publicKey, "public-key", "", "a `file` with the public key or its certificate: PEM, DER, OpenSSH or JSON")
	}
	if name == "generate" || name == "rotate" {
		cmd.Flags().IntVar(&rsaBits, "rsa-bits", 0, "the `size` of a new RSA key (default: that of the key before, or 3072)")
	}
	switch name {
	case "import":
		_ = cmd.MarkFlagRequired("public-key")
	case "rotate":
		cmd.Flags().BoolVar(&generate, "generate", false, "make the new key; the back end keeps the old one")
		cmd.MarkFlagsMutuallyExclusive("generate", "public-key")
	}
	return cmd
}

// describeBackend points out a key that is in no HSM and no KMS.
func describeBackend(h *host.Host, name string) string {
	if slices.ContainsFunc(h.Plugins(), func(p host.Plugin) bool { return p.Name == name && p.Fallback }) {
		return name + " (a key in a file or in the environment)"
	}
	return name
}

func (a *app) importKey(ctx context.Context, h *host.Host, identity, path string, opts host.KeyOptions) (*registry.Key, error) {
	text, err := a.readFile(path, 1<<20)
	if err != nil {
		return nil, err
	}
	found, err := pubfile.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if found.Algorithm.IsRSA() { // any other key has only one
		opts.Algorithm = cmp.Or(opts.Algorithm, found.Algorithm)
	}
	key, err := h.ImportKey(ctx, identity, found.SPKI, opts)
	if err == nil && found.Certified {
		a.notef("note: only the certificate's key is pinned; its issuer, names and dates are not checked")
	}
	return key, err
}

func (a *app) revokeCommand() *cobra.Command {
	var keyID string
	cmd := a.hostCommand("revoke ID", "Withdraw all trust in a key, and in whatever it signed", func(ctx context.Context, h *host.Host, args []string) error {
		key, err := h.RevokeKey(ctx, args[0], keyID)
		if err != nil {
			return err
		}
		if h.KeyIsRemote(ctx, args[0], key) {
			a.notef("warning: this acted only locally; the server still signs with the key, and other machines trust it, until key revoke is run there")
		}
		return report(a, keyReport{Identity: args[0], Key: key}, func() { a.printf("revoked %s: %s %s", args[0], key.Algorithm, key.ID) })
	})
	cmd.Flags().StringVar(&keyID, "key-id", "", "the `ID` of the key (default: the active one)")
	return cmd
}

func (a *app) repairKeys(ctx context.Context, h *host.Host, _ []string) error {
	repairs, err := h.RepairKeys(ctx)
	if err != nil && len(repairs) == 0 {
		return err
	}
	return errors.Join(err, report(a, repairs, func() {
		for _, r := range repairs {
			a.printf("the %s now has the key %.16s of %s as %s", r.In, r.Key.ID, r.Identity, r.Key.Status)
		}
		if len(repairs) == 0 {
			a.printf("the registry and the audit chain agree")
		}
	}))
}

func (a *app) listKeys(ctx context.Context, h *host.Host, _ []string) error {
	identities, err := h.Registry().Identities()
	if err != nil {
		return err
	}
	var keys []keyReport
	rows := [][]string{{"IDENTITY", "ALGORITHM", "STATUS", "PURPOSE", "KEY ID", "BACK END"}}
	for _, identity := range identities {
		ring, err := h.Keyring(ctx, identity)
		if err != nil {
			return err
		}
		for _, key := range ring.Keys {
			backend, err := h.KeyHolder(ctx, identity, key)
			if err != nil {
				return err
			}
			purposes, err := h.KeyPurposes(ctx, identity, key)
			if err != nil {
				return err
			}
			purpose := joinPurposes(purposes)
			keys = append(keys, keyReport{identity, key, backend, purpose})
			rows = append(rows, []string{
				identity, string(key.Algorithm), string(key.Status), cmp.Or(purpose, "open"),
				cmp.Or(key.ID, "(opaque)"), cmp.Or(backend, "-"),
			})
		}
	}
	return report(a, keys, func() {
		if len(keys) == 0 {
			a.notef("no keys in %s; make one with: sealhost key generate ID", h.Registry().Dir())
			return
		}
		a.printTable(rows)
	})
}

func usageText(key *registry.Key) string {
	all := interceptor.Purposes()
	lacks := func(purpose interceptor.Purpose) bool { return !key.Allows(purpose) }
	if len(key.Usage) == len(all) && !slices.ContainsFunc(all, lacks) {
		return "all"
	}
	return joinPurposes(key.Usage)
}

func joinPurposes(purposes []interceptor.Purpose) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(purposes), "[]"), " ", ",")
}

// showKeys ends with the active key's PEM, so its output can go to openssl or
// to key import as it is.
func (a *app) showKeys(ctx context.Context, h *host.Host, args []string) error {
	ring, err := h.Keyring(ctx, args[0])
	if err != nil {
		return err
	}
	shown := struct {
		*registry.Keyring
		KeyID       string `json:"key_id,omitzero"`
		PEM         string `json:"public_key,omitzero"`
		VerifierKey string `json:"verifier_key,omitzero"`
		// VerifierKeys has the older ones too, by key ID.
		VerifierKeys map[string]string `json:"verifier_keys"`
	}{Keyring: ring, VerifierKeys: map[string]string{}}
	rows := [][]string{{"identity", ring.Identity}}
	for _, key := range slices.Backward(ring.Keys) {
		rows = append(rows, []string{string(key.Status), cmp.Or(key.ID, "(opaque)")},
			[]string{"  algorithm", string(key.Algorithm)}, []string{"  usage", usageText(key)})
		if !key.ValidFrom.IsZero() {
			rows = append(rows, []string{"  from", key.ValidFrom.UTC().Format(time.RFC3339)})
		}
		if !key.ValidUntil.IsZero() {
			rows = append(rows, []string{"  until", key.ValidUntil.UTC().Format(time.RFC3339)})
		}
		var verifierKey string
		if public, ok := key.Public().(ed25519.PublicKey); ok && key.Allows(interceptor.Checkpoint) {
			verifierKey, _ = audit.VerifierKey(ring.Identity, public)
			shown.VerifierKeys[key.ID] = verifierKey
			rows = append(rows, []string{"  verifier key", verifierKey})
		}
		if key.Status == registry.Active {
			shown.KeyID, shown.PEM, shown.VerifierKey = key.ID, string(key.PEM()), verifierKey
		}
	}
	return report(a, shown, func() {
		a.printTable(rows)
		fmt.Fprint(a.result(), shown.PEM)
	})
}
