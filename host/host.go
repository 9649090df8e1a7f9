// Package host is sealhost's signing pipeline, and what is built on it.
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
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/approval"
	"github.com/sealhost/sealhost/host/internal/chain"
	"github.com/sealhost/sealhost/host/internal/cosig"
	"github.com/sealhost/sealhost/host/internal/issuer"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/router"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/internal/verifier"
)

// Options are what a [Host] is made from. The zero value signs with PEM keys in
// the working folder. The host reads no setting from the environment.
type Options struct {
	Config *config.Config
	// Root is the workspace.
	Root string
	// RunsDir, ReportsDir and TrustRoot move those folders. A relative one is
	// under Root. TrustRoot outranks the configuration's registry. If the record
	// is in a database, TrustRoot takes the place of its keys only for verifying.
	RunsDir, ReportsDir, TrustRoot string
	// Export, if set, is a folder that [Host.ExportAudit] wrote. The host reads
	// that record in place of its own, and signs nothing.
	Export string
	// Program is the sealhost executable, which serves PEM keys and has the
	// other bundled plugins beside it. The default is the one beside the
	// running program.
	Program string
	// Version goes into certificates.
	Version string
	// Offline keeps every interceptor out of verifying.
	Offline bool
	// NoFirstUse keeps a local PEM key from being pinned when it first signs.
	NoFirstUse bool
	// ReceiptIdentity signs receipts where [psi] names no identity.
	ReceiptIdentity string
	// Notaries, if any, are the only signers whose checkpoints count in a proof.
	// For a gate the default is the identity under [audit].
	Notaries []certificate.TrustedSigner
	// Witnesses are the verifier keys of those who must have cosigned a proof's
	// checkpoint: WitnessQuorum of them, or all if that is zero. For a gate the
	// default is the witnesses under [gate].
	Witnesses     []string
	WitnessQuorum int
	Logger        hclog.Logger

	// Signed, if set, is told how each signing sequence ended, and Synced how
	// long each fsync of the chain took.
	Signed func(Attempt)
	Synced func(took time.Duration)
}

// A Host signs, verifies and keeps the record. It is safe for concurrent use.
// It starts each plugin, and opens each file, when that is first needed.
type Host struct {
	opts Options
	cfg  *config.Config
	// cosigners are the witnesses that the options demand, and gateCosigners
	// those that a gate does.
	cosigners, gateCosigners cosig.Policy

	record   *record
	launcher *router.Launcher
	router   *router.Router
	chain    *chain.Chain
	mirror   *mirror.Mirror // nil if there is none
	keys     *keys.Keys
	trusted  *keys.Keys // those that verify
	desk     *approval.Desk
	signer   *signer.Signer
	verifier *verifier.Verifier
	notary   *notary.Notary
	issuer   *issuer.Issuer

	closed sync.Once
}

// New returns a host, which the caller must close.
func New(opts Options) (*Host, error) { return newHost(opts, nil) }

// Reopen is like [New], for a host that is to take over from h, as at a reload.
// It starts its own plugins, and knows all that h has seen of the record. Both
// must be closed.
func (h *Host) Reopen(opts Options) (*Host, error) { return newHost(opts, h.record) }

func newHost(opts Options, before *record) (h *Host, err error) {
	h = &Host{opts: opts, cfg: cmp.Or(opts.Config, &config.Config{})}
	if err := h.cfg.Validate(); err != nil {
		return nil, err
	}
	if err := h.chooseCosigners(); err != nil {
		return nil, err
	}
	if opts.Logger == nil {
		h.opts.Logger = hclog.NewNullLogger()
	}
	if h.opts.Root, err = filepath.Abs(opts.Root); err != nil {
		return nil, err
	}
	if h.launcher, err = router.NewLauncher(h.cfg, opts.Program, h.folders().Keys, h.opts.Logger); err != nil {
		return nil, err
	}
	if h.router, err = router.Load(h.cfg, h.launcher); err != nil {
		return nil, err
	}
	if h.record, err = h.openRecord(before); err != nil {
		return nil, err
	}
	if err := h.wire(); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// wire makes the parts, each from those before it.
func (h *Host) wire() error {
	log := h.opts.Logger
	h.signer = &signer.Signer{Router: h.router, Ended: h.opts.Signed, NoFirstUse: h.opts.NoFirstUse}
	chainOptions := chain.Options{Logger: log, ReadOnly: h.opts.Export != ""}
	chainOptions.Admitted = func(ctx context.Context) { _ = h.keys.Settle(ctx) } // signing meets the same error
	if h.cfg.Audit.Mirror != nil {
		chainOptions.Appended = func() { h.mirror.Nudge() }
		chainOptions.Sources = []chain.Source{func(ctx context.Context) error { return h.mirror.Hold(ctx) }}
	}
	chainOptions.Sources = append(chainOptions.Sources, func(ctx context.Context) error { return h.notary.Hold(ctx) })
	h.chain = chain.New(h.record.Chain(), chainOptions)
	policy := keys.PolicyOf(h.cfg)
	policy.PinsNamed = h.opts.TrustRoot != ""
	h.keys = keys.New(h.record.Keyrings(), h.chain, h.router, policy, log)
	h.desk = approval.New(h.cfg.Approvals, h.chain, h.keys)
	h.signer.Chain, h.signer.Keys, h.signer.Approvals = h.chain, h.keys, h.desk
	h.trusted = h.keys
	if h.record.database != nil && h.opts.TrustRoot != "" {
		h.trusted = keys.New(h.record.files.Keyrings(), h.chain, h.router, policy, log)
	}
	h.verifier = &verifier.Verifier{Keys: h.trusted, Router: h.router, Offline: h.opts.Offline}
	h.notary = &notary.Notary{
		Log: h.record.Chain(), Chain: h.chain, Signer: h.signer, Trust: h.gateTrust(), Identity: h.cfg.Audit.Identity, Logger: log,
	}
	if err := h.wireVouchers(); err != nil {
		return err
	}
	h.issuer = issuer.New(issuer.Options{
		Log: h.record.Ledger(), Chain: h.chain, Signer: h.signer, Keys: h.keys,
		Name: h.cfg.PSI.Issuer, Identity: h.cfg.PSI.Identity, PQIdentity: h.cfg.PSI.PQIdentity, Given: h.opts.ReceiptIdentity,
	})
	if h.cfg.Audit.Mirror == nil {
		return nil
	}
	sink, target, err := h.launcher.Sink(h.cfg.Audit.Mirror.Program)
	if err != nil {
		return err
	}
	h.mirror = mirror.New(mirror.Options{
		Sink: sink, Target: target, Required: h.cfg.Audit.Mirror.Required,
		Volume: h.record.Chain().Live(), Archive: h.record.Chain().Archive, Chain: h.chain, Logger: log.Named("mirror"),
	})
	h.signer.Mirrored, h.notary.Stored = h.mirror.Await, h.mirror.AwaitCheckpoints
	return nil
}

func (h *Host) inRoot(dir string) string {
	if filepath.IsAbs(dir) {
		return filepath.Clean(dir)
	}
	return filepath.Join(h.opts.Root, dir)
}

// Close lets the mirror catch up, ends every plugin and releases the files.
// The error is always nil: a mirror that is left behind is logged.
func (h *Host) Close() error {
	h.closed.Do(func() {
		h.chain.Flush()
		if h.mirror != nil {
			h.mirror.Close()
		}
		var wg sync.WaitGroup
		wg.Go(h.launcher.Close)
		h.chain.Close()
		h.record.release()
		wg.Wait()
	})
	return nil
}
