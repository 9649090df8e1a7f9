package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/interceptor"
)

// AuditOptions name the witnesses, besides the stored checkpoints, that the
// chain is checked against.
type AuditOptions struct {
	// Checkpoints were kept elsewhere. The keys are what messages call them.
	Checkpoints map[string]*audit.Checkpoint
	// Certificates checks the audit head and the signatures of every authentic
	// certificate in the workspace, except those of the AllowOrigins.
	Certificates bool
	AllowOrigins []string
	// Mirror checks every chain in the mirror, and this one against its copy.
	Mirror bool
}

// An AuditReport is the verdict on the chain.
type AuditReport struct {
	OK bool `json:"ok"`
	// Chains are the restored ones, oldest first, then the live one.
	Chains []*audit.Result `json:"chains"`
	// Mirrored are the chains in the mirror, and Lag is how many lines of the
	// live chain are not there.
	Mirrored     []*audit.Result `json:"mirrored"`
	Lag          int64           `json:"mirror_lag"`
	Checkpoints  int             `json:"checkpoints"`
	Certificates int             `json:"certificates"`
	// Faults has everything that is wrong, the chains' own faults included.
	Faults   []string `json:"faults"`
	Warnings []string `json:"warnings"`
}

// An auditor gathers witnesses, and then holds the chains to them.
type auditor struct {
	*Host
	AuditReport
	witnesses map[string][]audit.Witness // by origin
	seen      map[string]bool            // checkpoints, by name
	wanted    map[string]wantedSignature // by hex
}

func (a *auditor) fault(format string, args ...any) {
	a.Faults = append(a.Faults, fmt.Sprintf(format, args...))
}

func (a *auditor) warn(format string, args ...any) {
	a.Warnings = append(a.Warnings, fmt.Sprintf(format, args...))
}

// VerifyAudit streams the chain in constant memory and checks it. It writes
// nothing. A chain that fails is a report that is not OK, and no error.
func (h *Host) VerifyAudit(ctx context.Context, opts AuditOptions) (*AuditReport, error) {
	a := &auditor{Host: h, witnesses: map[string][]audit.Witness{}, seen: map[string]bool{}, wanted: map[string]wantedSignature{}}
	dirs := auditdir.Lineage(h.auditDir)
	// Witnesses come first, so that a chain that grows meanwhile has them all.
	for _, dir := range dirs {
		if err := a.storedCheckpoints(dir); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Checkpoints)) {
		if err := a.checkpoint(a.witnesses, opts.Checkpoints[name], "the checkpoint "+name, false); err != nil {
			return nil, err
		}
	}
	origins := make([]string, len(dirs))
	for i, dir := range dirs {
		origins[i] = a.origin(dir)
	}
	if opts.Certificates {
		if err := a.certificates(ctx, origins, opts.AllowOrigins); err != nil {
			return nil, err
		}
	}
	if opts.Mirror {
		if err := a.mirrors(ctx, origins); err != nil {
			return nil, err
		}
	}
	if err := a.chains(ctx, dirs, origins); err != nil {
		return nil, err
	}
	if opts.Mirror && len(a.Chains) > 0 {
		live := a.Chains[len(a.Chains)-1]
		a.Lag = live.Size
		if i := slices.IndexFunc(a.Mirrored, func(r *audit.Result) bool { return r.Origin == live.Origin }); i >= 0 {
			a.Lag = max(live.Size-a.Mirrored[i].Size, 0)
		}
	}
	a.OK = len(a.Faults) == 0
	return &a.AuditReport, nil
}

// origin returns the origin of the chain in dir, or "" if it has none.
func (a *auditor) origin(dir string) string {
	origin := markedOrigin(dir)
	genesis, err := auditdir.Genesis(dir)
	if err != nil {
		return origin
	}
	if origin != "" && origin != genesis.Origin {
		a.fault("the chain was replaced: its origin is %s, but this folder's was %q", genesis.Origin, origin)
	}
	if p := genesis.Previous; p != nil {
		a.witnesses[p.Origin] = append(a.witnesses[p.Origin], genesisWitness(p))
	}
	return genesis.Origin
}

func (a *auditor) storedCheckpoints(dir string) error {
	paths, err := auditdir.CheckpointFiles(dir)
	for _, path := range paths {
		c, err := audit.ReadCheckpoint(path)
		if err != nil {
			a.fault("%v", err)
		} else if !a.seen[string(c.Note)] {
			if err := a.checkpoint(a.witnesses, c, fmt.Sprintf("the stored checkpoint at %d lines", c.Size), true); err != nil {
				return err
			}
		}
	}
	return err
}

// checkpoint adds c to the witnesses if a trusted key signed it. One that has
// to stay where it is cannot be a fault for ever once its key is revoked.
func (a *auditor) checkpoint(witnesses map[string][]audit.Witness, c *audit.Checkpoint, source string, kept bool) error {
	_, notAfter, err := a.checkpointSigner(c)
	failure, rejected := errors.AsType[*certificate.Failure](err)
	switch {
	case rejected && kept && failure.Reason == certificate.RevokedKey:
		a.warn("%s proves nothing: %v", source, err)
	case rejected:
		a.fault("%s is not trusted: %v (if it is signed under another registry, name that with --trust-root)", source, err)
	case err != nil:
		return err
	default:
		w := c.Witness(source)
		w.NotAfter = notAfter
		witnesses[c.Origin] = append(witnesses[c.Origin], w)
		if !a.seen[string(c.Note)] {
			a.Checkpoints++
		}
	}
	a.seen[string(c.Note)] = true
	return nil
}

func (a *auditor) chains(ctx context.Context, dirs, origins []string) error {
	// A witness of no chain here is held against the live one, which fails it.
	live := origins[len(origins)-1]
	for _, origin := range slices.Sorted(maps.Keys(a.witnesses)) {
		if !slices.Contains(origins, origin) {
			a.witnesses[live] = append(a.witnesses[live], a.witnesses[origin]...)
		}
	}
	for i, dir := range dirs {
		path := filepath.Join(dir, audit.FileName)
		f, _, err := disk.OpenRegular(os.OpenFile, path, os.O_RDONLY)
		switch missing := errors.Is(err, fs.ErrNotExist); {
		case missing && (origins[i] != "" || len(a.witnesses[live]) > 0 || len(a.wanted) > 0 || dir != a.auditDir):
			a.fault("the chain %s is missing", path)
			continue
		case missing && len(a.Mirrored) > 0:
			continue // an auditor's machine, with only the bucket
		case missing:
			return interceptor.Errorf(interceptor.NotFound, "there is no audit chain at %s", path).
				WithHint("it begins with the first key or signature; check --root and [audit] dir")
		case err != nil:
			return err
		}
		result, err := audit.Verify(contextReader{ctx, f}, a.witnesses[origins[i]], a.visit())
		f.Close()
		if err != nil {
			return err
		}
		if a.Chains = append(a.Chains, result); result.Fault != "" {
			a.fault("%s: %s", path, result.Fault)
		}
	}
	a.uncovered()
	return nil
}

func (a *auditor) mirrors(ctx context.Context, local []string) error {
	if err := a.needMirror(); err != nil {
		return err
	}
	live := local[len(local)-1]
	sent, held := a.mirror.Sent(live), int64(0) // before the listing, which must have them
	copies, strays, err := mirror.List(ctx, a.mirror.sink)
	if err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "listing the mirror: %w", err)
	}
	for _, name := range strays {
		a.warn("the mirror has %.200q, which is part of no chain", name)
	}
	for _, c := range copies {
		ours := slices.Contains(local, c.Origin)
		result, err := a.verifyCopy(ctx, c, ours)
		if err != nil {
			return err
		}
		if c.Origin == live {
			if held = result.Size; result.Fault != "" {
				sent = 0 // that fault says more
			}
		}
		if a.Mirrored = append(a.Mirrored, result); ours && result.Size > 0 {
			a.witnesses[c.Origin] = append(a.witnesses[c.Origin], audit.Witness{Source: "the mirror", Head: result.Head})
		} else if !ours {
			delete(a.witnesses, c.Origin) // the copy has answered to them
		}
	}
	if held < sent {
		a.fault("mirror of %s: %s", live, lostLines(sent, held))
	}
	for _, next := range a.Mirrored {
		if p := next.Previous; p != nil && !slices.ContainsFunc(a.Mirrored, func(r *audit.Result) bool { return r.Origin == p.Origin && r.Size >= p.Size }) {
			a.warn("%s continues the %d lines of %s, which the mirror lacks: a restore would not bring those back", next.Origin, p.Size, p.Origin)
		}
	}
	return nil
}

func lostLines(sent, held int64) string {
	return fmt.Sprintf("it has lost lines: it took %d, and now has %d", sent, held)
}

// verifyCopy checks one chain of the mirror, and the given checkpoints of it if
// it is not also here.
func (a *auditor) verifyCopy(ctx context.Context, c *mirror.Copy, ours bool) (*audit.Result, error) {
	checkpoints, err := c.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	own := map[string][]audit.Witness{}
	for _, checkpoint := range checkpoints {
		source := fmt.Sprintf("the mirrored checkpoint of %s at %d lines", c.Origin, checkpoint.Size)
		if err := a.checkpoint(own, checkpoint, source, true); err != nil {
			return nil, err
		}
	}
	witnesses := slices.Concat(slices.Collect(maps.Values(own))...)
	if ours {
		a.witnesses[c.Origin] = append(a.witnesses[c.Origin], own[c.Origin]...)
	} else {
		witnesses = append(witnesses, a.witnesses[c.Origin]...)
	}
	lines := c.Open(ctx)
	defer lines.Close()
	result, err := verifyMirrored(lines, c.Origin, witnesses)
	if err != nil {
		return nil, err
	}
	for _, fault := range c.Faults {
		a.fault("mirror: %s", fault)
	}
	if result.Fault != "" {
		a.fault("mirror of %s: %s", c.Origin, result.Fault)
	}
	return result, nil
}

// verifyMirrored takes segments that do not fit together for a fault.
func verifyMirrored(lines io.Reader, origin string, witnesses []audit.Witness) (*audit.Result, error) {
	result, err := audit.Verify(lines, witnesses, nil)
	switch {
	case interceptor.KindOf(err) == interceptor.Denied:
		return &audit.Result{Head: audit.Head{Origin: origin}, Fault: err.Error()}, nil
	case err != nil:
		return nil, err
	case result.Origin != origin && result.Fault == "":
		result.Fault = "its lines are those of " + result.Origin
	}
	result.Origin = origin
	return result, nil
}

// A contextReader lets a long read be interrupted.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
