// Package recovery is the one way on for a log that has stopped because lines
// were lost.
//
// Such a log is never continued, since its lost numbers have been given out. All
// of it that can still be found becomes an archive, and a new log begins under a
// new origin. A resume entry in the chain says who decided that, and what is gone.
package recovery

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/caller"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/text"
	"github.com/sealhost/sealhost/interceptor"
)

const maxReason = 1024

// The actions and the logs of resume entries.
const (
	actionRestore = "restore"
	actionAccept  = "accept_loss"
	logChain      = "chain"
	logLedger     = "ledger"
)

// A Restoration says how a log was resumed.
type Restoration struct {
	// Log is "chain" or "ledger".
	Log string `json:"log"`
	// Restored is the end of what was archived, and Origin that of the new log.
	Restored audit.Head `json:"restored"`
	Origin   string     `json:"origin"`
	// Lost is the furthest head that the log is known to have had, if the archive
	// does not reach it.
	Lost *audit.Head `json:"lost,omitzero"`
	// SetAside is where the log's former contents are, if it had any.
	SetAside string   `json:"set_aside,omitzero"`
	Warnings []string `json:"warnings"`
	// Revoked are the keys whose revocation was carried over to the new chain.
	Revoked []Revocation `json:"revoked,omitempty"`
}

// A Revocation names a revoked key, and one of its identities if any is known.
type Revocation struct {
	Identity string `json:"identity"`
	KeyID    string `json:"key_id"`
}

// A Chain takes entries again once it is resumed.
type Chain interface {
	Record(ctx context.Context, e *audit.Entry) (journal.Head, error)
	Check(ctx context.Context) error
	Doubt()
}

// Keys can be brought level with the chain.
type Keys interface {
	// Level makes the registry and the chain agree, and says what each lacked.
	Level(ctx context.Context) (changes []string, err error)
	// Remember returns the IDs of all keys that are known anywhere to be revoked.
	Remember(ctx context.Context) ([]string, error)
	LateRevocation(ctx context.Context, state *audit.State, keyID string) *audit.Entry
	NameOf(ctx context.Context, state *audit.State, keyID string) string
}

// Witnesses may know more of the chain than is here.
type Witnesses interface {
	// CheckWitnesses asks them. Its error wraps a [*store.Loss] if one objects.
	CheckWitnesses(ctx context.Context) (refusals map[string]error, err error)
	// Objection holds a volume against what they have said.
	Objection(ctx context.Context, volume store.Volume) (*store.Loss, error)
}

// A Recovery resumes the logs of one store.
type Recovery struct {
	Store store.Store
	Chain Chain
	Keys  Keys
	// LedgerMarks returns all that is known of the ledger.
	LedgerMarks func(context.Context) ([]store.Mark, error)
	// LostRules returns any entry for the approval rules that a state lacks.
	LostRules func(context.Context, *audit.State) *audit.Entry
	// CheckStamp returns an error unless a time stamp is of the note.
	CheckStamp func(stamp, note []byte) error
	// Mirror and Witnesses may be nil.
	Mirror    *mirror.Mirror
	Witnesses Witnesses
}

// Restore resumes the chain from the mirror. An empty origin means the one that
// the store had, or the mirror's only one. A chain that is whole is left alone.
func (r *Recovery) Restore(ctx context.Context, origin string) (*Restoration, error) {
	if r.Mirror == nil {
		return nil, interceptor.Errorf(interceptor.Invalid, "%w", mirror.ErrNone).
			WithHint("add [audit.mirror] to the configuration; " +
				"without one, the way on is: sealhost audit accept-loss --reason TEXT")
	}
	s, err := r.surveyChain(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.chooseMirrored(origin); err != nil {
		return nil, err
	}
	a, err := s.archive(ctx)
	if err != nil {
		return nil, err
	}
	defer a.draft.Discard()
	if s.whole && a.changesNothing {
		return nil, interceptor.Errorf(interceptor.Invalid, "the chain %s is whole, and has all that the mirror has",
			s.log.Live().Name()).
			WithHint("there is nothing to restore")
	}
	if a.head.Origin != s.origin {
		return nil, interceptor.Errorf(interceptor.Denied, "the mirror's copy of %s has no good beginning", s.origin).
			WithHint("nothing was changed; sealhost audit verify --mirror shows more")
	}
	if a.lost != nil && a.lost.Origin == a.head.Origin && a.lost.Size > a.head.Size {
		a.warn("the mirror lagged: lines %d to at least %d are not in it", a.head.Size+1, a.lost.Size)
	}
	return r.resumeChain(ctx, a, a.entries(ctx, logChain, actionRestore, ""))
}

// AcceptLoss resumes the chain and the ledger, whichever has lost lines, with
// what is left of them here and in the mirror.
func (r *Recovery) AcceptLoss(ctx context.Context, reason string) ([]*Restoration, error) {
	if strings.TrimSpace(reason) == "" || len(reason) > maxReason {
		return nil, interceptor.Errorf(interceptor.Invalid, "a loss needs a reason of 1 to 1,024 bytes").
			WithHint("it goes into the chain, for the auditors; say what happened")
	}
	reason = text.Clip(reason, maxReason)
	var done []*Restoration
	// The ledger's entry needs a chain that takes one.
	for _, accept := range []func(context.Context, string) (*Restoration, error){r.acceptChain, r.acceptLedger} {
		restoration, err := accept(ctx, reason)
		if err != nil {
			return done, err
		}
		if restoration != nil {
			done = append(done, restoration)
		}
	}
	if len(done) == 0 {
		return nil, interceptor.Errorf(interceptor.Invalid, "the audit chain and the receipt ledger are whole").
			WithHint("there is no loss to accept; sealhost doctor shows what else may be wrong")
	}
	return done, nil
}

func (r *Recovery) surveyChain(ctx context.Context) (*survey, error) {
	marks, err := r.Store.Chain().Marks(ctx)
	if err != nil {
		return nil, err
	}
	s, err := newSurvey(ctx, r.Store.Chain(), marks)
	if err != nil {
		return nil, err
	}
	s.checkStamp = r.CheckStamp
	if r.Witnesses != nil {
		s.witnesses = r.Witnesses
		// Any other error is of lines that cannot be read, which the survey has seen.
		if _, err := r.Witnesses.CheckWitnesses(ctx); store.IsLoss(err) {
			s.whole = false
		}
	}
	if r.Mirror == nil {
		return s, nil
	}
	if s.copies, _, err = r.Mirror.List(ctx); err != nil {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%w", err).
			WithHint("it may have lines that are lost here; " +
				"if it is gone for good too, take [audit.mirror] out of the configuration")
	}
	s.followSuccessors()
	return s, nil
}

// acceptChain returns nil if the chain is whole.
func (r *Recovery) acceptChain(ctx context.Context, reason string) (*Restoration, error) {
	s, err := r.surveyChain(ctx)
	if err != nil {
		return nil, err
	}
	if s.whole {
		if s.whole, err = s.archivesWhole(ctx); err != nil {
			return nil, err
		}
	}
	if s.whole {
		err = r.Chain.Check(ctx)
	}
	if s.whole && !store.IsLoss(err) {
		return nil, err
	}
	a, err := s.archive(ctx)
	if err != nil {
		return nil, err
	}
	defer a.draft.Discard()
	return r.resumeChain(ctx, a, a.entries(ctx, logChain, actionAccept, reason))
}

// resumeChain starts the new chain in one step with its resume entries, all that
// still holds, and each revocation that the lines which are left do not have.
func (r *Recovery) resumeChain(ctx context.Context, a *archive, resumes []*audit.Entry) (*Restoration, error) {
	state, err := a.state(ctx)
	if err != nil {
		return nil, err
	}
	revoked, err := r.Keys.Remember(ctx)
	if err != nil {
		return nil, err
	}
	var late []*audit.Entry
	if rules := r.LostRules(ctx, state); rules != nil {
		late = append(late, rules)
	}
	var carried []Revocation
	for _, id := range slices.Compact(slices.Sorted(slices.Values(append(revoked, state.RevokedKeys()...)))) {
		if e := r.Keys.LateRevocation(ctx, state, id); e != nil {
			late = append(late, e)
		}
		carried = append(carried, Revocation{r.Keys.NameOf(ctx, state, id), id})
	}
	lines, head, err := chain.Begin(a.previous(), a.supersedes, resumes, state, late...)
	if err != nil {
		return nil, err
	}
	result, err := a.commit(ctx, logChain, head.Origin, lines)
	if err != nil {
		return nil, err
	}
	result.Revoked = carried
	r.Chain.Doubt()
	// A rotation may have been among the lost lines, or be only in those that came back.
	changes, err := r.Keys.Level(ctx)
	result.Warnings = append(result.Warnings, changes...)
	if err != nil {
		result.Warnings = append(result.Warnings,
			fmt.Sprintf("the keys are not level with the chain (%v); run: sealhost key repair", err))
	}
	if r.Mirror != nil {
		r.Mirror.Nudge()
	}
	return result, nil
}

// acceptLedger returns nil if the ledger is whole. A crash after its entry leaves
// the ledger stopped, and the command can be run again.
func (r *Recovery) acceptLedger(ctx context.Context, reason string) (*Restoration, error) {
	marks, err := r.LedgerMarks(ctx)
	if err != nil {
		return nil, err
	}
	s, err := newSurvey(ctx, r.Store.Ledger(), marks)
	if err != nil || s.whole {
		return nil, err
	}
	a, err := s.archive(ctx)
	if err != nil {
		return nil, err
	}
	defer a.draft.Discard()
	genesis, head, err := journal.NewGenesis(a.previous(), a.supersedes)
	if err != nil {
		return nil, err
	}
	for _, resume := range a.entries(ctx, logLedger, actionAccept, reason) {
		resume.LedgerID = head.Origin
		if _, err := r.Chain.Record(ctx, resume); err != nil {
			return nil, err
		}
	}
	return a.commit(ctx, logLedger, head.Origin, append(genesis, '\n'))
}

// entries returns the resume entry, and one more for each gap in the archive.
func (a *archive) entries(ctx context.Context, log, action, reason string) []*audit.Entry {
	resume := func(lost *audit.Head, branches int) *audit.Entry {
		e := &audit.Entry{Event: audit.EventResume, Outcome: audit.OK, Action: action, Reason: reason}
		e.Caller, e.Auth, e.Log, e.Lost, e.Branches = caller.Of(ctx), caller.AuthOf(ctx), log, lost, branches
		return e
	}
	entries := []*audit.Entry{resume(a.lost, a.branches)}
	for _, gap := range a.gaps {
		entries = append(entries, resume(&gap, 0))
	}
	return entries
}

// previous returns nil if no line is left.
func (a *archive) previous() *journal.Head {
	if a.head.Size == 0 {
		return nil
	}
	return &a.head
}

func (a *archive) commit(ctx context.Context, log, origin string, lines []byte) (*Restoration, error) {
	setAside, err := a.draft.Commit(ctx, lines)
	if err != nil {
		return nil, err
	}
	return &Restoration{
		Log: log, Restored: chain.HeadOf(a.head), Origin: origin, Lost: a.lost, SetAside: setAside,
		Warnings: a.warnings,
	}, nil
}
