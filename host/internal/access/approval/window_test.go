package approval_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func windowRule(count int, longest time.Duration) config.Approval {
	r := rule(2, "a", "b", "c")
	r.MaxCount, r.MaxWindow.Duration = count, longest
	return r
}

func newWindowRig(t *testing.T) *rig {
	return newRig(t).another(windowRule(10, time.Hour))
}

func (r *rig) window(ctx context.Context, w audit.Window) (*audit.Approval, error) {
	return r.RequestWindow(ctx, &api.WindowRequest{Identity: "k", Subject: "a release", Window: w})
}

func (r *rig) openWindow(ctx context.Context, w audit.Window) string {
	id := testkit.Must(r.window(ctx, w)).ID
	r.approve(id, "a", "b")
	return id
}

func (r *rig) signText(ctx context.Context, text string) (*api.Signature, error) {
	return r.Signer.Sign(ctx, &api.SignRequest{Identity: "k", Subject: text, Payload: interceptor.Payload{Message: []byte(text)}})
}

const hour = 3_600_000

func TestAWindowsCountHoldsAcrossProcesses(t *testing.T) {
	r := newWindowRig(t)
	asked := audit.Window{Count: 7, ForMS: hour}
	id := testkit.Must(r.window(t.Context(), asked)).ID
	hosttest.Equal(t, "asking again", testkit.Must(r.window(t.Context(), asked)).ID, id)
	hosttest.Equal(t, "what a signature waits for", r.pending(r.sign()), id)
	hosttest.Equal(t, "its outcome", r.Last(t).Outcome, audit.Waiting)
	r.approve(id, "a", "b")

	var all sync.WaitGroup
	var signed atomic.Int64
	for _, process := range []*rig{r, r.another(windowRule(10, time.Hour))} {
		for i := range 10 {
			all.Go(func() {
				if _, err := process.signText(t.Context(), fmt.Sprint(i)); err == nil {
					signed.Add(1)
				}
			})
		}
	}
	all.Wait()
	a := testkit.Must(r.Desk.Get(t.Context(), id))
	hosttest.Equal(t, "the window", fmt.Sprint(signed.Load(), a.Signed, len(a.Signatures), " ", a.State), "7 7 7 used")
	_, err := r.signText(t.Context(), "one more")
	hosttest.WantError(t, err, interceptor.Denied, "is used up")
	hosttest.Equal(t, "its outcome", r.Last(t).Outcome, audit.Refused)
}

func TestAWindowOfFilesSignsEachOnce(t *testing.T) {
	r := newRig(t)
	var files []audit.FileDigests
	for _, text := range []string{"one", "two"} {
		files = append(files, testkit.Must(audit.DigestFile(strings.NewReader(text))))
	}
	id := r.openWindow(t.Context(), audit.Window{Files: files})
	r.Signer.Mirrored = func(context.Context, journal.Head) error { return errors.New("it is away") }
	_, err := r.signText(t.Context(), "two")
	hosttest.WantError(t, err, interceptor.Unavailable, "withheld")
	r.Signer.Mirrored = nil
	testkit.Must(r.signText(t.Context(), "two"))
	for _, text := range []string{"two", "three"} {
		hosttest.Equal(t, text+" has a request of its own", r.pending(r.signText(t.Context(), text)) != id, true)
	}
	restated := audit.NewState()
	for _, e := range testkit.Must(r.Chain.Recent().Restate()) {
		restated.Apply(e)
	}
	kept, _ := restated.Request(id)
	hosttest.Equal(t, "what a new chain has", fmt.Sprint(kept.Signed, kept.Done), "1 [1]")
	testkit.Must(r.signText(t.Context(), "one"))
	hosttest.Equal(t, "the state", r.state(id), audit.Used)
}

func TestARuleLimitsAWindow(t *testing.T) {
	r := newWindowRig(t)
	for cause, w := range map[string]audit.Window{"max_count of 10": {Count: 11, ForMS: hour}, "at most 1h": {Count: 1, ForMS: hour + 1}} {
		_, err := r.window(t.Context(), w)
		hosttest.WantError(t, err, interceptor.Denied, cause)
	}
	_, err := r.window(t.Context(), audit.Window{Count: 1})
	hosttest.WantError(t, err, interceptor.Invalid, "how long")
	_, err = r.another(rule(1, "a")).window(t.Context(), audit.Window{Count: 1, ForMS: 1})
	hosttest.WantError(t, err, interceptor.Denied, "allows no window")

	id := r.openWindow(t.Context(), audit.Window{Count: 5, ForMS: hour})
	testkit.Must(r.sign())
	quorum := testkit.Must(r.Desk.Get(t.Context(), id)).Decisions[1].Time
	r.approve(id, "c")
	hosttest.Equal(t, "its end", testkit.Must(r.Desk.Get(t.Context(), id)).Expires.Equal(quorum.Add(time.Hour)), true)
	hosttest.Equal(t, "under a lower count", r.another(windowRule(1, time.Hour)).state(id), audit.Used)

	_, err = r.Withdraw(caller.With(t.Context(), "other"), id, "")
	hosttest.WantError(t, err, interceptor.Denied, "no approver")
	hosttest.Equal(t, "the state", testkit.Must(r.Withdraw(t.Context(), id, "done")).State, audit.Withdrawn)
	r.pending(r.sign())

	brief := r.openWindow(t.Context(), audit.Window{Count: 5, ForMS: 1})
	time.Sleep(2 * time.Millisecond)
	hosttest.Equal(t, "after its time", r.state(brief), audit.Expired)
}

func oidc(t *testing.T, name, subject, run string) context.Context {
	return caller.WithAuth(t.Context(), name, &audit.Auth{Method: "oidc", Issuer: "https://id.example.com", Subject: subject, Run: run})
}

func TestAWindowIsOneRuns(t *testing.T) {
	r := newWindowRig(t)
	r.openWindow(oidc(t, "ci", "repo", "run_id=1"), audit.Window{Count: 5, ForMS: hour})
	testkit.Must(r.signText(oidc(t, "ci", "repo:environment", "run_id=1"), "a"))
	for _, other := range []context.Context{oidc(t, "ci", "repo", "run_id=2"), oidc(t, "ci", "repo", ""), oidc(t, "cd", "repo", "run_id=1")} {
		r.pending(r.signText(other, "a"))
	}
}

func TestEachSubjectOfAGroupCountsOnce(t *testing.T) {
	base := newRig(t)
	under := func(rule config.Approval) *rig {
		site := *base.Site
		site.Config = &config.Config{Approvals: []config.Approval{rule}}
		for _, name := range rule.Approvers {
			site.Config.Server.Callers = append(site.Config.Server.Callers, config.Caller{
				Name: name, OIDC: &config.OIDC{Issuer: "https://id.example.com", Audience: "a", Claims: map[string]string{"groups": name}},
			})
		}
		return &rig{hosttest.StartOn(t, site), t}
	}
	r := under(rule(2, "a"))
	id := r.pending(r.signText(oidc(t, "a", "ana", ""), "one"))
	needs := func(group, person string) int {
		return testkit.Must(r.Desk.Decide(oidc(t, group, person, ""), id, api.Decision{Decision: audit.ActionApprove})).Needs
	}
	_, err := r.Desk.Decide(oidc(t, "a", "ana", ""), id, api.Decision{Decision: audit.ActionApprove})
	hosttest.WantError(t, err, interceptor.Denied, "their own")
	hosttest.Equal(t, "what it lacks", fmt.Sprint(needs("a", "kim"), needs("a", "kim"), needs("a", "lee")), "1 1 0")

	r = under(config.Approval{Identities: []string{"k"}, Approvers: []string{"a", "b"}})
	id = r.pending(r.signText(t.Context(), "two"))
	hosttest.Equal(t, "without a quorum", fmt.Sprint(needs("a", "kim"), needs("a", "lee"), needs("b", "kim"), needs("b", "max")), "1 1 1 0")
}

func TestManyCallersAreAllOnRecord(t *testing.T) {
	r := newRig(t)
	const callers = 3000
	testkit.OK(t, r.Desk.RecordSettings(t.Context(), func() *audit.Entry {
		e := &audit.Entry{Event: audit.EventConfig, Outcome: audit.OK}
		e.Callers = slices.Repeat([]audit.Grant{{Name: "a", Actions: []string{"sign"}}}, callers)
		return e
	}))
	found := 0
	for line := range r.Lines(t.Context(), audit.Query{}, false) {
		found += len(line.Entry.Callers)
	}
	hosttest.Equal(t, "the callers", fmt.Sprint(found, r.Last(t).CallerCount, len(r.Last(t).Rules)), "3000 3000 1")
}
