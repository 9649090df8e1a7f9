package runs

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/evidence/vc"
	"github.com/sealhost/sealhost/host/internal/text"
)

// Verify is [certificate.Verify] for a run of the store. It writes nothing.
func (s Store) Verify(
	ctx context.Context, verifier certificate.Verifier, opts certificate.VerifyOptions,
) (*certificate.Report, error) {
	return certificate.Verify(ctx, storedRun{s, opts}, verifier, opts)
}

// A storedRun is the [certificate.Run] that the options name.
type storedRun struct {
	store Store
	opts  certificate.VerifyOptions
}

func (sr storedRun) Load(r *certificate.Report) (c *certificate.Certificate) {
	s, id := sr.store, sr.opts.RunID
	data, source := sr.opts.Certificate, "as given"
	var err error
	if !vc.IsPlainName(id) {
		err = failf(certificate.PathEscape, "the run ID %s is not the name of a folder inside %s",
			text.Name(id), s.Runs)
	} else if data == nil {
		data, source, err = s.read(id)
	}
	if err == nil {
		c, err = certificate.Parse(data)
	}
	if r.Add("certificate", source, err) == certificate.Passed && source == s.manifestPath(id) {
		duplicate, err := s.readCopy(id)
		if reasonOf(err) != certificate.NotFound && !bytes.Equal(duplicate, data) {
			r.Warnf("the copy %s differs from %s, which is the one that was checked", s.copyPath(id), manifestName)
		}
	}
	return c
}

func (sr storedRun) Compare(ctx context.Context, r *certificate.Report) {
	c, opts := r.Certificate, sr.opts
	run, err := openFolder(sr.store.Runs, opts.RunID)
	if err != nil {
		r.Add("trace", "", err)
		r.Skip("evidence", "the run's folder could not be opened")
		return
	}
	defer run.Close()

	names := slices.Sorted(maps.Keys(c.Evidence))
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
	t, err := readTrace(ctx, run, c.TraceFile, m)
	checkTrace(ctx, r, t, err, copies)
	checkEvidence(ctx, r, names, <-pending, copies)
	checkUnlisted(r, found, r.Gate && !opts.Policy.AllowUnlisted)
}

func readTrace(ctx context.Context, run *os.Root, name string, m *meter) (*trace, error) {
	switch {
	case !filepath.IsLocal(name):
		return nil, failf(certificate.PathEscape, "trace_file %s is not a path inside the run", text.Name(name))
	case name != traceName:
		// A true hash of another file would leave the run's trace unchecked.
		return nil, failf(certificate.TraceMismatch, "the certificate covers %s, but the run's trace is %s",
			text.Name(name), traceName)
	}
	f, before, err := disk.OpenRegular(run.OpenFile, name, os.O_RDONLY)
	if err != nil {
		return nil, asFailure(run, name, err, certificate.NotFound, certificate.TraceMismatch)
	}
	defer f.Close()
	t, err := scanTrace(ctx, f, before.Size(), m)
	if err != nil {
		return nil, err
	}
	return t, checkUnchanged(f, before, name, certificate.TraceMismatch)
}

func checkTrace(ctx context.Context, r *certificate.Report, t *trace, err error, copies *copyCheck) {
	c := r.Certificate
	if err != nil {
		r.Add("trace", "", err)
		r.Skip("seal", "the trace could not be read")
		return
	}
	if !strings.EqualFold(t.hash(), c.TraceHash) {
		err = failf(certificate.TraceMismatch, "%s has changed: its hash is %s, not %s%s",
			traceName, vc.Abbreviate(t.hash()), vc.Abbreviate(c.TraceHash),
			copies.explainChange(ctx, traceName, c.TraceHash, t.last))
	} else if t.broken != nil {
		r.Warnf("the trace was changed before it was last certified: the seal at byte %d does not match",
			t.broken.start)
	}
	r.Add("trace",
		fmt.Sprintf("%s, %s, SHA3-256 %s", traceName, text.Plural(int(t.size), "byte"), vc.Abbreviate(t.hash())), err)

	switch {
	case c.SealHash == "":
		r.Skip("seal", "the certificate has no seal_hash")
	case t.last == nil:
		r.Add("seal", "", failf(certificate.SealMismatch, "%s has no seal", traceName))
	case !t.last.intact():
		r.Add("seal", "", failf(certificate.SealMismatch,
			"the seal at byte %d of %s does not match what comes before it", t.last.start, traceName))
	case !strings.EqualFold(t.last.actual, c.SealHash):
		r.Add("seal", "", failf(certificate.SealMismatch, "the last seal in %s is %s, not the certificate's %s",
			traceName, vc.Abbreviate(t.last.actual), vc.Abbreviate(c.SealHash)))
	default:
		r.Add("seal", "matches the "+text.Plural(int(t.last.start), "byte")+" before it")
	}
}

func checkEvidence(ctx context.Context, r *certificate.Report, names []string, digests []digest, copies *copyCheck) {
	errs := make([]error, len(names))
	for i, d := range digests {
		name, want, status := names[i], r.Certificate.Evidence[names[i]], certificate.Failed
		switch {
		case d.err == nil && strings.EqualFold(d.hash, want):
			status = certificate.Passed
		case d.err == nil:
			why := copies.explainChange(ctx, name, want, nil)
			d.err = failf(certificate.EvidenceMismatch, "%s has changed%s", text.Name(name), why)
		case reasonOf(d.err) == certificate.EvidenceMissing:
			d.err = failf(certificate.EvidenceMissing, "%v%s", d.err, copies.explainAbsence(name))
		case reasonOf(d.err) == "":
			status = certificate.Unfinished
		}
		errs[i] = d.err
		r.AddFile(name, want, status, reasonOf(d.err))
	}
	r.Add("evidence", text.Plural(len(names), "file")+" as certified", errs...)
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
		} else if len(found.unlisted) < vc.MaxEvidence {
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

func checkUnlisted(r *certificate.Report, found inventory, strict bool) {
	const named = 5
	status, errs := certificate.Skipped, []error{found.err}
	if strict {
		status = certificate.Failed
	}
	for i, name := range found.unlisted {
		r.AddFile(name, "", status, certificate.EvidenceUnlisted)
		if strict {
			errs = append(errs, failf(certificate.EvidenceUnlisted, "%s is not in the certificate%s",
				text.Name(name), explainUnlisted(name)))
		} else if i < named {
			r.Warnf("%s is not in the certificate%s", text.Name(name), explainUnlisted(name))
		}
	}
	if more := len(found.unlisted) - named; !strict && more > 0 {
		r.Warnf("the certificate also leaves out %s", text.Plural(more, "other file"))
	}
	if strict || found.err != nil {
		r.Add("unlisted", "the run holds nothing else", errs...)
	}
}
