package auditor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/mirror"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// A listing is what the mirror has.
type listing struct {
	copies []*mirror.Copy
	// sent is how many lines of the chain with this origin it had taken before.
	origin string
	sent   int64
}

func (r *run) listMirror(ctx context.Context) (*listing, error) {
	m := r.auditor.Mirror
	if m == nil {
		return nil, mirror.ErrNone
	}
	origin := store.ReadLive(ctx, r.auditor.Log).Origin
	sent := m.Sent(ctx, origin)
	copies, strays, err := m.List(ctx)
	for _, name := range strays {
		r.warn("the mirror has %.200q, which is part of no chain", name)
	}
	return &listing{copies, origin, sent}, err
}

// addMirror checks every chain in the mirror, and makes sightings of the copies
// of those that are here.
func (r *run) addMirror(ctx context.Context, bucket *listing) error {
	live, copies, sent, held := r.parts.Live().Origin, bucket.copies, bucket.sent, int64(0)
	for _, c := range copies {
		if c.Origin == live && len(c.Successors) > 0 {
			r.fault("the chain was replaced: the mirror says that %s has taken the place of %s", c.Successors[0], live)
		}
		if c.Empty() {
			continue
		}
		result, err := r.addCopy(ctx, c, copies)
		if err != nil {
			return err
		}
		if c.Origin == bucket.origin {
			held = result.Size
			if result.Fault != "" {
				sent = 0 // that fault says more
			}
		}
	}
	if held < sent {
		r.fault("mirror of %s: %s", bucket.origin, mirror.LostLines(sent, held))
	}
	for _, next := range r.report.Mirrored {
		p := next.Previous
		if p != nil && !slices.ContainsFunc(r.report.Mirrored, func(m *chain.Verdict) bool {
			return m.Origin == p.Origin && (m.Size >= p.Size || m.Fault != "")
		}) {
			r.warn("%s continues the %d lines of %s, which the mirror lacks: a restore would not bring those back",
				next.Origin, p.Size, p.Origin)
		}
	}
	return nil
}

// addCopy checks one chain of the mirror, and the given checkpoints of it if it
// is not also here.
func (r *run) addCopy(ctx context.Context, c *mirror.Copy, all []*mirror.Copy) (*chain.Verdict, error) {
	checkpoints, err := c.Checkpoints(ctx)
	if err != nil {
		return nil, err
	}
	own := map[string][]chain.Sighting{}
	for _, checkpoint := range checkpoints {
		source := fmt.Sprintf("the mirrored checkpoint of %s at %d lines", c.Origin, checkpoint.Size)
		if err := r.addCheckpoint(ctx, own, checkpoint, source, true); err != nil {
			return nil, err
		}
		if err := r.checkStamp(ctx, c, store.NoteName(checkpoint.Size, checkpoint.Note), checkpoint.Note, checkpoint,
			source); err != nil {
			return nil, err
		}
	}
	ours := r.parts.Index(c.Origin) >= 0
	sightings := slices.Concat(slices.Collect(maps.Values(own))...)
	if !ours {
		sightings = append(sightings, r.sightings[c.Origin]...)
		delete(r.sightings, c.Origin) // the copy answers to them
	}
	result, err := verifyCopy(ctx, c, sightings)
	if err != nil {
		return nil, err
	}
	r.report.Mirrored = append(r.report.Mirrored, result)
	for _, fault := range c.Faults {
		r.fault("mirror: %s", fault)
	}
	// A bucket is written once, so it has two histories for good. After a restore
	// that has kept both, that is on record and no longer a fault.
	if result.Fault != "" {
		for _, origin := range c.Successors {
			if successor := mirror.Find(all, origin); successor != nil && keptBranches(ctx, successor) {
				r.warn("mirror of %s: %s; %s resumed it, and has kept those lines", c.Origin, result.Fault, origin)
				return result, nil
			}
		}
		r.fault("mirror of %s: %s", c.Origin, result.Fault)
	}
	if ours {
		r.sightings[c.Origin] = append(r.sightings[c.Origin], own[c.Origin]...)
	}
	if ours && result.Size > 0 {
		r.sightings[c.Origin] = append(r.sightings[c.Origin], chain.Sighting{Source: "the mirror", Head: result.Head})
	}
	return result, nil
}

// keptBranches reports whether a chain begins with a resume entry that says so.
func keptBranches(ctx context.Context, c *mirror.Copy) bool {
	stream := c.Open(ctx)
	defer stream.Close()
	lines := journal.ReadForward(stream, journal.MaxEntry)
	if _, err := lines.Next(); err != nil {
		return false
	}
	line, _ := lines.Next()
	e, err := audit.ParseEntry(line)
	return err == nil && e.Event == audit.EventResume && e.Branches > 0
}

// verifyCopy takes segments that do not fit together for a fault.
func verifyCopy(ctx context.Context, c *mirror.Copy, sightings []chain.Sighting) (*chain.Verdict, error) {
	lines := c.Open(ctx)
	defer lines.Close()
	result, err := chain.Verify(lines, sightings, nil)
	switch {
	case interceptor.KindOf(err) == interceptor.Denied:
		return &chain.Verdict{Head: audit.Head{Origin: c.Origin}, Fault: err.Error()}, nil
	case err != nil:
		return nil, err
	case result.Origin != c.Origin && result.Fault == "":
		result.Fault = "its lines are those of " + result.Origin
	}
	result.Origin = c.Origin
	return result, nil
}

func (r *run) measureLag() {
	if len(r.report.Chains) == 0 {
		return
	}
	live := r.report.Chains[len(r.report.Chains)-1]
	r.report.Lag = live.Size
	for _, mirrored := range r.report.Mirrored {
		if mirrored.Origin == live.Origin {
			r.report.Lag = max(live.Size-mirrored.Size, 0)
		}
	}
}
