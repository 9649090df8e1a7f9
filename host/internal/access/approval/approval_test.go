package approval_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

func rule(quorum int, approvers ...string) config.Approval {
	return config.Approval{Identities: []string{"k"}, Approvers: approvers, Quorum: &quorum}
}

// A rig is one process that signs as "k".
type rig struct {
	*hosttest.Process
	t *testing.T
}

func start(t *testing.T, site hosttest.Site, rules ...config.Approval) *rig {
	site.Config = &config.Config{Approvals: rules}
	return &rig{hosttest.StartOn(t, site), t}
}

// newRig returns one whose key needs two of a, b and c.
func newRig(t *testing.T) *rig {
	t.Parallel()
	r := start(t, hosttest.Site{}, rule(2, "a", "b", "c"))
	testkit.Must(r.Keys.Generate(t.Context(), "k", keys.Options{Algorithm: interceptor.ECDSAP256}))
	return r
}

func (r *rig) another(rules ...config.Approval) *rig { return start(r.t, *r.Site, rules...) }

func (r *rig) sign() (*api.Signature, error) { return r.SignAs(r.t, "k") }

// pending demands that a request waits, and returns its ID.
func (r *rig) pending(_ *api.Signature, err error) string {
	r.t.Helper()
	hosttest.WantError(r.t, err, interceptor.Denied, "needs approval: request")
	return interceptor.ProofOf(err)[interceptor.ProofApprovalID]
}

func (r *rig) approve(id string, approvers ...string) {
	for _, name := range approvers {
		testkit.Must(r.Desk.Decide(caller.With(r.t.Context(), name), id, api.Decision{Decision: audit.ActionApprove}))
	}
}

func (r *rig) state(id string) audit.ApprovalState {
	return testkit.Must(r.Desk.Get(r.t.Context(), id)).State
}

func (r *rig) recordSettings(digest string) {
	testkit.OK(r.t, r.Desk.RecordSettings(r.t.Context(), func() *audit.Entry {
		e := &audit.Entry{Event: audit.EventConfig, Outcome: audit.OK}
		e.ConfigSHA256 = digest
		return e
	}))
}

func (r *rig) resume() {
	testkit.Must(r.Chain.Record(r.t.Context(), &audit.Entry{Event: audit.EventResume, Outcome: audit.OK, Action: "restore"}))
}

func TestTwoCallersThatAreOnePerson(t *testing.T) {
	r := newRig(t)
	as := func(name, subject string) context.Context {
		return caller.WithAuth(t.Context(), name, &audit.Auth{Method: "oidc", Issuer: "https://id.example.com", Subject: subject})
	}
	id := r.pending(r.Signer.Sign(as("ci", "ana"), &api.SignRequest{Identity: "k"}))
	_, err := r.Desk.Decide(as("a", "ana"), id, api.Decision{Decision: audit.ActionApprove})
	hosttest.WantError(t, err, interceptor.Denied, "their own request")
	testkit.Must(r.Desk.Decide(as("a", "kim"), id, api.Decision{Decision: audit.ActionApprove}))
	testkit.Must(r.Desk.Decide(as("b", "kim"), id, api.Decision{Decision: audit.ActionApprove}))
	hosttest.Equal(t, "after one person as two callers", r.state(id), audit.Pending)
	testkit.Must(r.Desk.Decide(as("b", "lee"), id, api.Decision{Decision: audit.ActionApprove}))
	hosttest.Equal(t, "after another person as the second caller", r.state(id), audit.Approved)
}

func TestAWithheldSignatureGivesItsApprovalBack(t *testing.T) {
	away := errors.New("it is away")
	t.Parallel()
	for name, fail := range map[string]func(*rig, error){
		"back end": func(r *rig, err error) { r.Backend.Signs.Fail(err) },
		"mirror":   func(r *rig, err error) { r.Signer.Mirrored = func(context.Context, journal.Head) error { return err } },
		"disk": func(r *rig, err error) {
			if err != nil {
				err = syscall.ENOSPC
			}
			r.Writes.Fail(err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			id := r.pending(r.sign())
			r.approve(id, "a", "b")
			fail(r, away)
			if _, err := r.sign(); err == nil {
				t.Fatal("it signed")
			}
			fail(r, nil)
			r.Close()
			next := r.another(rule(2, "a", "b", "c"))
			hosttest.Equal(t, "the state", next.state(id), audit.Approved)
			testkit.Must(next.sign())
			hosttest.Equal(t, "it is asked for anew", next.pending(next.sign()) != id, true)
		})
	}
}

func TestWhatHappensWhileTheBackEndSignsCounts(t *testing.T) {
	t.Parallel()
	for want, meanwhile := range map[string]func(other *rig, id string){
		"was used": func(other *rig, _ string) { testkit.Must(other.sign()) },
		"was denied": func(other *rig, id string) {
			testkit.Must(other.Desk.Decide(caller.With(t.Context(), "c"), id, api.Decision{Decision: audit.ActionDeny}))
		},
		"lacks 1 of": func(other *rig, _ string) { other.another(rule(3, "a", "b", "c")).recordSettings("stricter") },
		"has none":   func(other *rig, _ string) { other.resume() },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			id := r.pending(r.sign())
			r.approve(id, "a", "b")
			reached, release := r.Backend.Signs.Stall(t)
			wait := hosttest.Go(r.sign)
			<-reached
			meanwhile(r.another(rule(2, "a", "b", "c")), id)
			release()
			_, err := wait()
			hosttest.WantError(t, err, interceptor.Denied, want)
			hosttest.Equal(t, "the signature on record", r.Last(t).SignatureSHA256, "")
		})
	}
}

func TestAResumeForgetsRequestsAndHasTheRulesRecordedAgain(t *testing.T) {
	r := newRig(t)
	r.recordSettings("one")
	id := r.pending(r.sign())
	r.approve(id, "a", "b")
	r.resume()
	_, err := r.Desk.Get(t.Context(), id)
	hosttest.WantError(t, err, interceptor.NotFound, "no request")
	bare := r.another()
	hosttest.Equal(t, "it is asked for anew", bare.pending(bare.sign()) != id, true)
	r.recordSettings("one")
	hosttest.Equal(t, "the last event", r.Last(t).Event, audit.EventConfig)
}

func TestAMessageAndItsDigestAreOneRequest(t *testing.T) {
	r := newRig(t)
	sum := sha256.Sum256([]byte(hosttest.Message))
	with := func(p interceptor.Payload) (*api.Signature, error) {
		return r.Signer.Sign(t.Context(), &api.SignRequest{Identity: "k", Payload: p})
	}
	id := r.pending(r.sign())
	hosttest.Equal(t, "the digest's request", r.pending(with(interceptor.Payload{Digest: sum[:]})), id)
	r.approve(id, "a", "b")
	hosttest.Equal(t, "the digest as a message is another", r.pending(with(interceptor.Payload{Message: sum[:]})) != id, true)
	testkit.Must(with(interceptor.Payload{Digest: sum[:]}))
	hosttest.Equal(t, "the message is asked for anew", r.pending(r.sign()) != id, true)
}

func TestEachOfSeveralRulesMustBeMet(t *testing.T) {
	r := newRig(t).another(rule(1, "a", "b"), rule(1, "c"))
	id := r.pending(r.sign())
	r.approve(id, "a", "b")
	r.pending(r.sign())
	r.approve(id, "c")
	testkit.Must(r.sign())
	hosttest.Equal(t, "the approvers", fmt.Sprint(r.Last(t).Approvers), "[a b c]")
}

func TestTheRulesOnRecordBindEveryProcess(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]config.Approval{"no rule": nil, "a lower quorum": {rule(1, "a", "b", "c")}} {
		t.Run(name, func(t *testing.T) {
			server := newRig(t)
			server.recordSettings("one")
			local := server.another(rules...)
			id := local.pending(local.sign())
			server.approve(id, "a")
			hosttest.Equal(t, "the state", local.state(id), audit.Pending)
			local.pending(local.sign())
			server.approve(id, "b")
			testkit.Must(local.sign())
		})
	}
}

func TestReplicasThatDifferRecordTheirSettingsOnce(t *testing.T) {
	a := newRig(t)
	b := a.another()
	a.recordSettings("one")
	b.recordSettings("one") // a program may change the rules of a file that it has loaded
	hosttest.Equal(t, "the rules on record", len(a.Last(t).Rules), 0)
	before := len(a.Verified(t))
	a.pending(a.sign()) // its own rule still binds it
	a.recordSettings("one")
	b.recordSettings("one")
	hosttest.Equal(t, "entries besides the request and its refusal", len(a.Verified(t))-before-2, 0)
}

func TestRetriesOfOneApprovedRequestCallTheBackEndOnce(t *testing.T) {
	r := newRig(t)
	id := r.pending(r.sign())
	r.approve(id, "a", "b")

	const retries = 32
	var routed sync.WaitGroup
	var calls, released atomic.Int64
	routed.Add(retries)
	r.Backend.Asks.Set(func() error { routed.Done(); return nil })
	r.Backend.Signs.Set(func() error {
		calls.Add(1)
		routed.Wait()
		time.Sleep(200 * time.Millisecond) // from being routed to waiting in line
		return nil
	})
	var all sync.WaitGroup
	for range retries {
		all.Go(func() {
			if _, err := r.sign(); err == nil {
				released.Add(1)
			} else if !strings.Contains(err.Error(), "was used") {
				t.Error(err)
			}
		})
	}
	all.Wait()
	hosttest.Equal(t, "signatures", released.Load(), 1)
	hosttest.Equal(t, "calls to the back end", calls.Load(), 1)
	hosttest.Equal(t, "open requests", len(testkit.Must(r.Desk.Waiting(t.Context()))), 0)
}

func TestUsedApprovalsDoNotGrowTheState(t *testing.T) {
	r := newRig(t)
	var ids []string
	use := func(n int) (size int) {
		for range n {
			id := r.pending(r.sign())
			r.approve(id, "a", "b")
			testkit.Must(r.sign())
			ids = append(ids, id)
		}
		return len(testkit.Must(json.Marshal(r.Chain.Recent())))
	}
	if before, after := use(80), use(80); after > before*21/20 {
		t.Errorf("the state grew from %d to %d bytes", before, after)
	}
	for _, id := range []string{ids[0], ids[len(ids)-1]} {
		a := testkit.Must(r.Desk.Get(t.Context(), id))
		hosttest.Equal(t, "what is shown", fmt.Sprint(a.State, len(a.Decisions)), "used2")
	}
}
