package certificate

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/internal/disk"
)

// checkFiles compares a run's folder with the certificate in r.
func (s Store) checkFiles(ctx context.Context, r *Report, opts VerifyOptions) {
	c := r.Certificate
	run, err := openFolder(s.Runs, opts.RunID)
	if err != nil {
		r.check("trace", "", err)
		r.skip("evidence", "the run's folder could not be opened")
		return
	}
	defer run.Close()

	names := sortedKeys(c.Evidence)
	found := takeInventory(ctx, run, names)
	if opts.HideUnlisted && len(found.unlisted) > 0 {
		found.unlisted = []string{"a file whose name is withheld"}
	}
	m := &meter{report: opts.Progress, total: totalSize(found.listed)}
	if info, err := run.Stat(traceName); err == nil {
		m.total += info.Size()
	}
	pending := make(chan []digest, 1)
	go func() { pending <- hashFiles(ctx, run, found.listed, m) }()
	copies := newCopyCheck(run, found.unlisted)
	t, err := readTrace(ctx, run, c.traceFile, m)
	r.checkTrace(ctx, t, err, copies)
	r.checkEvidence(ctx, names, <-pending, copies)
	r.checkUnlisted(found, r.Gate && !opts.Policy.AllowUnlisted)
}

func readTrace(ctx context.Context, run *os.Root, name string, m *meter) (*trace, error) {
	switch {
	case !filepath.IsLocal(name):
		return nil, failf(PathEscape, "trace_file %s is not a path inside the run", printableName(name))
	case name != traceName:
		// A true hash of another file would leave the run's trace unchecked.
		return nil, failf(TraceMismatch, "the certificate covers %s, but the run's trace is %s", printableName(name), traceName)
	}
	f, before, err := disk.OpenRegular(run.OpenFile, name, os.O_RDONLY)
	if err != nil {
		return nil, asFailure(run, name, err, NotFound, TraceMismatch)
	}
	defer f.Close()
	t, err := scanTrace(ctx, f, before.Size(), m)
	if err != nil {
		return nil, err
	}
	after, err := f.Stat()
	if err == nil && !unchanged(before, after) {
		err = failf(TraceMismatch, "%s changed while it was being read", name)
	}
	return t, err
}

func (r *Report) checkTrace(ctx context.Context, t *trace, err error, copies *copyCheck) {
	c := r.Certificate
	if err != nil {
		r.check("trace", "", err)
		r.skip("seal", "the trace could not be read")
		return
	}
	if !strings.EqualFold(t.hash(), c.TraceHash) {
		err = failf(TraceMismatch, "%s has changed: its hash is %s, not %s%s",
			traceName, abbreviate(t.hash()), abbreviate(c.TraceHash), copies.explainChange(ctx, traceName, c.TraceHash, t.last))
	} else if t.broken != nil {
		r.warnf("the trace was changed before it was last certified: the seal at byte %d does not match", t.broken.start)
	}
	r.check("trace", fmt.Sprintf("%s, %s, SHA3-256 %s", traceName, plural(int(t.size), "byte"), abbreviate(t.hash())), err)

	switch {
	case c.SealHash == "":
		r.skip("seal", "the certificate has no seal_hash")
	case t.last == nil:
		r.check("seal", "", failf(SealMismatch, "%s has no seal", traceName))
	case !t.last.intact():
		r.check("seal", "", failf(SealMismatch, "the seal at byte %d of %s does not match what comes before it", t.last.start, traceName))
	case !strings.EqualFold(t.last.actual, c.SealHash):
		r.check("seal", "", failf(SealMismatch, "the last seal in %s is %s, not the certificate's %s",
			traceName, abbreviate(t.last.actual), abbreviate(c.SealHash)))
	default:
		r.check("seal", "matches the "+plural(int(t.last.start), "byte")+" before it")
	}
}

func (r *Report) checkEvidence(ctx context.Context, names []string, digests []digest, copies *copyCheck) {
	var errs []error
	for i, d := range digests {
		file := fileResult{name: names[i], hash: r.Certificate.Evidence[names[i]], status: Passed}
		if d.err == nil && !strings.EqualFold(d.hash, file.hash) {
			d.err = failf(EvidenceMismatch, "%s has changed%s", printableName(file.name), copies.explainChange(ctx, file.name, file.hash, nil))
		}
		if reasonOf(d.err) == EvidenceMissing {
			d.err = failf(EvidenceMissing, "%v%s", d.err, copies.explainAbsence(file.name))
		}
		if d.err != nil {
			errs = append(errs, d.err)
			file.status, file.reason = Failed, reasonOf(d.err)
			if file.reason == "" {
				file.status = Unfinished
			}
		}
		r.files = append(r.files, file)
	}
	r.check("evidence", plural(len(names), "file")+" as certified", errs...)
}

// An inventory is what a run's folder holds, set against a ledger.
type inventory struct {
	listed   []evidenceFile // all of the ledger, in its order, present or not
	unlisted []string       // no more than a ledger could hold
	err      error
}

func takeInventory(ctx context.Context, run *os.Root, ledger []string) inventory {
	sizes := make(map[string]int64, len(ledger))
	for _, name := range ledger {
		sizes[path.Clean(name)] = 0
	}
	var found inventory
	found.err = walk(ctx, run, ".", func(name string, info fs.FileInfo) error {
		if _, listed := sizes[name]; listed {
			sizes[name] = targetSize(run, name, info)
		} else if len(found.unlisted) < maxEvidence {
			found.unlisted = append(found.unlisted, name)
		}
		return nil
	})
	found.listed = make([]evidenceFile, len(ledger))
	for i, name := range ledger {
		found.listed[i] = evidenceFile{name, sizes[path.Clean(name)]}
	}
	slices.Sort(found.unlisted)
	return found
}

// targetSize returns the size of a file, or of what a link leads to in the run.
func targetSize(run *os.Root, name string, info fs.FileInfo) int64 {
	if info.Mode()&fs.ModeSymlink == 0 {
		return info.Size()
	}
	target, err := run.Stat(name)
	if err != nil {
		return 0 // hashing the file reports why
	}
	return target.Size()
}

func (r *Report) checkUnlisted(found inventory, strict bool) {
	const named = 5
	status, errs := Skipped, []error{found.err}
	if strict {
		status = Failed
	}
	for i, name := range found.unlisted {
		r.files = append(r.files, fileResult{name: name, status: status, reason: EvidenceUnlisted})
		if strict {
			errs = append(errs, failf(EvidenceUnlisted, "%s is not in the certificate%s", printableName(name), explainUnlisted(name)))
		} else if i < named {
			r.warnf("%s is not in the certificate%s", printableName(name), explainUnlisted(name))
		}
	}
	if more := len(found.unlisted) - named; !strict && more > 0 {
		r.warnf("the certificate also leaves out %s", plural(more, "other file"))
	}
	if strict || found.err != nil {
		r.check("unlisted", "the run holds nothing else", errs...)
	}
}
