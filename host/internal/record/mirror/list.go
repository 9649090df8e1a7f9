package mirror

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

// namePattern is compiled on first use, as every command would pay for it.
var namePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(sealhost/[0-9a-z]{1,64})/(?:entries/0*(\d{1,18})-0*(\d{1,18})\.jsonl|` +
		`checkpoints/[^/]+\.(?:note|tsr)|successors/([0-9a-z]{1,64}))$`)
})

// A Copy is what a sink holds of one chain. Where a name has several versions,
// it reads the first, which is the one that the lock protected.
type Copy struct {
	Origin string
	// Faults are the signs of tampering that the listing alone shows.
	Faults []string
	// Successors are the origins that have taken this one's place, in no order.
	// A chain names all before it, so each later one is among them too.
	Successors []string

	sink        interceptor.Sink
	segments    []segment
	checkpoints []interceptor.Object
	stamps      map[string]interceptor.Object // by the name of the note
}

type segment struct {
	interceptor.Object
	first, end int64
}

// List returns every chain in the sink, by origin, and the names under the
// chains' prefix that are part of none.
func (m *Mirror) List(ctx context.Context) (copies []*Copy, strays []string, err error) {
	copies, strays, err = list(ctx, m.opts.Sink, "sealhost/")
	if err != nil {
		return nil, nil, interceptor.Errorf(interceptor.Unavailable, "listing the mirror: %w", err)
	}
	return copies, strays, nil
}

// Find returns the copy with the given origin, or nil.
func Find(copies []*Copy, origin string) *Copy {
	for _, c := range copies {
		if c.Origin == origin {
			return c
		}
	}
	return nil
}

// listCopy returns the part of one chain whose names begin so. It may be empty.
func (m *Mirror) listCopy(ctx context.Context, origin, prefix string) (*Copy, error) {
	copies, _, err := list(ctx, m.opts.Sink, origin+"/"+prefix)
	return cmp.Or(Find(copies, origin), &Copy{Origin: origin}), err
}

// Held returns how many of a chain's first lines the sink lists.
func (m *Mirror) Held(ctx context.Context, origin string) (int64, error) {
	c, err := m.listCopy(ctx, origin, "entries/")
	var held int64
	for _, s := range c.segments {
		if s.first <= held {
			held = max(held, s.end)
		}
	}
	return held, err
}

func list(ctx context.Context, sink interceptor.Sink, prefix string) (copies []*Copy, strays []string, err error) {
	versions := map[string][]interceptor.Object{}
	for req := (interceptor.ListRequest{Prefix: prefix}); ; {
		page, err := sink.List(ctx, &req)
		if err != nil {
			return nil, nil, err
		}
		for _, o := range page.Objects {
			versions[o.Name] = append(versions[o.Name], o)
		}
		if page.Next == "" {
			break
		} else if page.Next == req.Cursor {
			return nil, nil, fmt.Errorf("the sink's listing does not advance past %q", page.Next)
		}
		req.Cursor = page.Next
	}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		match := namePattern().FindStringSubmatch(name)
		if match == nil {
			strays = append(strays, name)
			continue
		}
		if len(copies) == 0 || copies[len(copies)-1].Origin != match[1] {
			copies = append(copies, &Copy{Origin: match[1], sink: sink})
		}
		copies[len(copies)-1].add(match, versions[name])
	}
	for _, c := range copies {
		slices.SortStableFunc(c.segments, func(a, b segment) int { return cmp.Compare(a.first, b.first) })
	}
	return copies, strays, nil
}

func (c *Copy) add(match []string, versions []interceptor.Object) {
	name := match[0]
	kept := slices.DeleteFunc(slices.Clone(versions), func(o interceptor.Object) bool { return o.Deleted })
	if len(kept) < len(versions) {
		c.Faults = append(c.Faults, name+" has a delete marker")
	}
	if len(kept) > 1 {
		c.Faults = append(c.Faults, fmt.Sprintf("%s has a second version: it was written %d times", name, len(kept)))
	}
	if len(kept) == 0 {
		return
	}
	oldest := kept[len(kept)-1]
	if match[4] != "" {
		c.Successors = append(c.Successors, "sealhost/"+match[4])
		return
	}
	if c.addStamp(oldest) {
		return
	}
	if match[2] == "" {
		c.checkpoints = append(c.checkpoints, oldest)
		return
	}
	first, _ := strconv.ParseInt(match[2], 10, 64) // the pattern bounds both
	end, _ := strconv.ParseInt(match[3], 10, 64)
	c.segments = append(c.segments, segment{oldest, first, end})
}

func (c *Copy) get(ctx context.Context, o interceptor.Object) ([]byte, error) {
	data, err := c.sink.Get(ctx, &interceptor.GetRequest{Name: o.Name, Version: o.Version})
	if err != nil {
		// Even a refusal is a failure to finish, and no verdict on the copy.
		return nil, interceptor.Errorf(interceptor.Unavailable, "reading %s: %w", o.Name, err)
	}
	return data, nil
}

// Checkpoints returns the copy's checkpoints. One that is none is added to Faults.
func (c *Copy) Checkpoints(ctx context.Context) ([]*audit.Checkpoint, error) {
	var checkpoints []*audit.Checkpoint
	for _, o := range c.checkpoints {
		data, err := c.get(ctx, o)
		if err != nil {
			return nil, err
		}
		if checkpoint, err := audit.ParseCheckpoint(data); err != nil {
			c.Faults = append(c.Faults, fmt.Sprintf("%s is %v", o.Name, err))
		} else {
			checkpoints = append(checkpoints, checkpoint)
		}
	}
	return checkpoints, nil
}

// Empty reports whether the sink knows of the chain only that it has a successor.
func (c *Copy) Empty() bool {
	return len(c.segments) == 0 && len(c.checkpoints) == 0 && len(c.Faults) == 0
}
