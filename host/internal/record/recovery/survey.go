package recovery

import (
	"context"
	"errors"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A survey is what is left of a log, and what is known of its past.
type survey struct {
	log   store.Log
	marks []store.Mark
	// local has the live volume first, if it is there, and then the rescued
	// copies and the archives.
	local  []*localSource
	copies []*mirror.Copy
	// witnesses is nil for the ledger.
	witnesses  Witnesses
	checkStamp func(stamp, note []byte) error
	// whole is true if nothing in the store speaks against the live volume.
	whole bool
	// origin is the newest that the log has had, or empty. Closed has every origin
	// that is known to have been this store's own.
	origin string
	closed []string
}

type localSource struct {
	store.Source
	// genesis is nil if it cannot be read.
	genesis *journal.Header
	live    bool
}

func (l *localSource) origin() string {
	if l.genesis == nil {
		return ""
	}
	return l.genesis.Origin
}

func newSurvey(ctx context.Context, log store.Log, marks []store.Mark) (*survey, error) {
	s := &survey{log: log, marks: marks}
	sources, err := log.Rescued(ctx)
	if err != nil {
		return nil, err
	}
	archives, err := log.Archives(ctx)
	if err != nil {
		return nil, err
	}
	for _, archive := range archives {
		sources = append(sources, archive)
	}
	for i, source := range slices.Insert(sources, 0, store.Source(log.Live())) {
		lines, err := source.Open(ctx)
		if errors.Is(err, store.ErrMissing) {
			continue
		} else if err != nil {
			return nil, err
		}
		local := &localSource{Source: source, live: i == 0}
		if genesis, err := journal.ReadGenesis(lines); err == nil {
			local.genesis = genesis
		}
		lines.Close()
		s.local = append(s.local, local)
	}
	s.findOrigin()
	s.whole, err = s.checkLive(ctx)
	return s, err
}

func (s *survey) liveGenesis() *journal.Header {
	if len(s.local) == 0 || !s.local[0].live {
		return nil
	}
	return s.local[0].genesis
}

// findOrigin takes a mark's word before the live volume's, which may be an old
// backup or another host's.
func (s *survey) findOrigin() {
	live := s.liveGenesis()
	if live != nil {
		s.origin = live.Origin
	}
	for _, m := range s.marks {
		if !journal.ValidOrigin(m.Origin) {
			continue
		}
		s.close(m.Origin)
		if s.origin == "" || (live != nil && s.origin == live.Origin && !live.Replaces(m.Origin)) {
			s.origin = m.Origin
		}
	}
}

func (s *survey) close(origin string) {
	if !slices.Contains(s.closed, origin) {
		s.closed = append(s.closed, origin)
	}
}

// checkLive reads the live volume from its start.
func (s *survey) checkLive(ctx context.Context) (whole bool, err error) {
	latest, err := chain.Parse(s.log.Live().LatestNote(ctx))
	if err != nil {
		return false, err
	}
	ends, err := store.HoldSource(ctx, s.log.Live(), s.marks)
	if store.IsLoss(err) {
		return false, nil
	} else if ends == nil {
		return err == nil, err
	}
	var sightings []chain.Sighting
	if latest != nil && latest.Origin == ends.Head.Origin {
		sightings = append(sightings, chain.Sighted(latest, "the last checkpoint"))
	}
	return verifies(ctx, s.log.Live(), sightings...)
}

// archivesWhole reports whether each archive has the lines that the next volume
// continues, or an entry says already that it does not.
func (s *survey) archivesWhole(ctx context.Context) (bool, error) {
	volumes := store.Read(ctx, s.log)
	admitted := chain.AdmittedLosses(ctx, volumes)
	for i, archive := range volumes[:len(volumes)-1] {
		next, err := store.Genesis(ctx, volumes[i+1])
		if err != nil {
			return false, err
		}
		end := chain.HeadOf(*next.Previous)
		if slices.Contains(admitted, end) {
			continue
		}
		if whole, err := verifies(ctx, archive, chain.Sighting{Head: end}); !whole {
			return false, err
		}
	}
	return true, nil
}

func verifies(ctx context.Context, source store.Source, sightings ...chain.Sighting) (bool, error) {
	lines, err := source.Open(ctx)
	if errors.Is(err, store.ErrMissing) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lines.Close()
	result, err := chain.Verify(store.Stream(ctx, lines), sightings, nil)
	return err == nil && result.Fault == "", err
}

// followSuccessors moves on to the chain that the mirror has in the origin's place.
func (s *survey) followSuccessors() {
	for range s.copies { // no succession is longer
		c := mirror.Find(s.copies, s.origin)
		if c == nil || len(c.Successors) == 0 {
			return
		}
		s.close(c.Origin)
		s.whole = false
		for _, origin := range c.Successors {
			s.close(origin)
			if next := mirror.Find(s.copies, origin); next != nil && !next.Empty() {
				s.origin = origin
			}
		}
		if s.origin == c.Origin {
			return
		}
	}
}

// chooseMirrored settles on an origin that the mirror has.
func (s *survey) chooseMirrored(given string) error {
	var origins []string
	for _, c := range s.copies {
		if !c.Empty() && len(c.Successors) == 0 {
			origins = append(origins, c.Origin)
		}
	}
	if live := s.liveGenesis(); s.whole && live != nil && given != "" && given != live.Origin {
		return interceptor.Errorf(interceptor.Invalid, "the chain %s is whole, and is %s, not %.80s",
			s.log.Live().Name(), live.Origin, given).
			WithHint("leave out --origin, or restore under another --root")
	}
	if given != "" {
		s.origin = given
	} else if s.origin == "" && len(origins) == 1 {
		s.origin = origins[0]
	}
	if c := mirror.Find(s.copies, s.origin); c != nil && !c.Empty() {
		return nil
	}
	err := interceptor.Errorf(interceptor.NotFound, "the mirror has no chain with the origin %.80q", s.origin)
	if s.origin == "" {
		err = interceptor.Errorf(interceptor.Invalid,
			"the mirror has %d chains, and nothing here says which is this host's", len(origins))
	}
	return err.WithHint("pass --origin; the mirror has %v, and sealhost audit verify --mirror lists all",
		origins[:min(len(origins), 10)])
}

// newestLocal returns the origin of the store's own lines that no others here
// have replaced, or "".
func (s *survey) newestLocal() string {
	for _, l := range s.local {
		replaced := slices.ContainsFunc(s.local, func(other *localSource) bool {
			return other.genesis != nil && other.genesis.Replaces(l.origin())
		})
		foreign := l.live && !slices.Contains(s.closed, l.origin())
		if l.genesis != nil && !replaced && !foreign {
			return l.origin()
		}
	}
	return ""
}
