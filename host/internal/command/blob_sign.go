package command

import (
	"cmp"
	"context"
	"io"
	"os/signal"
	"path/filepath"
	"syscall"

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

type blobFlags struct {
	identity, output, format, filesFrom string
	algorithm                           algorithmFlag
}

var pgpForms = map[string]pgp.Form{"pgp": pgp.Armoured, "pgp-clear": pgp.Clear}

func (f *blobFlags) outputFor(file string) string {
	switch {
	case f.output != "" || file == "-":
		return cmp.Or(f.output, "-")
	case f.format == "raw":
		return file + ".sig"
	}
	return file + ".asc"
}

type signedBlob struct {
	Identity  string                `json:"identity"`
	Algorithm interceptor.Algorithm `json:"algorithm"`
	KeyID     string                `json:"key_id"`
	Signature api.Hex               `json:"signature"`
	AuditSeq  int64                 `json:"audit_seq"`
	Output    string                `json:"output"`
}

func (a *app) signFile(
	ctx context.Context, s *session.Session, f *blobFlags, file string, write func(string, func(io.Writer) error) error,
) (*signedBlob, error) {
	req := &api.SignRequest{Identity: f.identity, Subject: filepath.Base(file), Algorithm: f.algorithm.Algorithm}
	output := f.outputFor(file)
	if sameFile(file, output) {
		return nil, usagef("--output would replace the file that is signed")
	}
	in, err := a.open(file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	var sig *api.Signature
	err = write(output, func(w io.Writer) (err error) {
		if form, isPGP := pgpForms[f.format]; isPGP {
			sig, err = pgp.Sign(ctx, s, *req, form, in, w)
		} else if sig, err = s.SignStream(ctx, req, in); err == nil {
			_, err = w.Write(sig.Bytes)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &signedBlob{f.identity, sig.Algorithm, sig.KeyID, sig.Bytes, sig.AuditSeq, output}, nil
}

func (a *app) signBlobs(ctx context.Context, s *session.Session, f *blobFlags, files []string) error {
	if !signal.Ignored(syscall.SIGHUP) { // a terminal that goes away must leave no temporary files
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	_, isPGP := pgpForms[f.format]
	switch {
	case !isPGP && f.format != "raw":
		return usagef("--format must be raw, pgp or pgp-clear, not %q", f.format)
	case f.filesFrom != "":
		listed, err := a.listedFiles(f.filesFrom)
		if err != nil {
			return err
		}
		return a.signMany(ctx, s, f, append(files, listed...))
	case len(files) > 1:
		return a.signMany(ctx, s, f, files)
	case len(files) == 0:
		return usagef("%s needs FILE", a.name)
	}
	output := f.outputFor(files[0])
	if (output == "-" && a.json) || (!isPGP && (output == "-" || leadsTo(output, a.stdout)) && isTerminal(a.stdout)) {
		return usagef("this signature cannot go to a terminal or into JSON").WithHint("name a file with --output")
	}
	signed, err := a.signFile(ctx, s, f, files[0], a.writeOutput)
	if err != nil || output == "-" {
		return err
	}
	return report(a, signed, func() {
		a.printf("wrote %s: signed by %s (%s), audit entry %d", output, f.identity, signed.Algorithm, signed.AuditSeq)
	})
}

func (a *app) signBlobCommand() *cobra.Command {
	var f blobFlags
	cmd := a.serviceCommand("sign-blob [FILE...]", "Sign files, as openssl or gpg reads it",
		func(ctx context.Context, s *session.Session, files []string) error {
			return a.signBlobs(ctx, s, &f, files)
		})
	cmd.Flags().StringVar(&f.filesFrom, "files-from", "",
		"also sign those in this `file`, one a line or as find -print0 has them")
	identityFlag(cmd, &f.identity)
	cmd.Flags().Var(&f.algorithm, "algorithm", "the `name` of one that an RSA key is pinned with (default: its first)")
	cmd.Flags().StringVarP(&f.output, "output", "o", "", "the signature's `file` (default FILE.sig, or FILE.asc)")
	cmd.Flags().StringVar(&f.format, "format", "raw", "the signature's `form`: raw, pgp (detached) or pgp-clear")
	cmd.Flags().StringVar(&a.flags.Subject, "subject", "",
		"`text` for the record and for approvers (default $SEALHOST_SUBJECT, or the file's name)")
	cmd.Flags().StringArrayVar(&a.flags.Metadata, "metadata", nil,
		"a `KEY=VALUE` for them too (repeatable; also $SEALHOST_METADATA)")
	return cmd
}
