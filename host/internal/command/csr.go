package command

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/format"
)

func (a *app) csrCommand() *cobra.Command {
	var identity, name string
	var alternatives format.AlternativeNames
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		request, signer, err := format.CSR(name, alternatives, func(subject string) (*api.Signer, error) {
			return api.NewSigner(ctx, s, identity, subject)
		})
		if err != nil {
			return err
		}
		return report(a, struct {
			Identity string `json:"identity"`
			KeyID    string `json:"key_id"`
			CSR      string `json:"csr"`
			AuditSeq int64  `json:"audit_seq"`
		}{identity, signer.KeyID(), string(request), s.LastEntry()}, func() { fmt.Fprintf(a.result(), "%s", request) })
	}
	cmd := a.serviceCommand("csr", "Print an X.509 certificate request for an identity's key", run)
	identityFlag(cmd, &identity)
	flags := cmd.Flags()
	flags.StringVar(&name, "subject", "", "the distinguished `name`, such as CN=build.example.com,O=Acme")
	flags.StringSliceVar(&alternatives.DNS, "dns", nil, "a host's `name`, as an alternative name (repeatable)")
	flags.StringSliceVar(&alternatives.IP, "ip", nil, "an IP `address`, as an alternative name (repeatable)")
	flags.StringSliceVar(&alternatives.Email, "email", nil, "an email `address`, as an alternative name (repeatable)")
	flags.StringArrayVar(&alternatives.URI, "uri", nil, "a `URI`, as an alternative name (repeatable)")
	_ = cmd.MarkFlagRequired("subject")
	return cmd
}
