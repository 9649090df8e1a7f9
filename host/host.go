// Package host lets a Go program be the signing host.
//
// A signing sequence opens the audit chain, routes the identity to an
// interceptor, has it sign, checks the signature against the pinned key, appends
// an entry and waits for the disk. Only then does the signature leave. Refusals
// and failures are entries too, and a failure never picks another signer.
//
// Errors have a kind and often a hint: see [interceptor.KindOf] and
// [interceptor.HintOf]. Evidence that fails a check is of kind Denied.
package host

import (
	"context"
	"io"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Options are what a [Host] is made from. The zero value signs with PEM keys in
// the working folder. The host reads no setting from the environment.
type Options struct {
	Config *config.Config
	// Root is the workspace.
	Root string
	// TrustRoot is the folder of the pins, in place of the configuration's.
	TrustRoot string
	// Program is the sealhost executable, which serves PEM keys and has the other
	// bundled plugins beside it. The default is the one beside the running program.
	Program string
	// Notaries are the only signers whose checkpoints count in a proof. The default
	// is the identity under [audit].
	Notaries []certificate.TrustedSigner
	// Witnesses are the verifier keys of those who must have cosigned a proof's
	// checkpoint: WitnessQuorum of them, or all. The default is those under [gate].
	Witnesses     []string
	WitnessQuorum int
}

// A Host signs, verifies and keeps the record. It is safe for concurrent use.
// It starts each plugin, and opens each file, when that is first needed.
type Host struct{ node *node.Host }

// New returns a host, which the caller must close.
func New(opts Options) (*Host, error) {
	n, err := node.New(node.Options{
		Config: opts.Config, Root: opts.Root, TrustRoot: opts.TrustRoot, Program: opts.Program,
		Notaries: opts.Notaries, Witnesses: opts.Witnesses, WitnessQuorum: opts.WitnessQuorum,
	})
	if err != nil {
		return nil, err
	}
	return &Host{n}, nil
}

// Close lets the mirror catch up, ends every plugin and releases the files.
func (h *Host) Close() error { return h.node.Close() }

// Register adds an interceptor that runs in this process, after those already
// there. With no patterns it is asked about every identity. The caller
// configures and closes it. Its private keys, if any, are in the host's memory.
func (h *Host) Register(name string, impl interceptor.Interceptor, patterns ...string) error {
	return h.node.Router.Register(name, impl, patterns)
}

// KeyOptions say how a key is pinned: its Algorithm, its Usage, and whether it
// may Rotate the active one out. What is left out is taken from the key that it
// follows, or else is the default.
type KeyOptions = keys.Options

// GenerateKey has an interceptor make a key, and pins it.
func (h *Host) GenerateKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	return h.node.Keys.Generate(ctx, identity, opts)
}

// PinKey pins the key that the identity's interceptor has. Pinning the same key
// again changes only its usage, if one is given.
func (h *Host) PinKey(ctx context.Context, identity string, opts KeyOptions) (*registry.Key, error) {
	return h.node.Keys.Pin(ctx, identity, opts)
}

// A Signature has been checked against the pin, and is in the audit chain.
type Signature = api.Signature

// SignBlob signs what r holds. Under ECDSA and RSA it may be of any size.
func (h *Host) SignBlob(ctx context.Context, identity, subject string, r io.Reader) (*Signature, error) {
	return h.node.SignStream(ctx, &api.SignRequest{Identity: identity, Subject: subject}, r)
}

// A Signer is a [crypto.Signer] for one key of an identity.
type Signer = api.Signer

// Signer returns a signer for the identity's active Ed25519, ECDSA or RSA key.
// Its signatures are made under ctx, and their entries have the subject.
func (h *Host) Signer(ctx context.Context, identity, subject string) (*Signer, error) {
	return api.NewSigner(ctx, h.node, identity, subject)
}

// Entries returns up to limit lines of the chain from seq on, without newlines.
func (h *Host) Entries(ctx context.Context, seq int64, limit int) ([][]byte, error) {
	return h.node.Notary.Entries(ctx, seq, limit)
}

// Seal issues a receipt for a digest of the form sha256:HEX. With it and the next
// two, a host is a recorder's issuer.
func (h *Host) Seal(ctx context.Context, digest string) (*psi.Receipt, error) {
	return h.node.Seal(ctx, digest)
}

// SealBatch issues receipts, with their proofs, for the first [psi.MaxBatch] digests.
func (h *Host) SealBatch(ctx context.Context, digests []psi.Hash) ([]psi.Sealed, error) {
	return h.node.SealBatch(ctx, digests)
}

// ReceiptProof returns the inclusion proof of one of this host's receipts.
func (h *Host) ReceiptProof(ctx context.Context, receiptID string) (*psi.Proof, error) {
	return h.node.ReceiptProof(ctx, receiptID)
}
