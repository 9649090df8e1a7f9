package command

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sealhost/sealhost/host/internal/command/session"
	"github.com/sealhost/sealhost/host/internal/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	run := func(ctx context.Context, s *session.Session, _ []string) error {
		var findings []doctor.Finding
		if cfg := s.Host.Config; s.Server != nil {
			findings = doctor.ExamineRunner(ctx, s.Server, session.CACertOf(cfg),
				a.flags.TokenSourceOf(cfg), s.Host.Keys)
		} else {
			findings = s.Host.Doctor(ctx)
		}
		ok := !slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Level == doctor.Fail })
		return verdict(a, ok, struct {
			OK       bool             `json:"ok"`
			Findings []doctor.Finding `json:"findings"`
		}{ok, findings}, func() {
			for _, f := range findings {
				a.printf("%-4s  %s: %s", f.Level, f.Subject, f.Message)
				if f.Hint != "" {
					a.printf("      hint: %s", f.Hint)
				}
			}
		})
	}
	return a.serviceCommand("doctor", "Check the configuration, plugins, keys and chain, or the way to a server", run)
}
