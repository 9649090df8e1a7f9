package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"golang.org/x/mod/sumdb/note"

	"github.com/sealhost/sealhost/host"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

const maxProofFile = 1 << 20

// readCheckpoint returns nil for an empty path.
func (a *app) readCheckpoint(path string) (*audit.Checkpoint, error) {
	if path == "" {
		return nil, nil
	}
	data, err := a.readFile(path, maxProofFile)
	if err != nil {
		return nil, err
	}
	c, err := audit.ParseCheckpoint(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func (a *app) proveCommand() *cobra.Command {
	var from, checkpoint string
	cmd := a.hostCommand("prove [SEQ]", "Print the proof that a checkpoint covers an entry, or extends an older one", func(ctx context.Context, h *host.Host, args []string) error {
		if (len(args) == 0) == (from == "") {
			return usagef("give either an entry's SEQ or --from").WithHint("sealhost audit log shows each seq")
		}
		under, err := a.readCheckpoint(checkpoint)
		if err != nil {
			return err
		}
		old, err := a.readCheckpoint(from)
		if err != nil {
			return err
		}
		var proof *audit.Proof
		if old != nil {
			proof, err = h.ProveGrowth(ctx, old, under)
		} else if seq, parseErr := strconv.ParseInt(args[0], 10, 64); parseErr != nil {
			err = usagef("%q is not the number of an entry", args[0])
		} else {
			proof, err = h.ProveEntry(ctx, seq, under)
		}
		if err != nil {
			return err
		}
		return printJSON(a, proof)
	})
	cmd.Flags().StringVar(&from, "from", "", "prove consistency with the older checkpoint in this `file`")
	cmd.Flags().StringVar(&checkpoint, "checkpoint", "", "prove against the checkpoint in this `file` (default: the latest)")
	return cmd
}

func (a *app) checkProofCommand() *cobra.Command {
	var keys []string
	var from string
	cmd := a.hostCommand("check PROOF", "Check a proof, without the chain", func(_ context.Context, h *host.Host, args []string) error {
		data, err := a.readFile(args[0], maxProofFile)
		if err != nil {
			return err
		}
		proof, err := audit.ParseProof(data)
		if err != nil {
			return err
		}
		kept, err := a.readCheckpoint(from)
		if err != nil {
			return err
		}
		c, err := checkProof(h, proof, keys)
		if err != nil {
			return err
		}
		old, _ := audit.ParseCheckpoint([]byte(proof.OldCheckpoint)) // nil in an inclusion proof
		if kept != nil && (old == nil || old.Origin != kept.Origin || old.Size != kept.Size || old.Root != kept.Root) {
			return interceptor.Errorf(interceptor.Denied, "the proof does not start from the checkpoint in %s", from).
				WithHint("ask for the output of sealhost audit prove --from, with that file")
		}
		return report(a, struct {
			OK     bool   `json:"ok"`
			Origin string `json:"origin"`
			Size   int64  `json:"size"`
		}{true, c.Origin, c.Size}, func() {
			if old != nil {
				a.printf("OK: the checkpoint of %s at %d lines extends the one at %d", c.Origin, c.Size, old.Size)
				if kept == nil {
					a.printf("the older one came with the proof; --from compares it with the one that you kept")
				}
				return
			}
			a.printf("OK: the checkpoint of %s at %d lines covers entry %d", c.Origin, c.Size, proof.Seq)
			a.printf("%s", proof.Entry)
		})
	})
	cmd.Flags().StringVar(&from, "from", "", "demand that a consistency proof starts from the checkpoint in this `file`")
	cmd.Flags().StringArrayVar(&keys, "key", nil, "trust this verifier `key`, from key show, in place of the registry (repeatable)")
	return cmd
}

func checkProof(h *host.Host, proof *audit.Proof, keys []string) (*audit.Checkpoint, error) {
	if len(keys) == 0 {
		return h.CheckProof(proof)
	}
	for _, key := range keys {
		if _, err := note.NewVerifier(key); err != nil {
			return nil, usagef("--key is not a verifier key").WithHint("sealhost key show ID prints it, as NAME+HASH+KEY")
		}
	}
	return proof.Check(func(c *audit.Checkpoint) error {
		if !slices.ContainsFunc(keys, c.SignedBy) {
			return interceptor.Errorf(interceptor.Denied, "it is not signed by a given key")
		}
		return nil
	})
}
