package command

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// verifyFlags are what verify and gate share.
type verifyFlags struct {
	runID, certificate, html string
	at                       timeFlag
	pqc                      bool
}

func (a *app) addVerifyFlags(cmd *cobra.Command, f *verifyFlags) {
	runIDFlag(cmd, &f.runID)
	a.offlineFlag(cmd)
	cmd.Flags().StringVar(&f.certificate, "certificate", "", "take the certificate from this `file` or URL")
	cmd.Flags().Var(&f.at, "at", "judge expiry at this time (default now)")
	cmd.Flags().StringVar(&f.html, "html", "", "also write the verdict to this `file`, as one page")
	cmd.Flags().BoolVar(&f.pqc, "pqc", false, "demand an ML-DSA signature from each signer that issued the certificate")
	cmd.Flags().Bool("no-pqc", false, "demand none, which is the default; one that is present is still checked")
	cmd.MarkFlagsMutuallyExclusive("pqc", "no-pqc")
}

func (a *app) verifyCommand() *cobra.Command {
	var f verifyFlags
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		return a.judge(ctx, s, &f, nil)
	}
	cmd := a.pinsCommand("verify", "Check that a run is authentic, whole and unexpired", run)
	a.addVerifyFlags(cmd, &f)
	return cmd
}

type gateFlags struct {
	strictLedger, audit bool
	requireMetrics      bool
	hash, algorithm     string
	minScore            float64
	signers, proofs     []string
	quorum              int
}

func (a *app) gateCommand() *cobra.Command {
	var f verifyFlags
	var g gateFlags
	var cmd *cobra.Command
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		policy, err := g.policy(s, cmd.Flags())
		if err != nil {
			return err
		}
		if len(a.notaries) > 0 && policy.Audited == nil {
			return usagef("--notary goes with --audit")
		}
		if a.demandsWitnesses() && policy.Audited == nil {
			return usagef("--witness goes with --audit")
		}
		if a.approvers != "" && policy.Audited == nil {
			return usagef("--approvers goes with --audit")
		}
		if len(g.proofs) > 0 {
			if policy.Audited == nil {
				return usagef("--proof goes with --audit")
			}
			proofs, err := a.readProofs(g.proofs, f.certificate)
			if err != nil {
				return err
			}
			policy.Audited = s.Host.GateTrust().AuditedByProofs(proofs)
		}
		return a.judge(ctx, s, &f, policy)
	}
	cmd = a.serviceCommand("gate", "Verify a run, and decide whether it may ship", run)
	a.addVerifyFlags(cmd, &f)
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	a.approverFlags(cmd)
	flags := cmd.Flags()
	flags.Bool("verify-ledger", false, "accepted, as in AgentV; the ledger is always checked")
	flags.BoolVar(&g.strictLedger, "strict-ledger", true, "fail if the run has a file that the ledger does not list")
	flags.StringVar(&g.hash, "hash", "", "demand this git `commit`, by 7 or more digits")
	flags.Float64Var(&g.minScore, "min-score", 0, "demand a score of at least this `number`")
	flags.BoolVar(&g.requireMetrics, "require-metrics", false, "demand that the score comes from WSM metrics")
	flags.StringArrayVar(&g.signers, "signer", nil, "count only this `ID[=KEY_ID]` (repeatable)")
	flags.Var((*decimalFlag)(&g.quorum), "quorum", "demand this `number` of the signers (default: all)")
	flags.StringVar(&g.algorithm, "require-algorithm", "", "count only signers who used this `algorithm`")
	flags.BoolVar(&g.audit, "audit", false, "demand each signature in the audit chain, under a trusted checkpoint")
	flags.StringArrayVar(&g.proofs, "proof", nil,
		"take the proofs for --audit from this `file`, which audit prove wrote (repeatable)")
	cmd.MarkFlagsMutuallyExclusive("proof", "server")
	return cmd
}

// policy returns the standing policy, with each flag in place of its setting.
func (g *gateFlags) policy(s *session.Session, flags *pflag.FlagSet) (*certificate.Policy, error) {
	p, err := s.Host.GatePolicy()
	if err != nil {
		return nil, err
	}
	if flags.Changed("strict-ledger") {
		p.AllowUnlisted = !g.strictLedger
	}
	p.RequireMetrics = p.RequireMetrics || g.requireMetrics
	if g.hash != "" {
		p.GitHash = g.hash
	}
	if flags.Changed("min-score") {
		p.MinScore = &g.minScore
	}
	if len(g.signers) > 0 {
		if p.Signers, err = chooseSigners(g.signers, p.Signers); err != nil {
			return nil, err
		}
		p.Quorum = 0 // that quorum was of other signers
	}
	if flags.Changed("quorum") {
		p.Quorum = g.quorum
		if p.Quorum < 1 {
			return nil, usagef("--quorum must be at least 1")
		}
	}
	if g.algorithm != "" {
		if p.RequireAlgorithm, err = interceptor.ParseAlgorithm(g.algorithm); err != nil {
			return nil, err
		}
	}
	if g.audit || p.Audited != nil {
		trust := s.Host.GateTrust()
		p.Audited = trust.AuditedBy(s.FindProof)
		return p, trust.Named()
	}
	if flags.Changed("server") {
		return nil, usagef("--server goes with --audit")
	}
	return p, nil
}

// chooseSigners reads --signer or --notary. An identity that is given without a key keeps
// the ones that the standing policy fixes for it.
func chooseSigners(
	texts []string, standing []certificate.TrustedSigner,
) (chosen []certificate.TrustedSigner, err error) {
	for _, text := range texts {
		signer, err := certificate.ParseSigner(text)
		if err == nil {
			err = registry.CheckIdentity(signer.Identity)
		}
		if err != nil {
			return nil, err
		}
		chosen = append(chosen, signer)
		for _, fixed := range standing {
			if signer.KeyID == "" && fixed.Identity == signer.Identity {
				chosen = append(chosen, fixed)
			}
		}
	}
	return chosen, nil
}

func (a *app) judge(ctx context.Context, s *session.Session, f *verifyFlags, policy *certificate.Policy) (err error) {
	if f.html == "-" {
		return usagef("--html needs a file: standard output has the verdict")
	}
	a.reserveOutput(f.html)
	opts := certificate.VerifyOptions{RunID: f.runID, At: f.at.Time, Policy: policy, RequirePQC: f.pqc}
	if opts.Certificate, err = a.readCertificate(ctx, s, f.certificate); err != nil {
		return err
	}
	var finish func()
	opts.Progress, finish = a.progress()
	result, unfinished := s.Host.VerifyRun(ctx, opts)
	finish()
	if result == nil {
		return unfinished
	}
	for i, check := range result.Checks {
		if by := s.Host.GateTrust().Approvers; check.Name == "audit" && result.OK && len(by.Passkeys) > 0 {
			result.Checks[i].Detail += fmt.Sprintf(", and approved by %d or more of %v", by.Needed(), by.People())
		}
	}
	var written error
	err = verdict(a, result.OK, result, func() { written = result.WriteText(a.stdout, a.color()) })
	if f.html != "" {
		written = errors.Join(written, a.writeOutput(f.html, result.WriteHTML))
	}
	switch {
	case written != nil:
		return written
	case unfinished != nil && len(result.Reasons) == 0:
		// Whatever stopped a check, the evidence is not what failed.
		if interceptor.KindOf(unfinished) == interceptor.Denied {
			return interceptor.Errorf(interceptor.Unavailable, "%w", unfinished)
		}
		return unfinished
	}
	return err
}
