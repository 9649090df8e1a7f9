// Package node wires a host from its parts. It is the one place that does, for
// programs and tests alike, and has only what takes several parts together.
package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/evidence/issuer"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/notary"
	"github.com/sealhost/sealhost/host/internal/notary/cosig"
	"github.com/sealhost/sealhost/host/internal/notary/timestamp"
	"github.com/sealhost/sealhost/host/internal/notary/witness"
	"github.com/sealhost/sealhost/host/internal/plugin"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store/file"
	"github.com/sealhost/sealhost/host/internal/signer"
	"github.com/sealhost/sealhost/host/internal/signer/verifier"
	"github.com/sealhost/sealhost/interceptor"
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
	// Runner keeps a change of pins from starting a chain, on a machine that signs
	// through a server.
	Runner bool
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
	// Approvers are those whose passkeys must have approved a signature, for a gate.
	Approvers notary.Approvers
	Logger    hclog.Logger

	// Signed, if set, is told how each signing sequence ended, and Synced how
	// long each fsync of the chain took.
	Signed func(signer.Attempt)
	Synced func(took time.Duration)

	StandIns StandIns
}

// StandIns are for tests. Each takes the place of what the configuration describes.
type StandIns struct {
	Router *plugin.Router
	Sink   interceptor.Sink
	// Chain has the settings of the chain's file that inject faults.
	Chain file.Options
}

// A Host signs, verifies and keeps the record. It is safe for concurrent use.
// It starts each plugin, and opens each file, when that is first needed.
type Host struct {
	Config   *config.Config
	Router   *plugin.Router
	Chain    *chain.Chain
	Mirror   *mirror.Mirror // nil if there is none
	Keys     *keys.Keys
	Desk     *approval.Desk
	Signer   *signer.Signer
	Verifier *verifier.Verifier
	Notary   *notary.Notary
	Issuer   *issuer.Issuer

	opts Options
	// cosigners are the witnesses that the options demand, and gateCosigners
	// those that a gate does.
	cosigners, gateCosigners cosig.Policy
	record                   *record
	launcher                 *plugin.Launcher
	trusted                  *keys.Keys // those that verify
	closed                   sync.Once
}

// New returns a host, which the caller must close.
func New(opts Options) (*Host, error) { return newHost(opts, nil) }

// Reopen is like [New], for a host that is to take over from h, as at a reload.
// It starts its own plugins, and knows all that h has seen of the record. Both
// must be closed.
func (h *Host) Reopen(opts Options) (*Host, error) { return newHost(opts, h.record) }

func newHost(opts Options, before *record) (h *Host, err error) {
	h = &Host{opts: opts, Config: cmp.Or(opts.Config, &config.Config{})}
	if err := h.Config.Validate(); err != nil {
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
	if h.launcher, err = plugin.NewLauncher(h.Config, opts.Program, h.folders().Keys, h.opts.Logger); err != nil {
		return nil, err
	}
	if h.Router, err = plugin.Load(h.Config, h.launcher); err != nil {
		return nil, err
	}
	h.Router = cmp.Or(opts.StandIns.Router, h.Router)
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
	h.Signer = &signer.Signer{Router: h.Router, Ended: h.opts.Signed, NoFirstUse: h.opts.NoFirstUse}
	chainOptions := chain.Options{Logger: log, ReadOnly: h.opts.Export != ""}
	chainOptions.Meanwhile = func(ctx context.Context) { h.Keys.Warm(ctx) }
	chainOptions.Admitted = func(ctx context.Context) { _ = h.Keys.Settle(ctx) } // signing meets the same error
	if h.Config.Audit.Mirror != nil {
		chainOptions.Appended = func() { h.Mirror.Nudge() }
		chainOptions.Sources = []chain.Source{func(ctx context.Context) error { return h.Mirror.Hold(ctx) }}
	}
	chainOptions.Sources = append(chainOptions.Sources, func(ctx context.Context) error { return h.Notary.Hold(ctx) })
	h.Chain = chain.New(h.record.Chain(), chainOptions)
	policy := keys.PolicyOf(h.Config)
	policy.PinsNamed = h.opts.TrustRoot != ""
	var entries keys.Chain = h.Chain
	if _, err := os.Lstat(h.AuditDir()); h.opts.Runner && h.record.database == nil && errors.Is(err, fs.ErrNotExist) {
		entries = keys.NoChain{Earlier: h.Chain.Memory()}
	}
	h.Keys = keys.New(h.record.Keyrings(), entries, h.Router, policy, log)
	if entries == h.Chain {
		h.Keys.Cache = h.record.Chain().Live()
	}
	h.Desk = approval.New(h.Config.Rules(), h.Chain, h.Keys, h.Lines)
	h.Signer.Chain, h.Signer.Keys, h.Signer.Approvals = h.Chain, h.Keys, h.Desk
	h.trusted = h.Keys
	if h.record.database != nil && h.opts.TrustRoot != "" {
		h.trusted = keys.New(h.record.files.Keyrings(), h.Chain, h.Router, policy, log)
	}
	h.Verifier = &verifier.Verifier{Keys: h.trusted, Router: h.Router, Offline: h.opts.Offline}
	h.Notary = &notary.Notary{
		Log: h.record.Chain(), Chain: h.Chain, Signer: h.Signer, Trust: h.GateTrust(),
		Identity: h.Config.Audit.Identity, Logger: log,
	}
	if err := h.wireVouchers(); err != nil {
		return err
	}
	h.Issuer = issuer.New(issuer.Options{
		Log: h.record.Ledger(), Chain: h.Chain, Signer: h.Signer, Keys: h.Keys,
		Name: h.Config.PSI.Issuer, Identity: h.Config.PSI.Identity, PQIdentity: h.Config.PSI.PQIdentity,
		Given: h.opts.ReceiptIdentity,
	})
	if h.Config.Audit.Mirror == nil {
		return nil
	}
	sink, target, err := h.launcher.Sink(h.Config.Audit.Mirror.Program)
	if err != nil {
		return err
	}
	h.Mirror = mirror.New(mirror.Options{
		Sink: cmp.Or[interceptor.Sink](h.opts.StandIns.Sink, sink), Target: target,
		Required: h.Config.Audit.Mirror.Required,
		Volume:   h.record.Chain().Live(), Archive: h.record.Chain().Archive, Chain: h.Chain,
		Logger: log.Named("mirror"),
	})
	h.Signer.Mirrored, h.Notary.Stored = h.Mirror.Await, h.Mirror.AwaitCheckpoints
	return nil
}

// wireVouchers gives the notary its witnesses and its time-stamping authority.
func (h *Host) wireVouchers() (err error) {
	if h.opts.Export != "" {
		return nil // nobody is asked about a copy
	}
	if t := h.Config.Audit.Timestamp; t != nil {
		h.Notary.Authority = &timestamp.Authority{URL: t.URL, RootsFile: t.CACert}
	}
	h.Notary.Panel, err = witness.NewPanel(witness.Configured(h.Config.Audit), h.record.Chain(), h.Chain, h.opts.Logger)
	return err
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
		h.Chain.Flush()
		if h.Mirror != nil {
			h.Mirror.Close()
		}
		var wg sync.WaitGroup
		wg.Go(h.launcher.Close)
		h.Chain.Close()
		h.record.release()
		wg.Wait()
	})
	return nil
}
