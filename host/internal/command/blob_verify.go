package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format/pgp"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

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
	// Approvers are those whose passkeys have approved it.
	Approvers []audit.Owner `json:"approvers,omitempty"`
}

func (a *app) verifyBlobCommand() *cobra.Command {
	var identity, signature string
	var proofFiles []string
	run := func(ctx context.Context, s *session.Session, args []string) error {
		if args[0] == "-" && (signature == "" || signature == "-") {
			return usagef("the file is standard input, so --signature must name a file")
		}
		if len(proofFiles) == 0 && (len(a.notaries) > 0 || a.demandsWitnesses() || a.approvers != "") {
			return usagef("--notary, --witness and --approvers go with --proof")
		}
		proofs, err := a.readProofs(proofFiles, args[0], signature)
		if err != nil {
			return err
		}
		check := &blobCheck{host: s.Host, identity: identity, subject: filepath.Base(args[0]), proofs: proofs}
		result := blobVerdict{Identity: identity, Registry: s.Host.Keys.Registry().Dir()}
		if signature == "" {
			signature = a.signatureOf(args[0])
		}
		err = a.verifyFile(ctx, check, args[0], signature)
		key, proof := check.key, check.proof
		if err == nil {
			result.Approvers, err = s.Host.GateTrust().CheckApproved(ctx, check.signed, proof, proofs)
		}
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
			a.notef("warning: the key was retired at %s, and a blob's signature does not prove when it was made",
				key.ValidUntil.Format(time.RFC3339))
		}
		return report(a, result, func() {
			a.printf("OK: %s is signed by %s (%s, %s), by the registry %s", args[0], identity, key.Algorithm,
				cmp.Or(key.ID[:min(len(key.ID), 16)], "opaque: only its interceptor checked it"), result.Registry)
			if p := result.Proof; p != nil {
				a.printf("on record as entry %d of %s, under the checkpoint at %d lines", *p.Seq, p.Origin, p.Size)
			}
			for _, person := range result.Approvers {
				a.printf("approved by %v, with a passkey", person)
			}
		})
	}
	cmd := a.pinsCommand("verify-blob FILE", "Check a file's signature against the pinned keys", run)
	identityFlag(cmd, &identity)
	a.offlineFlag(cmd)
	cmd.Flags().StringVar(&signature, "signature", "",
		"the signature's `file`: raw, base64, hex, JSON or OpenPGP (default FILE.sig, FILE.asc, or FILE if cleartext)")
	cmd.Flags().StringArrayVar(&proofFiles, "proof", nil,
		"demand that the signature is on record, by the proof in this `file` (repeatable)")
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	a.approverFlags(cmd)
	return cmd
}

// A blobCheck is one question of verify-blob. Its methods set the answer.
type blobCheck struct {
	host              *node.Host
	identity, subject string
	// proofs, if there are any, must have one of the signature.
	proofs []*audit.Proof

	key   *registry.Key
	proof *audit.Proof
	// signed is set only if approvals are demanded.
	signed notary.Signed
}

func (a *app) verifyFile(ctx context.Context, c *blobCheck, path, signaturePath string) error {
	sig, err := a.readSignature(signaturePath)
	if err != nil {
		return rejected(err)
	}
	opened, err := a.open(path)
	if err != nil {
		return err
	}
	defer opened.Close()
	var in io.Reader = opened
	if a.approvers != "" { // the very bytes that are verified must be the ones that were approved
		digests := audit.NewDigester()
		in = io.TeeReader(in, digests)
		defer func() { c.signed.FileDigests = digests.Sum() }()
	}
	switch {
	case sig.pgp == nil:
		return verifyReadings(ctx, c.host, c.identity, in, sig.file,
			func(blob io.Reader, raw []byte) error { return c.verifyRaw(ctx, blob, raw) })
	case sig.text == nil:
		sig.text, err = sig.pgp.Hash(in)
	case !sameFile(path, signaturePath):
		if err = pgp.CheckName(in, sig.text.Name()); err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}
	if err != nil {
		return rejected(err)
	}
	c.signed.Document = sig.text.Name()
	return c.verifyPGP(ctx, sig.pgp, sig.text)
}

// rejected makes a verdict of what is wrong with an OpenPGP signature.
func rejected(err error) error {
	if interceptor.KindOf(err) != interceptor.Denied {
		return err
	}
	return keys.Reject(certificate.BadSignature, "%v", err).WithHint("%s", interceptor.HintOf(err))
}

func (c *blobCheck) verifyRaw(ctx context.Context, blob io.Reader, raw []byte) (err error) {
	if len(c.proofs) > 0 {
		c.key, c.proof, err = c.host.VerifyBlobOnRecord(ctx, c.identity, c.subject, blob, raw, c.proofs)
	} else {
		c.key, err = c.host.Verifier.VerifyBlob(ctx, c.identity, c.subject, blob, raw)
	}
	return err
}

func (c *blobCheck) verifyPGP(ctx context.Context, sig *pgp.Signature, d *pgp.Document) (err error) {
	req := &verifier.Request{
		Identity: c.identity, Subject: c.subject, Algorithm: sig.Algorithm(), SignedAt: sig.Created,
	}
	if req.Payload, err = sig.Payload(d); err != nil {
		return rejected(err)
	}
	var first error
	for _, req.Signature = range sig.Readings() {
		if c.key, err = c.host.Verifier.Verify(ctx, req); !isBadSignature(err) {
			first = err
			break
		}
		first = cmp.Or(first, err)
	}
	if first == nil && len(c.proofs) > 0 {
		c.proof, first = c.host.CheckOnRecord(ctx, req, c.key, c.proofs)
	}
	return first
}
