package command

import (
	"bufio"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/psi"
)

func (a *app) psiCommand() *cobra.Command {
	cmd := group("psi", "Record an agent's actions, and issue and check receipts for them",
		a.psiDigestCommand(), a.psiRecordCommand(), a.psiMCPCommand(), a.psiFlushCommand(),
		a.psiSealCommand(), a.psiAnchorCommand(), a.psiVerifyCommand())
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
	run := func(ctx context.Context, args []string) error {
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
	}
	return a.command("digest FILE", "Print the digest of each record in a JSON or JSON Lines file", run)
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
