package mirror

import (
	"context"
	"path"
	"slices"

	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

// sentStamps says that the sink has the first Count stamps, up to that of Last.
type sentStamps struct {
	Count int    `json:"count"`
	Last  string `json:"last"`
}

// uploadStamps sends the time stamps of the checkpoints that have been sent.
func (m *Mirror) uploadStamps(ctx context.Context, c *cursor) error {
	names, err := m.opts.Volume.StampedNotes(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name >= store.NotePrefix(c.Head.Size+1) })
	if len(names) == 0 {
		return nil
	}
	pending, err := m.unsentStamps(ctx, *c, names)
	if err != nil {
		return err
	}
	// After a failure the sink is listed. It may have another stamp of that note.
	c.Stamps = sentStamps{}
	for _, name := range pending {
		stamp, err := m.opts.Volume.Stamp(ctx, name)
		if err != nil {
			return err
		}
		put := &interceptor.PutRequest{Name: c.Head.Origin + "/checkpoints/" + store.StampName(name), Data: stamp}
		if err := m.opts.Sink.Put(ctx, put); err != nil {
			return err
		}
	}
	c.Stamps = sentStamps{Count: len(names), Last: names[len(names)-1]}
	return nil
}

// unsentStamps lists the sink only if a stamp has come late, out of order.
func (m *Mirror) unsentStamps(ctx context.Context, c cursor, names []string) ([]string, error) {
	if sent := c.Stamps; sent.Count > 0 && sent.Count <= len(names) && names[sent.Count-1] == sent.Last {
		return names[sent.Count:], nil
	}
	held, err := m.listCopy(ctx, c.Head.Origin, "checkpoints/")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := held.stamps[name]
		return found
	}), nil
}

// addStamp reports whether the object is a time stamp, and keeps it if so.
func (c *Copy) addStamp(o interceptor.Object) bool {
	note, ok := store.NoteOfStamp(path.Base(o.Name))
	if ok {
		if c.stamps == nil {
			c.stamps = map[string]interceptor.Object{}
		}
		c.stamps[note] = o
	}
	return ok
}

// Stamp returns the time stamp of the note with this name, or [store.ErrMissing].
func (c *Copy) Stamp(ctx context.Context, note string) ([]byte, error) {
	o, ok := c.stamps[note]
	if !ok {
		return nil, store.ErrMissing
	}
	return c.get(ctx, o)
}
