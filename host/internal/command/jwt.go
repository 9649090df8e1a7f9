package command

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format"
	"github.com/sealhost/sealhost/interceptor"
)

const maxClaimsFile = 1 << 20

func (a *app) jwtCommand() *cobra.Command {
	var identity string
	run := func(ctx context.Context, s *session.Session, args []string) error {
		text, err := a.readFile(args[0], maxClaimsFile)
		if err != nil {
			return err
		}
		claims, what, err := format.ParseClaims(text)
		if err != nil {
			return usagef("%s: %w", args[0], err).
				WithHint("%s", cmp.Or(interceptor.HintOf(err), `write one JSON object, such as {"sub": "deploy"}`))
		}
		signer, err := api.NewSigner(ctx, s, identity, what)
		if err != nil {
			return err
		}
		token, err := format.JWT(signer, claims)
		if err != nil {
			return err
		}
		return report(a, struct {
			Identity string `json:"identity"`
			KeyID    string `json:"key_id"`
			Token    string `json:"token"`
			AuditSeq int64  `json:"audit_seq"`
		}{identity, signer.KeyID(), token, s.LastEntry()}, func() { a.printf("%s", token) })
	}
	cmd := a.serviceCommand("jwt CLAIMS", "Sign a file of JSON claims, and print the token", run)
	identityFlag(cmd, &identity)
	return cmd
}
