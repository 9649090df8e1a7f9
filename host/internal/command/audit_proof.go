package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/node"
	"github.com/sealhost/sealhost/interceptor"
)

const maxCheckpointFile = 1 << 20

// readCheckpoint returns nil for an empty path.
func (a *app) readCheckpoint(path string) (*audit.Checkpoint, error) {
	if path == "" {
		return nil, nil
	}
	data, err := a.readFile(path, maxCheckpointFile)
	if err != nil {
		return nil, err
	}
	c, err := audit.ParseCheckpoint(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// readProofs returns the proofs in the files. Others are the command's other
// inputs, of which none may compete for standard input.
func (a *app) readProofs(paths []string, others ...string) ([]*audit.Proof, error) {
	if err := oneStandardInput(slices.Concat(paths, others)...); err != nil {
		return nil, err
	}
	var all []*audit.Proof
	for _, path := range paths {
		if path == "" {
			return nil, usagef("the name of a proof file is empty")
		}
		data, err := a.readFile(path, audit.MaxProofFile)
		if err != nil {
			return nil, err
		}
		proofs, err := audit.ParseProofs(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		all = append(all, proofs...)
	}
	return all, nil
}

func oneStandardInput(paths ...string) error {
	if first := slices.Index(paths, "-"); first >= 0 && slices.Contains(paths[first+1:], "-") {
		return usagef("only one of the inputs can be standard input")
	}
	return nil
}

// A checkedProof says what a proof that passed has shown.
type checkedProof struct {
	Origin string `json:"origin"`
	Size   int64  `json:"size"`
	// An inclusion proof has Seq and Entry, and a consistency proof OldSize.
	Seq     *int64 `json:"seq,omitzero"`
	Entry   string `json:"entry,omitzero"`
	OldSize int64  `json:"old_size,omitzero"`
}

func describeProof(proof *audit.Proof) (checkedProof, error) {
	c, err := audit.ParseCheckpoint([]byte(proof.Checkpoint))
	if err != nil {
		return checkedProof{}, err
	}
	if proof.Entry != "" {
		return checkedProof{Origin: c.Origin, Size: c.Size, Seq: &proof.Seq, Entry: proof.Entry}, nil
	}
	old, err := audit.ParseCheckpoint([]byte(proof.OldCheckpoint))
	if err != nil {
		return checkedProof{}, err
	}
	return checkedProof{Origin: c.Origin, Size: c.Size, OldSize: old.Size}, nil
}

func (a *app) printChecked(p checkedProof, fromKept bool) {
	if p.Seq != nil {
		a.printf("OK: the checkpoint of %s at %d lines covers entry %d", p.Origin, p.Size, *p.Seq)
		a.printf("%s", p.Entry)
		return
	}
	a.printf("OK: the checkpoint of %s at %d lines extends the one at %d", p.Origin, p.Size, p.OldSize)
	if !fromKept {
		a.printf("the older one came with the proof; --from compares it with the one that you kept")
	}
}

func (a *app) checkProofCommand() *cobra.Command {
	var keys []string
	var from string
	run := func(ctx context.Context, s *session.Session, args []string) error {
		proofs, err := a.readProofs(args, from)
		if err != nil {
			return err
		}
		kept, err := a.readCheckpoint(from)
		if err != nil {
			return err
		}
		checked := make([]checkedProof, len(proofs))
		for i, proof := range proofs {
			_, err := checkProof(ctx, s.Host, proof, keys)
			if interceptor.KindOf(err) == interceptor.Denied && len(proofs) > 1 {
				err = fmt.Errorf("proof %d of %d: %w", i+1, len(proofs), err)
			}
			if err != nil {
				return err
			}
			if kept != nil && !proof.StartsFrom(kept) {
				return interceptor.Errorf(interceptor.Denied, "the proof does not start from the checkpoint in %s",
					from).
					WithHint("ask for the output of sealhost audit prove --from, with that file")
			}
			if checked[i], err = describeProof(proof); err != nil {
				return err
			}
		}
		return report(a, struct {
			OK bool `json:"ok"`
			// Origin and Size are the first proof's.
			Origin string         `json:"origin"`
			Size   int64          `json:"size"`
			Proofs []checkedProof `json:"proofs"`
		}{true, checked[0].Origin, checked[0].Size, checked}, func() {
			for _, p := range checked {
				a.printChecked(p, kept != nil)
			}
		})
	}
	cmd := a.pinsCommand("check PROOF", "Check each proof in a file, without the chain", run)
	cmd.Flags().StringVar(&from, "from", "",
		"demand that a consistency proof starts from the checkpoint in this `file`")
	cmd.Flags().StringArrayVar(&keys, "key", nil,
		"trust this verifier `key`, from key show, in place of the registry (repeatable)")
	a.notaryFlag(cmd)
	a.witnessFlags(cmd)
	cmd.MarkFlagsMutuallyExclusive("key", "notary")
	return cmd
}

func (a *app) notaryFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&a.notaries, "notary", nil,
		"trust only the checkpoints of this `ID[=KEY_ID]` (repeatable)")
}

func checkProof(ctx context.Context, h *node.Host, proof *audit.Proof, keys []string) (*audit.Checkpoint, error) {
	if len(keys) == 0 {
		return h.Trust().Check(ctx, proof)
	}
	for _, key := range keys {
		if err := audit.CheckVerifierKey(key); err != nil {
			return nil, err
		}
	}
	c, err := proof.Check(func(c *audit.Checkpoint) error {
		if !slices.ContainsFunc(keys, c.SignedBy) {
			return interceptor.Errorf(interceptor.Denied, "it is not signed by a given key")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c, h.Trust().Cosigned(c)
}
