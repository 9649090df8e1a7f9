package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/journal"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/interceptor"
)

// A Restoration says what [Host.RestoreAudit] did.
type Restoration struct {
	// Restored is the end of the chain that came back, and Origin that of the
	// new chain that continues it.
	Restored audit.Head `json:"restored"`
	Origin   string     `json:"origin"`
	// SetAside is where the folder's former contents are, if it had any.
	SetAside string   `json:"set_aside,omitzero"`
	Warnings []string `json:"warnings"`
}

// RestoreAudit brings a lost or damaged chain back from the mirror. The mirror
// may lag, so the record goes on under a new origin whose genesis names the
// restored head. Nothing is deleted, and a chain that is whole is left alone.
// An empty origin means the one that the folder had, or the mirror's only one.
// Other hosts on the folder must be restarted afterwards.
func (h *Host) RestoreAudit(ctx context.Context, origin string) (*Restoration, error) {
	if err := h.needMirror(); err != nil {
		return nil, err
	}
	copies, _, err := mirror.List(ctx, h.mirror.sink)
	if err != nil {
		return nil, fmt.Errorf("listing the mirror: %w", err)
	}
	lost, err := h.chooseCopy(copies, origin)
	if err != nil {
		return nil, err
	}
	if err := disk.MkdirAll(filepath.Dir(h.auditDir), 0o755); err != nil {
		return nil, err
	}
	// The new folder is made whole beside the old, and then takes its name.
	staging, err := os.MkdirTemp(filepath.Dir(h.auditDir), filepath.Base(h.auditDir)+".restoring-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	r := &Restoration{}
	if r.Restored, err = restoreLineage(ctx, copies, lost, staging, r); err != nil {
		return nil, err
	}
	if err := h.refuseIfWhole(r); err != nil {
		return nil, err
	}
	chain := audit.New(staging, audit.Options{Previous: &r.Restored})
	head, err := chain.Head(ctx)
	if err := errors.Join(err, chain.Close(), os.Chmod(staging, 0o750)); err != nil {
		return nil, err
	}
	r.Origin = head.Origin
	r.SetAside = h.auditDir + ".before-" + time.Now().UTC().Format("20060102T150405.000")
	if err := os.Rename(h.auditDir, r.SetAside); errors.Is(err, fs.ErrNotExist) {
		r.SetAside = ""
	} else if err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "cannot set the old folder aside: %w", err).
			WithHint("if it is a mount point or append-only, point [audit] dir at a new folder and restore there")
	}
	if err := os.Rename(staging, h.auditDir); err != nil {
		return nil, err
	}
	h.mirror.nudge()
	return r, disk.SyncDir(filepath.Dir(h.auditDir))
}

func (h *Host) chooseCopy(copies []*mirror.Copy, origin string) (*mirror.Copy, error) {
	if origin == "" {
		origin = markedOrigin(h.auditDir)
	}
	var origins []string
	for _, c := range copies {
		if c.Origin == origin || (origin == "" && len(copies) == 1) {
			return c, nil
		}
		origins = append(origins, c.Origin)
	}
	err := interceptor.Errorf(interceptor.NotFound, "the mirror has no chain with the origin %q", origin)
	if origin == "" {
		err = interceptor.Errorf(interceptor.Invalid, "the mirror has %d chains, and nothing here says which is this host's", len(copies))
	}
	return nil, err.WithHint("pass --origin; the mirror has %v, and sealhost audit verify --mirror lists all", origins[:min(len(origins), 10)])
}

// refuseIfWhole keeps a restore from setting aside a chain that nothing is
// wrong with, and warns of the lines that the mirror never got.
func (h *Host) refuseIfWhole(r *Restoration) error {
	origin := cmp.Or(markedOrigin(h.auditDir), r.Restored.Origin)
	var witnesses []audit.Witness
	var known int64 // lines that the folder's chain has had
	if origin == r.Restored.Origin {
		witnesses = append(witnesses, audit.Witness{Source: "the mirror", Head: r.Restored})
	}
	if last, err := audit.LatestCheckpoint(h.auditDir); err == nil && last.Origin == origin {
		witnesses, known = append(witnesses, last.Witness("the last checkpoint")), last.Size
	}
	live, err := verifyFolder(h.auditDir, witnesses)
	if err != nil {
		return err
	}
	whole := live.Fault == "" && live.Origin == origin
	switch {
	case whole && origin != r.Restored.Origin:
		return interceptor.Errorf(interceptor.Invalid, "the chain in %s is whole, and is %s, not %s", h.auditDir, origin, r.Restored.Origin).
			WithHint("leave out --origin, restore under another --root, or move the folder away first")
	case whole && h.archiveIsWhole():
		return interceptor.Errorf(interceptor.Invalid, "the chain in %s is whole, and has all that the mirror has", h.auditDir).
			WithHint("there is nothing to restore")
	case whole && live.Size > r.Restored.Size:
		return interceptor.Errorf(interceptor.Invalid, "only the archive in %s is damaged, and the mirror lacks the chain's last lines", h.auditDir).
			WithHint("run sealhost audit mirror first")
	}
	if known = max(known, lastLine(h.auditDir, origin)); origin == r.Restored.Origin && known > r.Restored.Size {
		r.Warnings = append(r.Warnings, fmt.Sprintf("the mirror lagged: lines %d to at least %d are not in it", r.Restored.Size+1, known))
	}
	return nil
}

// archiveIsWhole reports whether each restored chain is as the next one names it.
func (h *Host) archiveIsWhole() bool {
	dirs := auditdir.Lineage(h.auditDir)
	for i, dir := range dirs[:len(dirs)-1] {
		next, err := auditdir.Genesis(dirs[i+1])
		if err != nil || next.Previous == nil {
			return false
		}
		if result, err := verifyFolder(dir, []audit.Witness{genesisWitness(next.Previous)}); err != nil || result.Fault != "" {
			return false
		}
	}
	return true
}

// verifyFolder takes a missing chain for a fault.
func verifyFolder(dir string, witnesses []audit.Witness) (*audit.Result, error) {
	f, _, err := disk.OpenRegular(os.OpenFile, filepath.Join(dir, audit.FileName), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return &audit.Result{Fault: err.Error()}, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	return audit.Verify(f, witnesses, nil)
}

// lastLine returns the number that the last entry of a damaged chain claims, or
// 0 if the file has none or is of another origin.
func lastLine(dir, origin string) int64 {
	f, info, err := disk.OpenRegular(os.OpenFile, filepath.Join(dir, audit.FileName), os.O_RDONLY)
	if err != nil {
		return 0
	}
	defer f.Close()
	if genesis, err := journal.ReadGenesis(f); err == nil && genesis.Origin != origin {
		return 0
	}
	for lines := journal.NewBackward(f, info.Size()); ; {
		line, err := lines.Prev()
		if err != nil {
			return 0
		}
		if e, err := audit.ParseEntry(line); err == nil {
			return e.Seq + 1
		}
	}
}

// markedOrigin returns the origin that the chain in dir should have, or "".
func markedOrigin(dir string) string {
	marked, _ := disk.ReadRegular(os.OpenFile, filepath.Join(dir, audit.FileName+journal.OriginSuffix), 256)
	return strings.TrimSpace(string(marked))
}

func genesisWitness(previous *journal.Head) audit.Witness {
	return audit.Witness{
		Source: "the genesis of the next chain",
		Head:   audit.Head{Origin: previous.Origin, Size: previous.Size, Hash: previous.Hash.String()},
	}
}

// restoreLineage fetches a chain, and those that it continues, into dir.
func restoreLineage(ctx context.Context, copies []*mirror.Copy, c *mirror.Copy, dir string, r *Restoration) (audit.Head, error) {
	var newest audit.Head
	var witnesses []audit.Witness
	for range copies { // no lineage is longer
		result, err := restoreCopy(ctx, c, auditdir.Archive(dir, c.Origin), witnesses)
		if err != nil {
			return newest, err
		}
		if newest.Size == 0 {
			newest = result.Head
		}
		r.Warnings = append(r.Warnings, c.Faults...)
		if result.Previous == nil {
			return newest, nil
		}
		i := slices.IndexFunc(copies, func(c *mirror.Copy) bool { return c.Origin == result.Previous.Origin })
		if i < 0 {
			r.Warnings = append(r.Warnings, "the chain continues "+result.Previous.Origin+", which the mirror does not have")
			return newest, nil
		}
		c, witnesses = copies[i], []audit.Witness{{Source: "the genesis of the next chain", Head: *result.Previous}}
	}
	return newest, interceptor.Errorf(interceptor.Denied, "the mirror's chains continue each other in a circle")
}

func restoreCopy(ctx context.Context, c *mirror.Copy, dir string, witnesses []audit.Witness) (*audit.Result, error) {
	checkpoints, err := c.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	if err := disk.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	for _, checkpoint := range checkpoints {
		witnesses = append(witnesses, checkpoint.Witness(fmt.Sprintf("its checkpoint at %d lines", checkpoint.Size)))
		if err := storeCheckpoint(dir, checkpoint); err != nil {
			return nil, err
		}
	}
	f, err := os.OpenFile(filepath.Join(dir, audit.FileName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o640)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	lines := c.Open(ctx)
	defer lines.Close()
	result, err := verifyMirrored(io.TeeReader(lines, f), c.Origin, witnesses)
	if err != nil {
		return nil, err
	}
	if result.Fault != "" {
		return nil, interceptor.Errorf(interceptor.Denied, "the mirror's copy of %s is not whole: %s", c.Origin, result.Fault).
			WithHint("nothing was changed; sealhost audit verify --mirror shows more")
	}
	return result, errors.Join(f.Sync(), disk.SyncDir(dir))
}
