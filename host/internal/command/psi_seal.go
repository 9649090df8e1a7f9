package command

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/psi"
	"github.com/sealhost/sealhost/interceptor"
)

// sealChunk is how many receipts are held in memory at a time.
const sealChunk = 1024

func issuerFlag(cmd *cobra.Command, identity *string) {
	cmd.Flags().StringVarP(identity, "identity", "i", "",
		"the issuer's `ID` (default: identity under [psi], or "+api.DefaultIdentity+")")
}

// issuerFlags choose the issuer: a key of this machine, or a server.
func (a *app) issuerFlags(cmd *cobra.Command, identity *string) {
	issuerFlag(cmd, identity)
	a.serverFlags(cmd)
}

// openIssuer returns a session, which the caller must close. It makes no request of
// the server, so it works while that is down.
func (a *app) openIssuer(identity string) (*session.Session, error) {
	a.issuer = &identity
	s, err := a.openSession()
	if err == nil && s.Server != nil && identity != "" {
		s.Close()
		return nil, usagef("a server has its own identity, so --identity cannot go with --server")
	}
	return s, err
}

// openSealer is openIssuer, and finds at once that there is no token.
func (a *app) openSealer(ctx context.Context, identity string) (*session.Session, error) {
	s, err := a.openIssuer(identity)
	if err != nil || s.Server == nil {
		return s, err
	}
	if _, err := s.Server.Token(ctx); interceptor.KindOf(err) == interceptor.Invalid {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (a *app) psiAnchorCommand() *cobra.Command {
	var identity string
	const short = "Print the trust anchor: the issuer's public keys, for verifiers"
	cmd := a.command("anchor", short, func(ctx context.Context, _ []string) error {
		s, err := a.openIssuer(identity)
		if err != nil {
			return err
		}
		defer s.Close()
		anchor, err := s.TrustAnchor(ctx)
		if err != nil {
			return err
		}
		return printJSON(a, anchor)
	})
	a.issuerFlags(cmd, &identity)
	return cmd
}

func (a *app) psiSealCommand() *cobra.Command {
	var identity, output string
	var final bool
	run := func(ctx context.Context, args []string) error {
		if sameFile(args[0], output) {
			return usagef("--output would replace the records")
		}
		records, err := a.readRecords(ctx, args[0])
		if err != nil {
			return err
		}
		digests, last := records.digests, len(records.digests)-1
		switch {
		case final && records.unlinked != 0:
			return usagef("%s: line %d: its prev is not the digest of the record before it, "+
				"so a receipt for the last would not cover the run", args[0], records.unlinked).
				WithHint("chain the records with sealhost psi record, or leave out --final")
		case final:
			digests = digests[last:]
		case records.chained && records.unlinked != 0:
			fmt.Fprintf(a.stderr, "warning: line %d: its prev is not the digest of the record before it, "+
				"so psi verify will fail this file\n", records.unlinked)
		}
		write := func(w io.Writer) error { return a.seal(ctx, identity, digests, w) }
		if output == "-" {
			return a.printWhole(write)
		}
		if err := a.writeOutput(output, write); err != nil {
			return err
		}
		finalDigest := records.digests[last].Digest()
		return report(a, struct {
			Records     int    `json:"records"`
			Receipts    int    `json:"receipts"`
			FinalDigest string `json:"final_digest"`
			Output      string `json:"output"`
		}{last + 1, len(digests), finalDigest, output}, func() {
			a.printf("wrote %s: %d receipt(s) for %d record(s)", output, len(digests), last+1)
			a.printf("final digest: %s", finalDigest)
		})
	}
	cmd := a.command("seal FILE", "Write a receipt and a proof for each record; only digests reach the issuer", run)
	a.issuerFlags(cmd, &identity)
	cmd.Flags().StringVarP(&output, "output", "o", "-", "the receipts' `file`")
	cmd.Flags().BoolVar(&final, "final", false, "seal only the last record, which covers a chained run")
	return cmd
}

// seal writes one line for each digest.
func (a *app) seal(ctx context.Context, identity string, digests []psi.Hash, out io.Writer) error {
	issuer, err := a.openSealer(ctx, identity)
	if err != nil {
		return err
	}
	defer issuer.Close()
	w := bufio.NewWriter(out)
	for chunk := range slices.Chunk(digests, sealChunk) {
		all, err := issuer.SealAll(ctx, chunk)
		if err != nil {
			return err
		}
		for _, sealed := range all {
			line, err := json.Marshal(&sealed)
			if err == nil {
				_, err = w.Write(append(line, '\n'))
			}
			if err != nil {
				return err
			}
		}
	}
	return w.Flush()
}

// printWhole prints what write writes, but only once all of it is there.
func (a *app) printWhole(write func(io.Writer) error) error {
	staged, err := os.CreateTemp("", "sealhost-")
	if err != nil {
		return usagef("%w", err).WithHint("name a file with --output")
	}
	defer os.Remove(staged.Name())
	defer staged.Close()
	if err := write(staged); err != nil {
		return err
	}
	if _, err := staged.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = io.Copy(a.stdout, staged)
	return err
}
