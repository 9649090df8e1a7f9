package command

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	maxSignatureFile = 64 << 10
	// maxRecordedSignature is the size of the largest that an entry can hold.
	maxRecordedSignature = 16 << 10
)

func identityFlag(cmd *cobra.Command, identity *string) {
	cmd.Flags().StringVarP(identity, "identity", "i", api.DefaultIdentity, "the signer's `ID`")
}

func (a *app) offlineFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&a.offline, "offline", false, "start no plugin: check with the pinned keys alone")
}

func (a *app) signBlobCommand() *cobra.Command {
	var identity, output, format string
	var algorithm algorithmFlag
	run := func(ctx context.Context, s *session.Session, args []string) error {
		file := args[0]
		req := &api.SignRequest{Identity: identity, Subject: filepath.Base(file), Algorithm: algorithm.Algorithm}
		if output == "" && file == "-" {
			output = "-"
		}
		form, isPGP := map[string]pgp.Form{"pgp": pgp.Armoured, "pgp-clear": pgp.Clear}[format]
		if isPGP {
			output = cmp.Or(output, file+".asc")
		}
		output = cmp.Or(output, file+".sig")
		switch {
		case !isPGP && format != "raw":
			return usagef("--format must be raw, pgp or pgp-clear, not %q", format)
		case sameFile(file, output):
			return usagef("--output would replace the file that is signed")
		case output == "-" && a.json, !isPGP && (output == "-" || leadsTo(output, a.stdout)) && isTerminal(a.stdout):
			return usagef("this signature cannot go to a terminal or into JSON").WithHint("name a file with --output")
		}
		in, err := a.open(file)
		if err != nil {
			return err
		}
		defer in.Close()
		var sig *api.Signature
		err = a.writeOutput(output, func(w io.Writer) (err error) {
			if isPGP {
				sig, err = pgp.Sign(ctx, s, *req, form, in, w)
			} else if sig, err = s.SignStream(ctx, req, in); err == nil {
				_, err = w.Write(sig.Bytes)
			}
			return err
		})
		if err != nil || output == "-" {
			return err
		}
		return report(a, struct {
			Identity  string                `json:"identity"`
			Algorithm interceptor.Algorithm `json:"algorithm"`
			KeyID     string                `json:"key_id"`
			Signature string                `json:"signature"`
			AuditSeq  int64                 `json:"audit_seq"`
			Output    string                `json:"output"`
		}{identity, sig.Algorithm, sig.KeyID, hex.EncodeToString(sig.Bytes), sig.AuditSeq, output}, func() {
			a.printf("wrote %s: signed by %s (%s), audit entry %d", output, identity, sig.Algorithm, sig.AuditSeq)
		})
	}
	cmd := a.serviceCommand("sign-blob FILE", "Sign a file, as openssl or gpg reads it", run)
	identityFlag(cmd, &identity)
	cmd.Flags().Var(&algorithm, "algorithm", "the `name` of one that an RSA key is pinned with (default: its first)")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the signature's `file` (default FILE.sig, or FILE.asc)")
	cmd.Flags().StringVar(&format, "format", "raw", "the signature's `form`: raw, pgp (detached) or pgp-clear")
	cmd.Flags().StringVar(&a.flags.Subject, "subject", "",
		"`text` for the record and for approvers (default $SEALHOST_SUBJECT, or the file's name)")
	cmd.Flags().StringArrayVar(&a.flags.Metadata, "metadata", nil,
		"a `KEY=VALUE` for them too (repeatable; also $SEALHOST_METADATA)")
	return cmd
}
