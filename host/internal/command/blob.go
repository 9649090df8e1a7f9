package command

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/registry"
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
	var identity, output string
	var algorithm algorithmFlag
	run := func(ctx context.Context, s *session.Session, args []string) error {
		file := args[0]
		req := &api.SignRequest{Identity: identity, Subject: filepath.Base(file), Algorithm: algorithm.Algorithm}
		if output == "" && file == "-" {
			output = "-"
		}
		output = cmp.Or(output, file+".sig")
		switch {
		case sameFile(file, output):
			return usagef("--output would replace the file that is signed")
		case output == "-" && a.json, (output == "-" || leadsTo(output, a.stdout)) && isTerminal(a.stdout):
			return usagef("a raw signature cannot go to a terminal or into JSON").WithHint("name a file with --output")
		}
		in, err := a.open(file)
		if err != nil {
			return err
		}
		defer in.Close()
		var sig *api.Signature
		err = a.writeOutput(output, func(w io.Writer) (err error) {
			if sig, err = s.SignStream(ctx, req, in); err == nil {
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
	cmd := a.serviceCommand("sign-blob FILE", "Sign a file; the signature is raw, as openssl reads it", run)
	identityFlag(cmd, &identity)
	cmd.Flags().Var(&algorithm, "algorithm", "the `name` of one that an RSA key is pinned with (default: its first)")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the signature's `file` (default FILE.sig)")
	cmd.Flags().StringVar(&a.flags.Subject, "subject", "",
		"`text` for the record and for approvers (default $SEALHOST_SUBJECT, or the file's name)")
	cmd.Flags().StringArrayVar(&a.flags.Metadata, "metadata", nil,
		"a `KEY=VALUE` for them too (repeatable; also $SEALHOST_METADATA)")
	return cmd
}

type blobVerdict struct {
	OK        bool                  `json:"ok"`
	Identity  string                `json:"identity"`
	Algorithm interceptor.Algorithm `json:"algorithm,omitzero"`
	KeyID     string                `json:"key_id,omitzero"`
	KeyStatus registry.Status       `json:"key_status,omitzero"`
	Opaque    bool                  `json:"opaque,omitzero"`
	Registry  string                `json:"registry"`
	Reasons   []certificate.Reason  `json:"reasons"`
	// Proof is the one that shows the signature to be on record.
	Proof *checkedProof `json:"proof,omitzero"`
}

func (a *app) verifyBlobCommand() *cobra.Command {
	var identity, signature string
	var proofFiles []string
	run := func(ctx context.Context, s *session.Session, args []string) error {
		if args[0] == "-" && (signature == "" || signature == "-") {
			return usagef("the file is standard input, so --signature must name a file")
		}
		if len(proofFiles) == 0 && (len(a.notaries) > 0 || a.demandsWitnesses()) {
			return usagef("--notary and --witness go with --proof")
		}
		proofs, err := a.readProofs(proofFiles, args[0], signature)
		if err != nil {
			return err
		}
		sig, err := a.readFile(cmp.Or(signature, args[0]+".sig"), maxSignatureFile)
		if err != nil {
			return err
		}
		in, err := a.open(args[0])
		if err != nil {
			return err
		}
		defer in.Close()
		h := s.Host
		result := blobVerdict{Identity: identity, Registry: h.Keys.Registry().Dir()}
		var key *registry.Key
		var proof *audit.Proof
		err = verifyReadings(ctx, h, identity, in, sig, func(blob io.Reader, sig []byte) (err error) {
			if len(proofFiles) > 0 {
				key, proof, err = h.VerifyBlobOnRecord(ctx, identity, filepath.Base(args[0]), blob, sig, proofs)
			} else {
				key, err = h.Verifier.VerifyBlob(ctx, identity, filepath.Base(args[0]), blob, sig)
			}
			return err
		})
		if failure, ok := errors.AsType[*certificate.Failure](err); ok {
			result.Reasons = append(result.Reasons, failure.Reason)
			return errors.Join(report(a, result, func() {}), interceptor.Errorf(interceptor.Denied, "%s: %w",
				failure.Reason, err))
		} else if err != nil {
			return err
		}
		result.OK, result.Algorithm, result.KeyID = true, key.Algorithm, key.ID
		result.KeyStatus, result.Opaque = key.Status, key.Opaque()
		if proof != nil {
			checked, err := describeProof(proof)
			if err != nil {
				return err
			}
			result.Proof = &checked
		}
		// An entry was written while its key was active, so a proof settles the doubt.
		if key.Status == registry.Retired && proof == nil {
			a.notef("warning: the key was retired at %s, and a blob's signature does not say when it was made",
				key.ValidUntil.Format(time.RFC3339))
		}
		return report(a, result, func() {
			a.printf("OK: %s is signed by %s (%s, %s), by the registry %s", args[0], identity, key.Algorithm,
				cmp.Or(key.ID[:min(len(key.ID), 16)], "opaque: only its interceptor checked it"), result.Registry)
			if p := result.Proof; p != nil {
				a.printf("on record as entry %d of %s, under the checkpoint at %d lines", *p.Seq, p.Origin, p.Size)
			}
		})
	}
	cmd := a.pinsCommand("verify-blob FILE", "Check a file's signature against the pinned keys", run)
	identityFlag(cmd, &identity)
	a.offlineFlag(cmd)
	cmd.Flags().StringVar(&signature, "signature", "",
		"the signature's `file`: raw, base64, hex or JSON (default FILE.sig)")
	cmd.Flags().StringArrayVar(&proofFiles, "proof", nil,
		"demand that the signature is on record, by the proof in this `file` (repeatable)")
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	return cmd
}
