package command

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) showCommand() *cobra.Command {
	var form, keyID string
	run := func(ctx context.Context, s *session.Session, args []string) error {
		if form == "" && keyID != "" {
			return usagef("--key-id goes with --format")
		} else if form == "" {
			return a.showKeys(ctx, s, args)
		}
		return a.showPublicKey(ctx, s, args[0], keyID, form)
	}
	cmd := a.serviceCommand("show ID", "Show an identity's keys", run)
	cmd.Flags().StringVar(&form, "format", "",
		"print only the active public key, in this `form`: pem, ssh, jwk, x509 or pgp")
	cmd.Flags().StringVar(&keyID, "key-id", "", "print the retired key with this `ID` instead")
	return cmd
}

func (a *app) showPublicKey(ctx context.Context, s api.Service, identity, keyID, form string) error {
	if !slices.Contains([]string{"pem", "ssh", "jwk", "x509", "pgp"}, form) {
		return usagef("--format must be pem, ssh, jwk, x509 or pgp, not %q", form)
	}
	key, err := trustedKey(ctx, s, identity, keyID)
	if err != nil {
		return err
	}
	text, err := format.PublicKey(identity, key, form)
	if err != nil {
		return err
	}
	if form == "jwk" {
		return printJSON(a, jsontext.Value(text))
	}
	return report(a, struct {
		Identity  string `json:"identity"`
		KeyID     string `json:"key_id"`
		PublicKey string `json:"public_key"`
	}{identity, key.ID, string(text)}, func() { fmt.Fprintf(a.result(), "%s", text) })
}

// trustedKey returns the key with the ID unless it is revoked, or the active one for "".
func trustedKey(ctx context.Context, s api.Keyrings, identity, keyID string) (*registry.Key, error) {
	if keyID == "" {
		return api.ActiveKey(ctx, s, identity)
	}
	ring, err := s.Keyring(ctx, identity)
	if err != nil {
		return nil, err
	}
	const shortID = 16 // as other commands print it
	for _, key := range ring.Keys {
		isMeant := len(keyID) >= shortID && strings.HasPrefix(key.ID, strings.ToLower(keyID))
		if isMeant && key.Status != registry.Revoked {
			return key, nil
		}
	}
	return nil, usagef("%q has no key %.64q, or it is revoked", identity, keyID).
		WithHint("sealhost key show %s has each ID", identity)
}

func (a *app) listKeys(ctx context.Context, s *session.Session, _ []string) error {
	list, err := s.ListKeys(ctx)
	if err != nil {
		return err
	}
	rows := [][]string{{"IDENTITY", "ALGORITHM", "STATUS", "PURPOSE", "KEY ID", "BACK END", "X.509 EXPIRES"}}
	for _, key := range list {
		expires := "-"
		if !key.X509Expires.IsZero() {
			expires = key.X509Expires.Format(time.DateOnly)
		}
		rows = append(rows, []string{
			key.Identity, interceptor.JoinAlgorithms(key.Algorithms()), string(key.Status), cmp.Or(key.Purpose, "open"),
			cmp.Or(key.ID, "(opaque)"), cmp.Or(key.Backend, "-"), expires,
		})
	}
	return report(a, list, func() {
		switch {
		case len(list) > 0:
			a.printTable(rows)
		case s.Server != nil:
			a.notef("none of this caller's identities has a key on the server")
		default:
			a.notef("no keys in %s; make one with: sealhost key generate ID", s.Host.Keys.Registry().Dir())
		}
	})
}

func usageText(key *registry.Key) string {
	all := interceptor.Purposes()
	lacks := func(purpose interceptor.Purpose) bool { return !key.Allows(purpose) }
	if len(key.Usage) == len(all) && !slices.ContainsFunc(all, lacks) {
		return "all"
	}
	return keys.Join(key.Usage)
}

// showKeys ends with the active key's PEM, so its output can go to openssl or
// to key import as it is.
func (a *app) showKeys(ctx context.Context, s api.Service, args []string) error {
	ring, err := s.Keyring(ctx, args[0])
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
			[]string{"  algorithm", interceptor.JoinAlgorithms(key.Algorithms())}, []string{"  usage", usageText(key)})
		if !key.ValidFrom.IsZero() {
			rows = append(rows, []string{"  from", key.ValidFrom.UTC().Format(time.RFC3339)})
		}
		if !key.ValidUntil.IsZero() {
			rows = append(rows, []string{"  until", key.ValidUntil.UTC().Format(time.RFC3339)})
		}
		if key.Reason != "" {
			rows = append(rows, []string{"  reason", key.Reason})
		}
		if expires := key.X509Expiry(); !expires.IsZero() {
			rows = append(rows, []string{"  X.509 expires", expires.Format(time.RFC3339)})
		}
		if key.PGP != nil {
			rows = append(rows, pgpRows("  ", key.PGP)...)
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
