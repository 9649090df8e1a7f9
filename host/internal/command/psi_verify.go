package command

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

// The files of a run's folder.
const (
	recordsFile  = "records.jsonl"
	receiptsFile = "receipts.jsonl"
)

const sealedLayout = "2006-01-02T15:04:05.000Z07:00"

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// runFiles are the two files of a run.
type runFiles struct {
	records, receipts string
	// folder is true for a recorder's run, and unsealed if that has no receipts yet.
	folder, unsealed bool
}

// findRunFiles takes a run's folder, or its records and its receipts.
func findRunFiles(path, receipts string) (runFiles, error) {
	if path == "-" || !isFolder(path) {
		if _, err := os.Stat(path); receipts == "" && path != "-" && err != nil {
			return runFiles{}, usagef("%w", err)
		}
		if receipts == "" {
			return runFiles{}, usagef("--receipts is required").
				WithHint("name the file that sealhost psi seal wrote, or give a run's folder")
		}
		return runFiles{records: path, receipts: receipts}, nil
	}
	files := runFiles{records: filepath.Join(path, recordsFile), receipts: receipts, folder: true}
	if _, err := os.Stat(files.records); errors.Is(err, fs.ErrNotExist) {
		return runFiles{}, usagef("%s has no %s", path, recordsFile).
			WithHint("name one run's folder, as in actions/NAME")
	}
	if receipts == "" {
		files.receipts = filepath.Join(path, receiptsFile)
		_, err := os.Stat(files.receipts)
		files.unsealed = errors.Is(err, fs.ErrNotExist)
	}
	return files, nil
}

func (a *app) psiVerifyCommand() *cobra.Command {
	var receipts, anchorFile, page string
	var sealedBefore timeFlag
	var identity string
	var opts psi.VerifyOptions
	var cmd *cobra.Command
	const short = "Check that a run's records are unchanged, whole and in order"
	cmd = a.command("verify FILE|FOLDER", short, func(ctx context.Context, args []string) error {
		a.reserveOutput(page)
		files, err := findRunFiles(args[0], receipts)
		switch {
		case err != nil:
			return err
		case page == "-":
			return usagef("--html needs a file, as standard output has the verdict")
		case sameFile(page, files.records) || sameFile(page, files.receipts) || sameFile(page, anchorFile):
			return usagef("--html would replace a file that is being checked")
		case (args[0] == "-" && (receipts == "-" || anchorFile == "-")) || (receipts == "-" && anchorFile == "-"):
			return usagef("only one of the three files can be standard input")
		case anchorFile != "" && identity != "":
			return usagef("--identity picks a key of the workspace, so it cannot go with --trust-anchor")
		}
		anchor, err := a.readAnchor(ctx, anchorFile, identity)
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("require-closed") {
			opts.RequireClosed = files.folder
		}
		opts.SealedBefore, opts.Timeline = sealedBefore.Time, page != ""
		result, err := a.verifyRecords(files, anchor, opts)
		if err != nil {
			return err
		}
		if anchorFile == "" {
			result.Warnings = append(result.Warnings,
				"no --trust-anchor was given, so the keys are the registry's, and only as good as it is")
		}
		if page != "" {
			if err := a.writeOutput(page, func(w io.Writer) error { return result.WriteHTML(w, args[0]) }); err != nil {
				return err
			}
		}
		return verdict(a, result.OK, result, func() {
			a.printRunReport(result)
			if receipts == "" && !result.OK && result.Reasons[0] == psi.Uncovered {
				a.notef("hint: if an outage or a kill left these unsealed, " +
					"whoever recorded them can run sealhost psi flush")
			}
		})
	})
	flags := cmd.Flags()
	flags.StringVar(&receipts, "receipts", "",
		"the `file` of receipts and proofs (default: the one in the run's folder)")
	flags.StringVar(&anchorFile, "trust-anchor", "",
		"the issuer's keys, as a `file` (default: those in the workspace's registry)")
	flags.Var((*digestFlag)(&opts.Final), "final-digest", "the digest that the run must end with")
	flags.BoolVar(&opts.RequireHybrid, "require-hybrid", false, "refuse a receipt that has no ML-DSA-65 signature")
	flags.BoolVar(&opts.RequireClosed, "require-closed", false,
		"refuse a run that does not end with a sealed closing record (default true for a folder)")
	flags.BoolVar(&opts.RequireSalt, "require-salt", false, "refuse a record that has no salt")
	flags.Var(&sealedBefore, "sealed-before", "refuse a record that was first sealed after this time")
	flags.StringVar(&page, "html", "", "also write the verdict and a timeline as one page, to this `file`")
	issuerFlag(cmd, &identity)
	return cmd
}

// readAnchor reads a file and nothing else, if it is given one.
func (a *app) readAnchor(ctx context.Context, path, identity string) (*psi.TrustAnchor, error) {
	if path == "" {
		return a.workspaceAnchor(ctx, identity)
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

func (a *app) workspaceAnchor(ctx context.Context, identity string) (*psi.TrustAnchor, error) {
	const hint = "get the output of sealhost psi anchor from the issuer, and name it with --trust-anchor"
	a.issuer = &identity
	s, err := a.openSession()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if err := s.Host.CheckPins(); err != nil {
		return nil, usagef("%v", err).WithHint(hint)
	}
	anchor, err := s.Host.TrustAnchor(ctx)
	if interceptor.KindOf(err) == interceptor.NotFound {
		err = usagef("there is no trust anchor: %w", err).WithHint(hint)
	}
	return anchor, err
}

func (a *app) verifyRecords(files runFiles, anchor *psi.TrustAnchor, opts psi.VerifyOptions) (*psi.Report, error) {
	records, err := a.open(files.records)
	if err != nil {
		return nil, err
	}
	defer records.Close()
	receipts := io.NopCloser(strings.NewReader(""))
	if !files.unsealed {
		if receipts, err = a.open(files.receipts); err != nil {
			return nil, err
		}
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
		end := ""
		if !r.EndShown {
			end = "; their end is not shown"
		}
		a.printf("OK: %d record(s), unchanged and in order under %d receipt(s) of the issuer %q%s",
			r.Records, r.Receipts, r.Issuer, end)
		if r.Hybrid > 0 {
			a.printf("hybrid receipts: %d", r.Hybrid)
		}
		a.printSealingTimes(r)
		if r.Closed {
			a.printf("closed: the run ends with a sealed closing record")
		}
		a.printf("final digest: %s", r.FinalDigest)
		a.printf("A receipt shows that a record existed unchanged, not that the action was right, safe or allowed.")
	} else {
		a.printSealingTimes(r)
		a.printf("Failed: %d problem(s)", len(r.Problems)+r.Omitted)
	}
}

func (a *app) printSealingTimes(r *psi.Report) {
	if !r.FirstSealed.IsZero() {
		a.printf("first sealed: %s", r.FirstSealed.Format(sealedLayout))
		a.printf("last sealed: %s", r.LastSealed.Format(sealedLayout))
	}
}
