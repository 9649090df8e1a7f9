package keysync_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/certificate"
	"github.com/sealhost/sealhost/host/internal/hosttest"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/internal/keys/keysync"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
	"github.com/sealhost/sealhost/testdata/testkit"
)

// A pair is a server with the keys "notary" and "k", and a runner that pins both.
type pair struct {
	t              *testing.T
	server, runner *hosttest.Process
	first          *registry.Key
	follower       *keysync.Follower
}

func newPair(t *testing.T) *pair {
	t.Parallel()
	p := &pair{t: t, server: hosttest.Start(t), runner: hosttest.Start(t)}
	p.pin("notary", p.server.Generate(t, "notary"), keys.Options{})
	p.first = p.server.Generate(t, "k")
	p.pin("k", p.first, keys.Options{})
	p.follower = &keysync.Follower{Keys: p.runner.Keys, Notaries: []certificate.TrustedSigner{{Identity: "notary"}}}
	return p
}

func (p *pair) pin(identity string, key *registry.Key, opts keys.Options) {
	testkit.Must(p.runner.Keys.Import(p.t.Context(), identity, key.SPKI, opts))
}

func (p *pair) ask(ctx context.Context, q *api.KeyQuestion) (*api.KeyAnswer, error) {
	source := &keysync.Source{Keys: p.server.Keys, Signer: p.server.Signer, Notary: "notary"}
	return source.Answer(ctx, q)
}

// sync demands that many changes, an entry for each, and none from a second sync.
func (p *pair) sync(changes int) *keysync.Report {
	p.t.Helper()
	before := len(p.runner.Verified(p.t))
	report, err := p.follower.Sync(p.t.Context(), p.ask)
	testkit.OK(p.t, err)
	testkit.Must(p.follower.Sync(p.t.Context(), p.ask))
	hosttest.Equal(p.t, "changes", len(report.Changes), changes)
	hosttest.Equal(p.t, "new entries", len(p.runner.Verified(p.t))-before, changes)
	testkit.OK(p.t, p.runner.Keys.Conflict(p.t.Context(), "k"))
	return report
}

func (p *pair) fails(ask keysync.Ask, text string) {
	p.t.Helper()
	_, err := p.follower.Sync(p.t.Context(), ask)
	testkit.ErrorHas(p.t, err, text)
}

func (p *pair) ring(identity string) *registry.Keyring {
	return testkit.Must(p.runner.Keys.Registry().Keyring(p.t.Context(), identity))
}

func (p *pair) wantStatuses(identity, want string) {
	p.t.Helper()
	var got []string
	for _, key := range p.ring(identity).Keys {
		got = append(got, string(key.Status))
	}
	hosttest.Equal(p.t, "the keys of "+identity, strings.Join(got, " "), want)
}

func (p *pair) revoke(r *hosttest.Process, identity, keyID string) {
	testkit.Must(r.Keys.Revoke(p.t.Context(), identity, keyID, ""))
}

func (p *pair) wantServersDate() {
	p.t.Helper()
	theirs := testkit.Must(p.server.Keys.Keyring(p.t.Context(), "k")).Keys[0].ValidUntil
	hosttest.Equal(p.t, "the retirement", p.ring("k").Keys[0].ValidUntil.UnixMilli(), theirs.UnixMilli())
}

func TestAWholeHistoryComesOver(t *testing.T) {
	p := newPair(t)
	p.sync(0)
	second := p.server.Rotate(t, "k")
	p.server.Rotate(t, "k")
	p.revoke(p.server, "k", second.ID)
	last := p.server.Rotate(t, "k")
	p.sync(4)
	p.wantStatuses("k", "retired revoked retired active")
	p.wantServersDate()
	hosttest.Equal(t, "the active key", p.ring("k").Active().ID, last.ID)
	hosttest.Equal(t, "the entry says why", strings.Contains(p.runner.Last(t).Reason, "on the word of notary"), true)

	p.revoke(p.server, "k", p.first.ID)
	p.revoke(p.server, "k", "")
	p.sync(2)
	p.wantStatuses("k", "revoked revoked retired revoked")
}

func TestNoRevocationIsUndone(t *testing.T) {
	p := newPair(t)
	p.revoke(p.runner, "k", "")
	p.sync(0)
	p.wantStatuses("k", "revoked")

	p.pin("alias", p.server.Rotate(t, "k"), keys.Options{})
	p.revoke(p.runner, "alias", "")
	p.sync(1)
	p.wantStatuses("k", "revoked revoked")
}

func TestKeysAreFollowedByIDAndNotByName(t *testing.T) {
	p := newPair(t)
	p.pin("alias", p.first, keys.Options{})
	p.runner.Generate(t, "namesake")
	p.server.Generate(t, "namesake")
	p.server.Rotate(t, "namesake")
	p.revoke(p.server, "namesake", "")
	p.revoke(p.server, "k", "")
	hosttest.Equal(t, "the others", strings.Join(p.sync(2).Others, " "), "alias namesake")
	p.wantStatuses("alias", "revoked")
	p.wantStatuses("namesake", "active")
}

func TestARotationByHandGetsTheServersDate(t *testing.T) {
	p := newPair(t)
	next := p.server.Rotate(t, "k")
	time.Sleep(2 * time.Millisecond) // dates are in milliseconds
	p.pin("k", next, keys.Options{Rotate: true})
	p.sync(1)
	p.wantServersDate()
}

func TestNeitherSideWidensTheUsage(t *testing.T) {
	p := newPair(t)
	p.pin("k", p.first, keys.Options{Usage: []interceptor.Purpose{"certificate", "checkpoint"}})
	there := []interceptor.Purpose{"certificate", "receipt"}
	testkit.Must(p.server.Keys.Generate(t.Context(), "k", keys.Options{Rotate: true, Usage: there}))
	p.sync(1)
	if usage := p.ring("k").Active().Usage; len(usage) != 1 || usage[0] != "certificate" {
		t.Errorf("the usage is %v", usage)
	}
}

func TestAKeyringThatWentItsOwnWayStillGetsRevocations(t *testing.T) {
	p := newPair(t)
	p.pin("k", p.server.Generate(t, "other"), keys.Options{Rotate: true})
	p.revoke(p.server, "k", "")
	p.fails(p.ask, "is none of the server's")
	p.wantStatuses("k", "revoked active")
}

func TestABackupOfTheServersRegistryHidesNothing(t *testing.T) {
	p := newPair(t)
	restore := p.server.Site.Backup("keys")
	p.server.Rotate(t, "k")
	p.revoke(p.server, "k", p.first.ID)
	restore()
	p.server = p.server.Another(t)
	p.sync(2)
	p.wantStatuses("k", "revoked active")
}

func TestASyncThatFailedIsFinishedByTheNext(t *testing.T) {
	p := newPair(t)
	p.server.Rotate(t, "k")
	p.runner.Writes.Fail(syscall.ENOSPC)
	p.fails(p.ask, "no space")
	p.wantStatuses("k", "active")
	p.runner.Writes.Fail(nil)
	p.sync(1)
}

func TestAnAnswerThatTheNotaryDidNotGiveIsRefused(t *testing.T) {
	p := newPair(t)
	var earlier *api.KeyAnswer
	testkit.Must(p.follower.Sync(t.Context(), func(ctx context.Context, q *api.KeyQuestion) (_ *api.KeyAnswer, err error) {
		earlier, err = p.ask(ctx, q)
		return earlier, err
	}))
	p.server.Rotate(t, "k")
	p.revoke(p.server, "k", p.first.ID)
	stranger := hosttest.Start(t)
	stranger.Generate(t, "notary")
	from := func(r *hosttest.Process, notary string, q *api.KeyQuestion) *api.KeyAnswer {
		return testkit.Must((&keysync.Source{Keys: r.Keys, Signer: r.Signer, Notary: notary}).Answer(t.Context(), q))
	}
	for _, c := range []struct {
		want   string
		answer func(api.KeyQuestion) *api.KeyAnswer
	}{
		{"an earlier question", func(api.KeyQuestion) *api.KeyAnswer { return earlier }},
		{"or another", func(q api.KeyQuestion) *api.KeyAnswer { q.KeyIDs = nil; return from(p.server, "notary", &q) }},
		{"or another", func(q api.KeyQuestion) *api.KeyAnswer { q.Identities = nil; return from(p.server, "notary", &q) }},
		{"not pinned here", func(q api.KeyQuestion) *api.KeyAnswer { return from(stranger, "notary", &q) }},
		{`signed by "k"`, func(q api.KeyQuestion) *api.KeyAnswer { return from(p.server, "k", &q) }},
		{"signature is not valid", func(q api.KeyQuestion) *api.KeyAnswer {
			a := from(p.server, "notary", &q)
			a.Statement = strings.Replace(a.Statement, `"revoked":["`+p.first.ID+`"]`, `"revoked":[]`, 1)
			return a
		}},
	} {
		p.fails(func(_ context.Context, q *api.KeyQuestion) (*api.KeyAnswer, error) { return c.answer(*q), nil }, c.want)
		p.wantStatuses("k", "active")
	}
}

func TestTheNotarysOwnKey(t *testing.T) {
	p := newPair(t)
	old := p.ring("notary").Active()
	p.follower.Notaries[0].KeyID = p.first.ID
	p.fails(p.ask, "not the notary's")
	p.follower.Notaries[0].KeyID = ""

	p.revoke(p.server, "notary", "")
	p.fails(p.ask, "notary cannot sign")
	next := p.server.Rotate(t, "notary")
	p.fails(p.ask, "not pinned here")
	p.pin("notary", next, keys.Options{Rotate: true})
	p.fails(func(context.Context, *api.KeyQuestion) (*api.KeyAnswer, error) {
		return &api.KeyAnswer{Notary: "notary", KeyID: old.ID}, nil
	}, "which is retired here")
	p.sync(1)
	p.wantStatuses("notary", "revoked active")

	p.follower.Notaries = nil
	p.fails(p.ask, "no notary is named")
}
