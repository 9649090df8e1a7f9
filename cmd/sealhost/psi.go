package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

func (a *app) psiCommand() *cobra.Command {
	cmd := group("psi", "Record an agent's actions, and issue and check receipts for them",
		a.psiDigestCommand(), a.psiRecordCommand(), a.psiSealCommand(), a.psiAnchorCommand(), a.psiVerifyCommand())
	cmd.Long = cmd.Short + `.

A receipt shows that a record existed unchanged at a time. It does not show that
the action was right, safe or allowed.`
	return cmd
}

// A recordFile is what the commands keep of a file of records.
type recordFile struct {
	digests []psi.Hash
	// unlinked is the line of the first record that does not follow from the one
	// before it, or 0.
	unlinked int
	chained  bool // a record has prev
}

// readRecords checks a whole file, so that nothing is done for half of it.
func (a *app) readRecords(ctx context.Context, path string) (*recordFile, error) {
	in, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	f := new(recordFile)
	for record, err := range psi.Records(in) {
		if err != nil {
			return nil, usagef("%s: %w", path, err)
		} else if err := ctx.Err(); err != nil {
			return nil, err
		}
		if n := len(f.digests); n > 0 && record.Prev != f.digests[n-1] && f.unlinked == 0 {
			f.unlinked = record.Line
		}
		f.digests, f.chained = append(f.digests, record.Digest), f.chained || record.Prev != psi.Hash{}
	}
	if len(f.digests) == 0 {
		return nil, usagef("%s has no records", path)
	}
	return f, nil
}

func (a *app) psiDigestCommand() *cobra.Command {
	return a.command("digest FILE", "Print the digest of each record in a JSON or JSON Lines file", func(ctx context.Context, args []string) error {
		f, err := a.readRecords(ctx, args[0])
		if err != nil {
			return err
		}
		if a.json {
			var result struct {
				Digests []string `json:"digests"`
			}
			for _, digest := range f.digests {
				result.Digests = append(result.Digests, digest.Digest())
			}
			return printJSON(a, result)
		}
		w := bufio.NewWriter(a.stdout)
		for _, digest := range f.digests {
			fmt.Fprintln(w, digest.Digest())
		}
		return w.Flush()
	})
}

func (a *app) psiRecordCommand() *cobra.Command {
	var chain psi.Chain
	cmd := a.command("record", "Chain and salt records, from standard input to standard output as they come", func(context.Context, []string) error {
		a.reported = true // standard output is the records, and no place for an error
		for record, err := range psi.Records(a.stdin) {
			if err != nil {
				return fmt.Errorf("standard input: %w", err)
			}
			linked, err := chain.Add(record)
			if err != nil {
				return fmt.Errorf("standard input: line %d: %w", record.Line, err)
			}
			if _, err := a.stdout.Write(append(linked.JSON, '\n')); err != nil {
				return err
			}
		}
		return nil
	})
	cmd.Flags().Var((*digestFlag)(&chain.Last), "prev", "go on with a run whose last record has this digest")
	cmd.Flags().BoolVar(&chain.NoSalt, "no-salt", false, "add no salt; the digest of a guessable record can then be guessed")
	return cmd
}

// A digestFlag is sha256:HEX, or the bare hex of a receipt's decision_hash.
type digestFlag psi.Hash

func (d *digestFlag) Type() string { return "digest" }

func (d *digestFlag) String() string {
	if *d == (digestFlag{}) {
		return ""
	}
	return psi.Hash(*d).Digest()
}

func (d *digestFlag) Set(text string) error {
	hash, err := psi.ParseDigest(text)
	if err != nil && hash.UnmarshalText([]byte(text)) != nil {
		return err
	}
	if hash == (psi.Hash{}) {
		return errors.New("no record has a digest of all zeros")
	}
	*d = digestFlag(hash)
	return nil
}

func (a *app) psiVerifyCommand() *cobra.Command {
	var receipts, anchorFile string
	var workspace issuerFlags
	var opts psi.VerifyOptions
	cmd := a.command("verify FILE", "Check that a run's records are unchanged, whole and in order", func(ctx context.Context, args []string) error {
		switch {
		case receipts == "":
			return usagef("--receipts is required").WithHint("name the file that sealhost psi seal wrote")
		case (args[0] == "-" && (receipts == "-" || anchorFile == "-")) || (receipts == "-" && anchorFile == "-"):
			return usagef("only one of the three files can be standard input")
		case anchorFile != "" && workspace.identity != "":
			return usagef("--identity picks a key of the workspace, so it cannot go with --trust-anchor")
		}
		anchor, err := a.readAnchor(ctx, anchorFile, &workspace)
		if err != nil {
			return err
		}
		result, err := a.verifyRecords(args[0], receipts, anchor, opts)
		if err != nil {
			return err
		}
		if anchorFile == "" {
			result.Warnings = append(result.Warnings, "no --trust-anchor was given, so the keys are the registry's, and only as good as it is")
		}
		return verdict(a, result.OK, result, func() { a.printRunReport(result) })
	})
	flags := cmd.Flags()
	flags.StringVar(&receipts, "receipts", "", "the `file` of receipts and proofs")
	flags.StringVar(&anchorFile, "trust-anchor", "", "the issuer's keys, as a `file` (default: those in the workspace's registry)")
	flags.Var((*digestFlag)(&opts.Final), "final-digest", "the digest that the run must end with")
	flags.BoolVar(&opts.RequireHybrid, "require-hybrid", false, "refuse a receipt that has no ML-DSA-65 signature")
	workspace.addIdentity(cmd)
	return cmd
}

// readAnchor reads a file and nothing else, if it is given one.
func (a *app) readAnchor(ctx context.Context, path string, workspace *issuerFlags) (*psi.TrustAnchor, error) {
	if path == "" {
		anchor, err := a.issuerAnchor(ctx, workspace)
		if interceptor.KindOf(err) == interceptor.NotFound {
			err = usagef("there is no trust anchor: %w", err).WithHint("get the output of sealhost psi anchor from the issuer, and name it with --trust-anchor")
		}
		return anchor, err
	}
	in, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	anchor, err := psi.ReadTrustAnchor(in)
	if err != nil {
		return nil, usagef("%s: %w", path, err)
	}
	return anchor, nil
}

func (a *app) verifyRecords(recordsFile, receiptsFile string, anchor *psi.TrustAnchor, opts psi.VerifyOptions) (*psi.Report, error) {
	records, err := a.open(recordsFile)
	if err != nil {
		return nil, err
	}
	defer records.Close()
	receipts, err := a.open(receiptsFile)
	if err != nil {
		return nil, err
	}
	defer receipts.Close()
	result, err := psi.Verify(records, receipts, anchor, opts)
	if err != nil {
		return nil, usagef("%w", err)
	}
	return result, nil
}

func (a *app) printRunReport(r *psi.Report) {
	for _, warning := range r.Warnings {
		a.printf("warning: %s", warning)
	}
	for _, p := range r.Problems {
		a.printf("FAIL %s: %s", p.Reason, p.Message)
	}
	if r.Omitted > 0 {
		a.printf("FAIL and %d more", r.Omitted)
	}
	if r.OK {
		a.printf("OK: %d record(s), unchanged and in order under %d receipt(s) of the issuer %q", r.Records, r.Receipts, r.Issuer)
		if r.Hybrid > 0 {
			a.printf("hybrid receipts: %d", r.Hybrid)
		}
		a.printf("final digest: %s", r.FinalDigest)
		a.printf("A receipt shows that a record existed unchanged, not that the action was right, safe or allowed.")
	} else {
		a.printf("Failed: %d problem(s)", len(r.Problems)+r.Omitted)
	}
}
