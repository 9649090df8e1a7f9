package host

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/auditdir"
	"github.com/sealhost/sealhost/host/internal/disk"
	"github.com/sealhost/sealhost/host/internal/tree"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// Checkpoint signs and stores a checkpoint of the whole chain, as the identity
// or else as the one under [audit]. It refuses a chain that does not extend its
// last checkpoint. The signature's own entry falls under the next one. A
// restored chain that no trusted checkpoint covers to its end gets one too.
func (h *Host) Checkpoint(ctx context.Context, identity string) (*audit.Checkpoint, error) {
	if identity = cmp.Or(identity, h.cfg.Audit.Identity); identity == "" {
		return nil, interceptor.Errorf(interceptor.Invalid, "no identity signs checkpoints").
			WithHint("set identity under [audit], or pass --identity; it needs an Ed25519 key")
	}
	key, err := h.signingKey(ctx, identity, interceptor.Checkpoint, "")
	if err != nil {
		return nil, err
	}
	public, ok := key.Public().(ed25519.PublicKey)
	if !ok {
		return nil, interceptor.Errorf(interceptor.Invalid, "checkpoints take an Ed25519 key, and that of %q is for %s", identity, key.Algorithm)
	}
	verifierKey, err := audit.VerifierKey(identity, public)
	if err != nil {
		return nil, err
	}
	sign := func(dir, origin string, whole tlog.Tree) (*audit.Checkpoint, error) {
		c, err := audit.SignCheckpoint(origin, whole, verifierKey, func(text []byte) ([]byte, error) {
			sig, err := h.Sign(ctx, &SignRequest{
				Identity: identity, Purpose: interceptor.Checkpoint, Subject: origin + "@" + strconv.FormatInt(whole.N, 10),
				Payload: interceptor.Payload{Message: text}, KeyID: key.ID,
			})
			if err != nil {
				return nil, err
			}
			return sig.Bytes, nil
		})
		if err != nil {
			return nil, err
		}
		if err := storeCheckpoint(dir, c); err != nil {
			return nil, fmt.Errorf("storing the checkpoint: %w", err)
		}
		return c, nil
	}
	dirs := auditdir.Lineage(h.auditDir)
	for i, dir := range dirs[:len(dirs)-1] {
		origin, whole, err := h.archiveToSign(ctx, dir, dirs[i+1])
		if err != nil { // the live chain needs its checkpoint all the more
			h.log.Warn("a restored chain gets no checkpoint; run sealhost audit verify", "error", err)
		} else if whole.N > 0 {
			if _, err := sign(dir, origin, whole); err != nil {
				return nil, err
			}
		}
	}
	origin, whole, err := h.treeToSign(ctx)
	if err != nil {
		return nil, err
	}
	checkpoint, err := sign(h.auditDir, origin, whole)
	if err != nil {
		return nil, err
	}
	h.mirror.nudge()
	if h.mirror != nil && h.mirror.required {
		if err := h.mirror.Sync(ctx); err != nil {
			return nil, fmt.Errorf("mirror: %w", err)
		}
	}
	return checkpoint, nil
}

func storeCheckpoint(dir string, c *audit.Checkpoint) error {
	all, latest := filepath.Join(dir, auditdir.Checkpoints), filepath.Join(dir, auditdir.Latest)
	if err := disk.MkdirAll(all, 0o750); err != nil {
		return err
	}
	if err := disk.WriteFile(filepath.Join(all, auditdir.CheckpointName(c.Size, c.Note)), c.Note, 0o644); err != nil {
		return err
	}
	if newest, err := audit.ReadCheckpoint(latest); err == nil && newest.Size > c.Size {
		return nil
	}
	return disk.WriteFile(latest, c.Note, 0o644)
}

// archiveToSign returns the tree of the restored chain in dir, which the chain
// in next continues. It is empty if a trusted checkpoint covers it already.
func (h *Host) archiveToSign(ctx context.Context, dir, next string) (origin string, whole tlog.Tree, err error) {
	genesis, err := auditdir.Genesis(next)
	if err != nil || genesis.Previous == nil {
		return "", whole, err
	}
	end := genesis.Previous
	if last, err := audit.LatestCheckpoint(dir); err == nil && last.Size >= end.Size {
		if _, _, err := h.checkpointSigner(last); !isRejection(err) {
			return "", whole, err
		}
	}
	view, err := h.view(ctx, dir)
	if err != nil {
		return "", whole, err
	}
	defer view.Close()
	if view.Head.Origin != end.Origin || view.Head.Size != end.Size || view.Head.Hash != end.Hash {
		return "", whole, fmt.Errorf("the chain in %s is not the one that was restored", dir)
	}
	whole.N = end.Size
	whole.Hash, err = tlog.TreeHash(end.Size, view)
	return end.Origin, whole, err
}

func (h *Host) treeToSign(ctx context.Context) (origin string, whole tlog.Tree, err error) {
	last, err := audit.LatestCheckpoint(h.auditDir)
	if err != nil && interceptor.KindOf(err) != interceptor.NotFound {
		return "", whole, err
	}
	head, err := h.chain.Head(ctx) // only what is durable may be signed
	if err != nil {
		return "", whole, err
	}
	view, err := h.index.View(ctx)
	if err != nil {
		return "", whole, err
	}
	defer view.Close()
	if err := h.index.Save(); err != nil {
		h.log.Warn("cannot store the chain's index; it will be rebuilt", "error", err)
	}
	if last != nil {
		if err := extends(view, last); err != nil {
			return "", whole, err
		}
	}
	whole.N = head.Size
	whole.Hash, err = tlog.TreeHash(head.Size, view)
	return head.Origin, whole, err
}

// extends returns an error unless the chain begins with what c covers.
func extends(view *tree.View, c *audit.Checkpoint) error {
	if c.Origin == view.Head.Origin && c.Size <= view.Head.Size {
		if root, err := tlog.TreeHash(c.Size, view); err != nil || root == c.Root {
			return err
		}
	}
	return interceptor.Errorf(interceptor.Denied, "the chain does not match the checkpoint of %.80q at %d lines", c.Origin, c.Size).
		WithHint("sealhost audit verify")
}

// checkpointSigner returns the registry's key that signed c. If that key is
// retired, notAfter is the latest time of an entry that it can vouch for.
func (h *Host) checkpointSigner(c *audit.Checkpoint) (identity string, notAfter time.Time, err error) {
	for _, name := range c.Signers {
		var key *registry.Key
		if key, err = h.checkpointKey(c, name); err == nil {
			return name, key.ValidUntil, nil
		} else if !isRejection(err) {
			break
		}
	}
	return "", time.Time{}, err
}

func (h *Host) checkpointKey(c *audit.Checkpoint, identity string) (*registry.Key, error) {
	ring, err := h.trusted(identity)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(ring.Keys, func(k *registry.Key) bool {
		public, _ := k.Public().(ed25519.PublicKey)
		verifierKey, err := audit.VerifierKey(identity, public)
		return err == nil && c.SignedBy(verifierKey)
	})
	if i < 0 {
		return nil, rejected(certificate.BadSignature, "its signature is not by a key of %q", identity)
	}
	return ring.Keys[i], h.standing(ring.Keys[i], &VerifyRequest{Identity: identity, Purpose: interceptor.Checkpoint})
}
