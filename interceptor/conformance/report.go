package conformance

import (
	"fmt"
	"strings"

	"github.com/sealhost/sealhost/interceptor"
)

// A Status is how one check ended.
type Status string

// The statuses. Only Fail makes a report fail.
const (
	Pass Status = "pass"
	// Warn marks a limit that the interceptor is honest about.
	Warn Status = "warn"
	// Skip marks a check that does not apply, or that a failure prevented.
	Skip Status = "skip"
	Fail Status = "fail"
)

// A Check is the result of one named check. Its texts are one line each.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Hint   string `json:"hint,omitzero"`
}

// A Report lists every check, in the order in which they ran.
type Report struct {
	// OK is true if no check failed.
	OK        bool                  `json:"ok"`
	Identity  string                `json:"identity"`
	Algorithm interceptor.Algorithm `json:"algorithm,omitzero"`
	// Claimed is true if CanSign said yes for the identity.
	Claimed bool    `json:"claimed"`
	Checks  []Check `json:"checks"`
}

// String returns one line a check, with its hint, and then the counts.
func (r *Report) String() string {
	var b strings.Builder
	count := map[Status]int{}
	for _, c := range r.Checks {
		count[c.Status]++
		fmt.Fprintf(&b, "%s  %-16s  %s\n", strings.ToUpper(string(c.Status)), c.Name, c.Detail)
		if c.Hint != "" {
			fmt.Fprintf(&b, "%24shint: %s\n", "", c.Hint)
		}
	}
	fmt.Fprintf(&b, "%d passed, %d failed, %d warned, %d skipped", count[Pass], count[Fail], count[Warn], count[Skip])
	return b.String()
}

func (r *Report) add(name string, c Check) {
	c.Name = name
	c.Detail, c.Hint = interceptor.Printable(c.Detail), interceptor.Printable(c.Hint)
	r.Checks = append(r.Checks, c)
	if c.Status == Fail {
		r.OK = false
	}
}

func pass(format string, args ...any) Check { return result(Pass, format, args...) }
func warn(format string, args ...any) Check { return result(Warn, format, args...) }
func fail(format string, args ...any) Check { return result(Fail, format, args...) }
func skip(reason string) Check              { return Check{Status: Skip, Detail: reason} }

func result(status Status, format string, args ...any) Check {
	return Check{Status: status, Detail: fmt.Sprintf(format, args...)}
}

func failed(err error) Check { return fail("%v", err).hint(interceptor.HintOf(err)) }

func (c Check) hint(hint string) Check {
	c.Hint = hint
	return c
}
