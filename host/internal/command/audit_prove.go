package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/sigfile"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
)

type proveFlags struct {
	from, checkpoint                        string
	runID, certificate, signature, identity string
}

func (a *app) proveCommand() *cobra.Command {
	var f proveFlags
	run := func(ctx context.Context, s *session.Session, args []string) error {
		if err := f.check(args); err != nil {
			return err
		}
		if len(a.notaries) > 0 && s.Server != nil {
			return usagef("a server proves under its own notary's checkpoint").WithHint("leave out --notary")
		}
		if err := oneStandardInput(f.from, f.checkpoint, f.certificate, f.signature); err != nil {
			return err
		}
		proofs, err := a.prove(ctx, s, &f, args)
		if err != nil {
			return err
		}
		if a.demandsWitnesses() {
			if err := checkCosigned(s.Host, proofs); err != nil {
				return err
			}
		}
		if f.runID == "" && f.signature == "" {
			return printJSON(a, proofs[0])
		}
		return a.printProofs(proofs)
	}
	cmd := a.serviceCommand("prove [SEQ]",
		"Print the proof that a signature or an entry is on record, or that a checkpoint extends an older one", run)
	flags := cmd.Flags()
	flags.StringVar(&f.runID, "run-id", "", "prove each signature of the certificate of the run with this `ID`")
	flags.StringVar(&f.certificate, "certificate", "", "with --run-id, take the certificate from this `file` or URL")
	flags.StringVar(&f.signature, "signature", "",
		"prove the signature in this `file`, in any spelling that verify-blob reads")
	flags.StringVarP(&f.identity, "identity", "i", "", "prove only what this `ID` signed")
	flags.StringVar(&f.from, "from", "", "prove consistency with the older checkpoint in this `file`")
	flags.StringVar(&f.checkpoint, "checkpoint", "",
		"prove against the checkpoint in this `file` (default: the latest)")
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("notary", "checkpoint")
	return cmd
}

func (f *proveFlags) check(args []string) error {
	asked := len(args)
	for _, value := range []string{f.from, f.runID, f.signature} {
		if value != "" {
			asked++
		}
	}
	switch {
	case asked != 1:
		return usagef("give either an entry's SEQ or --from, --run-id or --signature").
			WithHint("sealhost audit log shows each seq")
	case f.certificate != "" && f.runID == "":
		return usagef("--certificate goes with --run-id")
	case f.identity != "" && f.runID == "" && f.signature == "":
		return usagef("--identity goes with --run-id or --signature")
	}
	return nil
}

func (a *app) prove(
	ctx context.Context, source *session.Session, f *proveFlags, args []string,
) ([]*audit.Proof, error) {
	under, err := a.readCheckpoint(f.checkpoint)
	if err != nil {
		return nil, err
	}
	var proof *audit.Proof
	switch {
	case f.runID != "":
		c, err := a.certificateToProve(ctx, source, f)
		if err != nil {
			return nil, err
		}
		return proveCertificate(ctx, source, c, f.identity, under)
	case f.signature != "":
		proof, err = a.proveSignatureFile(ctx, source, f, under)
	case f.from != "":
		var old *audit.Checkpoint
		if old, err = a.readCheckpoint(f.from); err == nil {
			proof, err = source.ProveGrowth(ctx, old, under)
		}
	default:
		seq, parseErr := strconv.ParseInt(args[0], 10, 64)
		if parseErr != nil {
			return nil, usagef("%q is not the number of an entry", args[0])
		}
		proof, err = source.ProveEntry(ctx, seq, under)
	}
	return []*audit.Proof{proof}, err
}

// certificateToProve falls back on the server's copy if the workspace has none.
func (a *app) certificateToProve(
	ctx context.Context, s *session.Session, f *proveFlags,
) (*certificate.Certificate, error) {
	data, err := a.readCertificate(ctx, s, f.certificate)
	if f.certificate == "" {
		data, err = s.Host.Certificates().Read(f.runID)
		if absent := err; interceptor.KindOf(absent) == interceptor.NotFound && s.Server != nil {
			if data, err = s.Server.Certificate(ctx, f.runID); interceptor.KindOf(err) == interceptor.NotFound {
				err = fmt.Errorf("%w, and the server has none", absent)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	c, err := certificate.Parse(data)
	if err != nil {
		return nil, interceptor.Errorf(interceptor.Denied, "%w", err)
	}
	if c.RunID != f.runID {
		return nil, interceptor.Errorf(interceptor.Denied, "the certificate is for run %.140q, not %q",
			c.RunID, f.runID)
	}
	return c, nil
}

// proveCertificate returns a proof for each signature, or for each of the
// identity and of its post-quantum half. It leaves none out in silence.
func proveCertificate(
	ctx context.Context, source api.Service, c *certificate.Certificate, identity string, under *audit.Checkpoint,
) ([]*audit.Proof, error) {
	if len(c.Signatures) == 0 {
		return nil, interceptor.Errorf(interceptor.Denied, "the certificate has no signature")
	}
	signatures := slices.DeleteFunc(slices.Clone(c.Signatures), func(s certificate.Signature) bool {
		return identity != "" && s.Identity != identity && s.Identity != identity+"@pqc"
	})
	if len(signatures) == 0 {
		return nil, usagef("the certificate has no signature of %q", identity)
	}
	hint := "check that this is the record of the host that signed"
	if len(signatures) > 1 {
		hint = "if several hosts signed, run audit prove --identity ID for each, and join the files"
	}
	var proofs []*audit.Proof
	for _, s := range signatures {
		if len(s.Bytes) == 0 {
			return nil, interceptor.Errorf(interceptor.Denied, "the signature of %.140q is empty or not hex",
				s.Identity)
		}
		proof, err := source.FindProof(ctx,
			api.ProofQuery{Signature: s.Bytes, Identity: s.Identity, RunID: c.RunID, Under: under})
		if err != nil {
			return nil, unproven(fmt.Sprintf("the signature of %.140q", s.Identity), err, hint)
		}
		proofs = append(proofs, proof)
	}
	return proofs, nil
}

func (a *app) proveSignatureFile(
	ctx context.Context, source api.Service, f *proveFlags, under *audit.Checkpoint,
) (*audit.Proof, error) {
	sig, err := a.readSignature(f.signature)
	if err != nil {
		return nil, err
	}
	// The record says which algorithm it was, so any will do, an opaque one too.
	readings := sigfile.Readings(sig.file, append(interceptor.Algorithms(), "opaque"))
	hint := "check that this is the record of the host that signed"
	if sig.pgp != nil {
		readings = sig.pgp.Readings()
	} else {
		hint = cmp.Or(sigfile.Foreign(sig.file), hint)
	}
	readings = slices.DeleteFunc(readings, func(r []byte) bool { return len(r) == 0 || len(r) > maxRecordedSignature })
	if len(readings) == 0 {
		return nil, usagef("%s has %d bytes, and a signature has from 1 to %d",
			f.signature, len(sig.file), maxRecordedSignature).
			WithHint("--signature takes the file that sign-blob wrote")
	}
	var missing error
	for _, signature := range readings {
		proof, err := source.FindProof(ctx, api.ProofQuery{Signature: signature, Identity: f.identity, Under: under})
		if interceptor.KindOf(err) != interceptor.NotFound {
			return proof, err
		}
		// An error with a hint knows more, such as that no checkpoint covers the entry yet.
		if interceptor.HintOf(missing) == "" {
			missing = err
		}
	}
	return nil, unproven("the signature in "+f.signature, missing, hint)
}

// unproven makes a verdict of "not found", as the gate does. The hint is for an
// error that has none.
func unproven(what string, err error, hint string) error {
	if interceptor.KindOf(err) != interceptor.NotFound {
		return err
	}
	if own := interceptor.HintOf(err); own != "" {
		hint = own
	}
	return interceptor.Errorf(interceptor.Denied, "%s has no proof: %w", what, err).WithHint("%s", hint)
}

// checkCosigned keeps a proof from being shipped that its verifiers would refuse.
func checkCosigned(h *node.Host, proofs []*audit.Proof) error {
	for _, proof := range proofs {
		c, err := audit.ParseCheckpoint([]byte(proof.Checkpoint))
		if err != nil {
			return err
		}
		if err := h.Trust().Cosigned(c); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) printProofs(proofs []*audit.Proof) error {
	if a.json {
		return printJSON(a, proofs)
	}
	file, err := audit.FormatProofs(proofs...)
	if err != nil {
		return err
	}
	if !isTerminal(a.stdout) {
		_, err := a.stdout.Write(file)
		return err
	}
	for line := range strings.Lines(string(file)) { // a server chose the checkpoint's text
		a.printf("%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}
