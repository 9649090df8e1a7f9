package lookup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/host/internal/record/tree"
	"github.com/sealhost/sealhost/interceptor"
)

// A walk goes through the volumes, from where its query begins.
type walk struct {
	finder  *Finder
	query   audit.Query
	matches func(*audit.Entry) bool
	search  tree.Search
	follow  bool
	// meet is told of each line that is read, and returns false to end the walk.
	meet func(line api.Line, matches bool) bool

	// at is the end of what has been read of the current volume. Its Size counts
	// lines, and its Hash may be zero.
	at journal.Head
}

func (f *Finder) newWalk(q audit.Query, follow bool, meet func(api.Line, bool) bool) (*walk, error) {
	matches, err := q.Matcher()
	if err != nil {
		return nil, err
	}
	w := &walk{finder: f, query: q, matches: matches, follow: follow, meet: meet}
	w.search = tree.Search{Terms: termsOf(q), Since: q.Since, Until: q.Until, FromSeq: q.FromSeq}
	return w, nil
}

// termsOf returns what the index can find of a query that is valid.
func termsOf(q audit.Query) (terms []tree.Term) {
	add := func(key func(string) tree.Key, values ...string) {
		var term tree.Term
		for _, value := range values {
			if value != "" {
				term.Keys = append(term.Keys, key(value))
			}
		}
		if term.Keys != nil {
			terms = append(terms, term)
		}
	}
	named, _ := audit.ParseDigest(q.Digest)
	for _, d := range []audit.FileDigests{q.File, named} {
		add(tree.DigestKey, append(journal.DigestPayloads(d.SHA256, d.SHA384, d.SHA512), strings.ToLower(d.SHA256))...)
	}
	add(tree.KindKey, kindsOf(q)...)
	add(tree.SubjectKey, q.Subject)
	add(tree.CallerKey, q.Caller)
	add(tree.ApprovalKey, strings.ToLower(q.ApprovalID))
	if !strings.ContainsAny(strings.Join(q.Identities, ""), `*?[\`) {
		add(tree.IdentityKey, q.Identities...)
		return terms
	}
	return append(terms, tree.Term{Identity: q.HasIdentity})
}

// kindsOf returns each pair of an event and an outcome that a query can match. It has none
// for the outcome ok alone, which most lines have.
func kindsOf(q audit.Query) (kinds []string) {
	event, outcome := strings.ToLower(q.Event), strings.ToLower(string(q.Outcome))
	switch {
	case event != "" && outcome != "":
		return []string{event + "." + outcome}
	case event != "":
		for _, outcome := range []audit.Outcome{"", audit.OK, audit.Refused, audit.Failed, audit.Waiting} {
			kinds = append(kinds, event+"."+string(outcome))
		}
	case outcome != "" && outcome != string(audit.OK):
		return []string{audit.EventSign + "." + outcome, audit.EventAccess + "." + outcome}
	}
	return kinds
}

func (w *walk) run(ctx context.Context) error {
	parts := store.Read(ctx, w.finder.Log)
	i, err := w.firstPart(ctx, parts)
	if err != nil {
		return err
	}
	for w.at = (journal.Head{Origin: parts[i].Origin}); ; {
		p := parts[i]
		err := w.read(ctx, p)
		if errors.Is(err, store.ErrMissing) {
			err = w.missing(ctx, parts, i, err)
		}
		if err != nil {
			return err
		}
		if p.End != nil {
			i++
			w.at, w.search.FromSeq = journal.Head{Origin: parts[i].Origin}, 0
			continue
		}
		if !w.follow {
			return nil
		}
		select {
		case <-time.After(followInterval):
		case <-ctx.Done():
			return nil
		}
		if store.ReadLive(ctx, w.finder.Log).Origin != p.Origin {
			parts = store.Read(ctx, w.finder.Log)
			if i = parts.Index(p.Origin); i < 0 {
				return replaced(p)
			}
		}
	}
}

// missing answers the error of a part that is not there. A reader who goes on from
// a given place must not be led past a gap; any other is warned of it.
func (w *walk) missing(ctx context.Context, parts store.Reading, i int, err error) error {
	p := parts[i]
	switch {
	case p.End == nil:
		return interceptor.Errorf(interceptor.NotFound, "%w", err).
			WithHint("check --root and [audit] dir; sealhost audit verify tells whether a chain was lost")
	case slices.Contains(chain.AdmittedLosses(ctx, parts), chain.HeadOf(*p.End)):
		return nil
	case w.query.Origin != "" || w.query.FromSeq > 0 || w.at.Offset > 0:
		return store.Away(p).WithHint("put it back, or begin after it with --origin %s", parts[i+1].Origin)
	}
	if !w.meet(api.Line{Warning: store.Away(p).Error(), Away: true}, true) {
		return errEnough
	}
	return nil
}

func replaced(source store.Source) error {
	return fmt.Errorf("%s was deleted, replaced or cut", source.Name())
}

func (w *walk) firstPart(ctx context.Context, parts store.Reading) (int, error) {
	q, live := &w.query, len(parts)-1
	if q.Origin != "" {
		if parts.Live().Genesis == nil {
			if _, err := store.Genesis(ctx, parts.Live()); err != nil {
				return 0, err
			}
		}
		i, err := parts.Find(ctx, q.Origin)
		if errors.Is(err, store.ErrMissing) {
			return 0, nil // reading it tells what to do
		}
		return i, err
	}
	if q.FromSeq == 0 || live == 0 {
		return 0, nil
	}
	ends, err := store.HoldSource(ctx, parts.Live(), nil)
	if ends == nil {
		return live, err
	}
	i := live
	for size := ends.Head.Size; size < q.FromSeq && i > 0; size = parts[i].End.Size {
		i--
	}
	return i, w.warn("the record has %d chains, each with its own seq, and this begins in %s; "+
		"to be sure of no gap, also give the origin", len(parts), parts[i].Origin)
}

func (w *walk) warn(format string, args ...any) error {
	if !w.meet(api.Line{Warning: fmt.Sprintf(format, args...)}, true) {
		return errEnough
	}
	return nil
}
