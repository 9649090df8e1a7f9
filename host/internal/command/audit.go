package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/host/internal/notary/auditor"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) auditCommand() *cobra.Command {
	return group("audit", "Read, check and anchor the audit chain",
		a.auditVerifyCommand(), a.auditLogCommand(), a.checkpointCommand(), a.proveCommand(), a.checkProofCommand(),
		a.hostCommand("mirror", "Copy to the mirror whatever it lacks", a.syncMirror), a.restoreCommand(),
		a.acceptLossCommand(), a.auditSummaryCommand(), a.exportCommand(), a.rolloverCommand(),
	)
}

func (a *app) auditVerifyCommand() *cobra.Command {
	var opts auditor.Options
	var checkpoints []string
	run := func(ctx context.Context, h *node.Host, _ []string) (err error) {
		opts.Checkpoints = map[string]*audit.Checkpoint{}
		for _, path := range checkpoints {
			if opts.Checkpoints[path], err = a.readCheckpoint(path); err != nil {
				return err
			}
		}
		opts.Stamped = opts.TimestampRoots != ""
		r, err := h.Auditor().Verify(ctx, opts)
		if err != nil {
			return err
		}
		if err := verdict(a, len(r.Faults) == 0, r, func() { a.printAudit(r, opts.Mirror) }); err != nil || r.OK {
			return err
		}
		return interceptor.Errorf(interceptor.NotFound,
			"no fault was found, but only a part of the record was checked").
			WithHint("put the archive back, or check just that part with --origin %s", r.Chains[0].Origin)
	}
	cmd := a.hostCommand("verify [DIR]",
		"Check the chain, or the export in DIR, against itself and what vouches for it", run)
	cmd.PreRunE = a.takeExport
	a.offlineFlag(cmd)
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.Keys, "key", nil,
		"trust this verifier `key`, from key show, in place of the registry (repeatable)")
	cmd.MarkFlagsMutuallyExclusive("key", "notary")
	flags.StringArrayVar(&checkpoints, "checkpoint", nil,
		"also check against the checkpoint in this `file` (repeatable)")
	flags.BoolVar(&opts.Certificates, "certificates", false,
		"also check against every authentic certificate in the workspace")
	flags.StringArrayVar(&opts.AllowOrigins, "allow-origin", nil,
		"excuse the certificates that name this `origin` (repeatable)")
	flags.StringVar(&opts.TimestampRoots, "tsa-root", "",
		"demand time stamps that lead to the root certificates in this PEM `file`")
	flags.StringVar(&opts.Origin, "origin", "", "begin with the chain of this `origin`, and leave out those before it")
	flags.BoolVar(&opts.Mirror, "mirror", false, "also check every chain in the mirror, and this one against its copy")
	return cmd
}

func (a *app) printAudit(r *auditor.Report, mirrored bool) {
	for _, c := range r.Chains {
		a.printChain("chain", c)
	}
	for _, c := range r.Mirrored {
		a.printChain("mirrored chain", c)
	}
	if r.OK {
		a.printVouchers(r)
	}
	if a.export != "" {
		a.printVouchingKeys(r.Keys)
	}
	if mirrored && len(r.Chains) > 0 {
		a.printf("the mirror lags by %d line(s)", r.Lag)
	}
	for _, warning := range r.Warnings {
		a.printf("warning: %s", warning)
	}
	for _, unread := range r.Unread {
		a.printf("not checked: %s", unread)
	}
	for _, fault := range r.Faults {
		a.printf("FAIL: %s", fault)
	}
	if r.OK {
		a.printf("OK: no fault found, against %d checkpoint(s) and %d certificate(s)", r.Checkpoints, r.Certificates)
	}
}

func (a *app) printChain(kind string, c *chain.Verdict) {
	if c.Fault != "" {
		return
	}
	a.printf("%s %s: %d lines link up; the last has the hash %s", kind, c.Origin, c.Size, c.Hash)
	if c.Previous != nil {
		a.printf("  it continues %s after %d lines", c.Previous.Origin, c.Previous.Size)
	}
	for _, seq := range c.Torn {
		a.printf("  line %d (seq %d) is what a torn write left", seq+1, seq)
	}
	if c.Unfinished > 0 {
		a.printf("  it ends in %d bytes of an unfinished write, which the next writer recovers", c.Unfinished)
	}
	switch {
	case c.Vouched == 0:
		a.printf("  nothing vouches for them: a cut tail or a full rewrite would not show; " +
			"see: sealhost audit checkpoint")
	case c.Vouched < c.Size:
		a.printf("  %s vouches for %d lines; a cut or a rewrite of the last %d would not show",
			c.VouchedBy, c.Vouched, c.Size-c.Vouched)
	default:
		a.printf("  %s vouches for all of them", c.VouchedBy)
	}
	if strings.HasPrefix(c.VouchedBy, "the stored checkpoint") {
		a.printf("  whoever can change the chain can delete that checkpoint: keep a copy elsewhere, for --checkpoint")
	}
}

func (a *app) checkpointCommand() *cobra.Command {
	var identity string
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		c, err := checkpoint(ctx, s, identity)
		if err != nil {
			return err
		}
		return report(a, struct {
			Origin string `json:"origin"`
			Size   int64  `json:"size"`
			Root   string `json:"root"`
			Note   string `json:"note"`
		}{c.Origin, c.Size, c.Root.String(), string(c.Note)}, func() { fmt.Fprintf(a.result(), "%s", c.Note) })
	}
	cmd := a.serviceCommand("checkpoint", "Sign, store and print a checkpoint of the chain, or print a server's latest",
		run)
	cmd.Flags().StringVarP(&identity, "identity", "i", "",
		"the signer's `ID`, with an Ed25519 key (default: identity under [audit])")
	return cmd
}

func checkpoint(ctx context.Context, s *session.Session, identity string) (*audit.Checkpoint, error) {
	switch {
	case s.Server == nil:
		return s.Host.Notary.Checkpoint(ctx, identity)
	case identity != "":
		return nil, usagef("a server has its own notary, so --identity cannot go with it")
	}
	return s.Server.Checkpoint(ctx)
}

func (a *app) syncMirror(ctx context.Context, h *node.Host, _ []string) error {
	head, err := h.SyncMirror(ctx)
	if err != nil {
		return err
	}
	return report(a, head, func() { a.printf("the mirror has all %d lines of %s", head.Size, head.Origin) })
}
