package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/doctor"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/server/console"
)

const chartDays = 30

func showHome(c *call) error {
	var page struct {
		IsApprover bool
		Waiting    []*audit.Approval
		Findings   []doctor.Finding
		Chart      *console.Chart
	}
	frame := console.Frame{Name: "home", Section: "Home", Title: "Home"}
	if page.IsApprover = c.may(api.ActionApprove); page.IsApprover {
		page.Waiting, frame.Problem = c.host.Approvals(c.ctx)
		page.Waiting = slices.DeleteFunc(page.Waiting, func(a *audit.Approval) bool { return !c.mayApprove(a) })
	}
	page.Findings = slices.Clone(c.wellness())
	for i, found := range page.Findings { // a cause may name another team's key, or a path
		if found.Level == doctor.Fail && !c.may(api.ActionAudit, api.ActionAdmin) {
			page.Findings[i].Message, page.Findings[i].Hint = "it has a fault", "tell the server's operator"
		}
	}
	if c.may(auditors...) {
		if days, err := c.host.Finder().Days(c.ctx, chartDays, c.caller.Scope()); err != nil {
			frame.Problem = cmp.Or(frame.Problem, serversFault(err))
		} else {
			page.Chart = console.NewChart(days)
		}
	}
	return show(c, frame, page)
}

// wellnessLife keeps people who reload the page from loading the back ends.
const wellnessLife = 5 * time.Second

func (c *call) wellness() []doctor.Finding {
	g := c.generation
	g.examining.Lock()
	defer g.examining.Unlock()
	if time.Since(g.examined) > wellnessLife {
		ctx, cancel := context.WithTimeout(caller.With(context.WithoutCancel(c.ctx), ownCaller), probeTimeout)
		defer cancel()
		g.findings, g.examined = g.host.Wellness(ctx), time.Now()
	}
	return g.findings
}
