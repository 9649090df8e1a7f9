package console

import (
	"fmt"

	"github.com/sealhost/sealhost/host/internal/record/lookup"
)

// A Chart has a pair of bars for each day, in a box of 600 by 120.
type Chart struct {
	Bars                  []Bar
	Most, Signed, Refused int64
	First, Last           string
}

// A Bar is one day's signatures, or its refusals.
type Bar struct {
	X, Y, Height int64
	Class, Label string
}

// NewChart returns that of 30 days.
func NewChart(days []lookup.Day) *Chart {
	const height, step, gap = 120, 20, 9
	c := &Chart{First: days[0].Date.Format("2 Jan"), Last: days[len(days)-1].Date.Format("2 Jan")}
	for _, d := range days {
		c.Most, c.Signed, c.Refused = max(c.Most, d.Signed, d.Refused), c.Signed+d.Signed, c.Refused+d.Refused
	}
	for i, d := range days {
		add := func(x, n int64, class string) {
			if n == 0 {
				return
			}
			tall := max(n*height/c.Most, 2)
			label := fmt.Sprintf("%s: %d %s", d.Date.Format("2 Jan"), n, class)
			c.Bars = append(c.Bars,
				Bar{X: int64(i)*step + x, Y: height - tall, Height: tall, Class: class, Label: label})
		}
		add(1, d.Signed, "signed")
		add(1+gap, d.Refused, "refused")
	}
	return c
}
