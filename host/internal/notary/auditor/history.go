package auditor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/access/approval"
	"github.com/sealhost/sealhost/host/internal/keys"
	"github.com/sealhost/sealhost/host/registry"
	"github.com/sealhost/sealhost/interceptor"
)

// A history is what the entries say, as opposed to how they link up. It is
// folded from the very lines that are verified, and takes nothing from a cache.
type history struct {
	state *audit.State
	// late has a count, by key ID, of the signatures that follow its revocation.
	late    map[string]int
	order   []string // of late's keys
	resumes []*audit.Entry
	// pinned is told of each entry that pins a key.
	pinned func(*audit.Entry)
	// unapproved has what is wrong with the first entries that lack their passkeys' word, and counts all.
	unapproved  []string
	unapprovals int
	// guarded is true while a rule demands passkeys. Every entry must then be read.
	guarded bool
	// opening is true from a genesis to the last entry that restates what came before it.
	opening bool
}

var (
	eventMember = []byte(`"event":"`)
	keyIDMember = []byte(`"key_id":"`)
)

const maxUnapproved = 20

// visit parses only the few lines that can matter.
func (h *history) visit(line []byte) {
	revoked := h.namesRevokedKey(line)
	if !revoked && !h.guarded && isOnlyASignature(line) {
		h.opening = false
		return
	}
	e, err := audit.ParseEntry(line)
	if err != nil {
		return
	}
	err = approval.Recheck(h.state, e)
	switch e.Event {
	case audit.EventRollover, audit.EventResume:
	case audit.EventRestate:
		if !h.opening {
			err = errors.New("no new chain begins there")
		}
	default:
		h.opening = e.Event == audit.EventGenesis
	}
	if err != nil {
		if h.unapprovals++; h.unapprovals <= maxUnapproved {
			h.unapproved = append(h.unapproved, fmt.Sprintf("the %s entry %d is made up: %v", e.Event, e.Seq, err))
		}
	}
	if e.Event != audit.EventSign || h.guarded {
		h.state.Apply(e)
		h.guarded = approval.DemandsPasskeys(h.state)
	}
	switch {
	case e.Event == audit.EventResume:
		h.resumes = append(h.resumes, e)
	case e.Event == audit.EventSign && e.Outcome == audit.OK && revoked:
		h.late[e.KeyID]++
	case e.Event == audit.EventKey:
		if e.Action != audit.ActionRevoke && e.Outcome == audit.OK {
			h.pinned(e)
		}
		if e.Action == audit.ActionRevoke && e.Outcome == audit.OK && e.KeyID != "" && !revoked {
			if h.late == nil {
				h.late = map[string]int{}
			}
			h.late[e.KeyID], h.order = 0, append(h.order, e.KeyID)
		}
	}
}

func (h *history) namesRevokedKey(line []byte) bool {
	if len(h.late) == 0 {
		return false
	}
	_, revoked := h.late[string(keyIDIn(line))]
	return revoked
}

// isOnlyASignature is false if a nested member has an event's name, but misses no entry's own.
func isOnlyASignature(line []byte) bool {
	_, rest, _ := bytes.Cut(line, eventMember)
	return bytes.HasPrefix(rest, []byte(`sign"`)) && !bytes.Contains(rest, eventMember)
}

// keyIDIn returns the value of the first member named key_id.
func keyIDIn(line []byte) []byte {
	_, rest, _ := bytes.Cut(line, keyIDMember)
	text, _, _ := bytes.Cut(rest, []byte(`"`))
	return text
}

// checkHistory reports the losses on record, and holds the registry against the
// key entries.
func (r *run) checkHistory(ctx context.Context) error {
	r.report.Faults = append(r.report.Faults, r.history.unapproved...)
	if more := r.history.unapprovals - maxUnapproved; more > 0 {
		r.fault("so are %d more entries", more)
	}
	for _, e := range r.history.resumes {
		if e.Lost != nil || e.Branches > 0 || e.Reason != "" {
			r.warn("%s", describeResume(e))
		}
	}
	for _, id := range r.history.order {
		// The first release could do this under load, and the lines cannot be taken back.
		if n := r.history.late[id]; n > 0 {
			r.warn("the key %.16s made %d signature(s) after entry %d revoked it; they verify nowhere",
				id, n, r.history.state.Revoked("", id).Seq)
		}
	}
	if r.auditor.Registry == nil {
		return nil
	}
	identities, err := r.auditor.Registry.Identities(ctx)
	if err != nil {
		return err
	}
	for _, identity := range identities {
		ring, err := r.auditor.Registry.Keyring(ctx, identity)
		if interceptor.KindOf(err) == interceptor.Unavailable {
			return err
		} else if err != nil {
			continue // it verifies nothing, and doctor reports it
		}
		for _, key := range ring.Keys {
			r.checkKey(ring, key)
		}
	}
	return nil
}

func (r *run) checkKey(ring *registry.Keyring, key *registry.Key) {
	const hint = "was the registry put back from a backup? sealhost key repair mends it"
	if status, at := keys.StatusInChain(r.history.state, ring, key); status != key.Status {
		r.fault("the registry has the key %.16s of %q as %s, but entry %d %s it (%s)",
			key.ID, ring.Identity, key.Status, at.Seq, status, hint)
		return
	}
	// The key that follows a revoked one changes no status.
	id := r.history.state.Key(ring.Identity, key.ID).Successor
	next := r.history.state.Key(ring.Identity, id)
	if id != "" && len(next.SPKI) > 0 && ring.Active() == nil &&
		!slices.ContainsFunc(ring.Keys, func(k *registry.Key) bool { return k.ID == id }) {
		r.fault("the registry lacks the key %.16s of %q, which entry %d pinned (%s)",
			id, ring.Identity, next.Pinned.Seq, hint)
	}
}

func describeResume(e *audit.Entry) string {
	text := fmt.Sprintf("%s resumed the %s on %s", e.Caller, e.Log, e.Time.Format("2006-01-02"))
	if e.Lost != nil && e.Lost.Size > 0 {
		text += fmt.Sprintf("; %s had reached line %d, which the archive lacks", e.Lost.Origin, e.Lost.Size)
	} else if e.Lost != nil {
		text += fmt.Sprintf("; %s had lines that the archive lacks", e.Lost.Origin)
	}
	if e.Branches > 0 {
		text += fmt.Sprintf("; %d run(s) of lines are kept beside the archive", e.Branches)
	}
	if e.Reason != "" {
		text += fmt.Sprintf("; the reason given is %q", e.Reason)
	}
	return text
}
