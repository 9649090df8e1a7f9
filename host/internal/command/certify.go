package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/evidence/runs"
)

func runIDFlag(cmd *cobra.Command, runID *string) {
	cmd.Flags().StringVar(runID, "run-id", "", "the run's `ID`: the name of its folder under runs (also --path)")
	_ = cmd.MarkFlagRequired("run-id")
}

// certifyDefaults reads AgentV's environment variables.
func certifyDefaults() (opts runs.CertifyOptions, err error) {
	opts.TTL, opts.PolicyRef = certificate.DefaultTTL, os.Getenv("TRUSTED_POLICY_REF")
	if days := strings.TrimSpace(os.Getenv("GOVERNANCE_TTL_DAYS")); days != "" {
		if opts.TTL, err = strconv.Atoi(days); err != nil {
			return opts, usagef("GOVERNANCE_TTL_DAYS is %.40q, not a number of days", days)
		}
	}
	if enabled := strings.TrimSpace(os.Getenv("PQC_ENABLED")); enabled != "" {
		if opts.PQC, err = strconv.ParseBool(strings.ToLower(enabled)); err != nil {
			return opts, usagef("PQC_ENABLED is %.40q, not true or false", enabled)
		}
	}
	return opts, nil
}

func (a *app) certifyCommand() *cobra.Command {
	opts, envErr := certifyDefaults()
	var metrics string
	var metadata []string
	var score float64
	var noPQC bool
	var cmd *cobra.Command
	run := func(ctx context.Context, s *session.Session, _ []string) (err error) {
		if envErr != nil {
			return envErr
		}
		if noPQC {
			opts.PQC = false
		}
		if cmd.Flags().Changed("score") {
			opts.Score = &score
		}
		if opts.Metadata, err = session.ParsePairs("--metadata", metadata); err != nil {
			return err
		}
		if metrics != "" {
			data, err := a.readFile(metrics, 1<<20)
			if err != nil {
				return err
			}
			if opts.Metrics, err = certificate.ParseMetrics(data); err != nil {
				return fmt.Errorf("%s: %w", metrics, err)
			}
		}
		var finish func()
		opts.Progress, finish = a.progress()
		c, err := s.Host.Certify(ctx, s, opts)
		finish()
		if err != nil {
			return err
		}
		return a.printIssued(s, c, "certified")
	}
	cmd = a.serviceCommand("certify", "Seal a run and issue its certificate", run)
	runIDFlag(cmd, &opts.RunID)
	flags := cmd.Flags()
	flags.StringArrayVarP(&opts.Identities, "identity", "i", []string{api.DefaultIdentity},
		"a signer's `ID` (repeatable)")
	flags.BoolVar(&opts.PQC, "pqc", opts.PQC, "also sign with the ML-DSA key of each ID@pqc ($PQC_ENABLED)")
	flags.BoolVar(&noPQC, "no-pqc", false, "add no ML-DSA signature, whatever $PQC_ENABLED says")
	cmd.MarkFlagsMutuallyExclusive("pqc", "no-pqc")
	flags.BoolVar(&opts.Prehash, "prehash", false, "have Ed25519 keys sign a hash, for back ends with a size limit")
	flags.StringVar(&metrics, "metrics", "", "a JSON `file` with the seven WSM scores, which decide status and score")
	flags.StringVar(&opts.Status, "status", "", "the `result`: pass, warning, fail or error")
	flags.Float64Var(&score, "score", 0, "the score, a `number` from 0 to 1 (default: none is stated)")
	flags.StringVar(&opts.PolicyRef, "policy-ref", opts.PolicyRef,
		"the `policy` evaluated against (default $TRUSTED_POLICY_REF, or NIST-AI-100-1)")
	flags.Var((*decimalFlag)(&opts.TTL), "ttl", "the certificate's life in `days` ($GOVERNANCE_TTL_DAYS)")
	flags.StringVar(&opts.Fingerprint, "fingerprint", "", "the behavioural fingerprint's `ID` (default default_v1)")
	flags.StringVar(&opts.GitHash, "git-hash", "", "the `commit` under test, 7 to 64 hex digits")
	flags.StringArrayVar(&metadata, "metadata", nil, "a `KEY=VALUE` to sign (repeatable)")
	return cmd
}

func (a *app) countersignCommand() *cobra.Command {
	var runID, identity string
	var opts runs.CountersignOptions
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		var finish func()
		opts.Progress, finish = a.progress()
		c, err := s.Host.Countersign(ctx, s, runID, identity, opts)
		finish()
		if err != nil {
			return err
		}
		return a.printIssued(s, c, "countersigned")
	}
	cmd := a.serviceCommand("countersign", "Verify a run, and add a signature to its certificate", run)
	runIDFlag(cmd, &runID)
	identityFlag(cmd, &identity)
	cmd.Flags().BoolVar(&opts.PQC, "pqc", false, "also sign with the ML-DSA key of ID@pqc")
	cmd.Flags().BoolVar(&opts.Prehash, "prehash", false, "have an Ed25519 key sign a hash")
	return cmd
}

func (a *app) printIssued(s *session.Session, c *certificate.Certificate, status string) error {
	path := filepath.Join(s.Host.Certificates().Runs, c.RunID, "run_manifest.json")
	return report(a, struct {
		Status   string         `json:"status"`
		RunID    string         `json:"run_id"`
		Path     string         `json:"path"`
		Manifest jsontext.Value `json:"manifest"`
		AuditSeq int64          `json:"audit_seq"`
	}{status, c.RunID, path, c.Raw, s.LastEntry()}, func() {
		a.printf("%s %s: %s", status, c.RunID, path)
		if c.Compliance != nil {
			a.printf("  result    %s", c.Compliance)
		}
		a.printf("  evidence  %d file(s) beside the trace", len(c.Evidence))
		for _, s := range c.Signatures {
			a.printf("  signer    %s (%s)", s.Identity, s.Label)
		}
		a.printf("  recorded  in audit entry %d", s.LastEntry())
	})
}
