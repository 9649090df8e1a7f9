package mirror

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/interceptor"
)

// prefetch is how many segments are fetched ahead. A chain whose mirror is
// required has about one for each signature.
const prefetch = 4

// namePattern is compiled on first use, as every command would pay for it.
var namePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(sealhost/[0-9a-z]{1,64})/(?:entries/0*(\d{1,18})-0*(\d{1,18})\.jsonl|checkpoints/[^/]+\.note)$`)
})

// A Copy is what a sink holds of one chain. Where a name has several versions,
// it reads the first, which is the one that the lock protected.
type Copy struct {
	Origin string
	// Faults are the signs of tampering that the listing alone shows.
	Faults []string

	sink        interceptor.Sink
	segments    []segment
	checkpoints []interceptor.Object
}

type segment struct {
	interceptor.Object
	first, end int64
}

// List returns every chain in the sink, by origin, and the names under the
// chains' prefix that are part of none.
func List(ctx context.Context, sink interceptor.Sink) (copies []*Copy, strays []string, err error) {
	return list(ctx, sink, "sealhost/")
}

// Held returns how many of a chain's first lines the sink lists.
func Held(ctx context.Context, sink interceptor.Sink, origin string) (int64, error) {
	copies, _, err := list(ctx, sink, origin+"/entries/")
	i := slices.IndexFunc(copies, func(c *Copy) bool { return c.Origin == origin })
	if i < 0 {
		return 0, err
	}
	var held int64
	for _, s := range copies[i].segments {
		if s.first <= held {
			held = max(held, s.end)
		}
	}
	return held, nil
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

// Open streams the chain that the segments make up. A gap, or segments that
// disagree, is a read error of kind Denied.
func (c *Copy) Open(ctx context.Context) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(c.writeTo(ctx, w)) }()
	return r
}

type fetched struct {
	data []byte
	err  error
}

func (c *Copy) writeTo(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var ahead []chan fetched
	// Segments are sorted by their start, so an overlap is always with the one
	// that reaches furthest.
	var furthest segment
	var have [][]byte
	for i, s := range c.segments {
		for next := i + len(ahead); next < len(c.segments) && len(ahead) < prefetch; next++ {
			result := make(chan fetched, 1)
			ahead = append(ahead, result)
			go func() {
				data, err := c.get(ctx, c.segments[next].Object)
				result <- fetched{data, err}
			}()
		}
		got := <-ahead[0]
		if ahead = ahead[1:]; got.err != nil {
			return got.err
		}
		if s.first > furthest.end {
			return interceptor.Errorf(interceptor.Denied, "lines %d to %d are missing", furthest.end+1, s.first)
		}
		if int64(bytes.Count(got.data, []byte("\n"))) != s.end-s.first || !bytes.HasSuffix(got.data, []byte("\n")) {
			return interceptor.Errorf(interceptor.Denied, "%s does not have the lines that its name says", s.Name)
		}
		lines, known := slices.Collect(bytes.Lines(got.data)), 0
		for seq := s.first; seq < min(s.end, furthest.end); seq++ {
			if !bytes.Equal(lines[seq-s.first], have[seq-furthest.first]) {
				return interceptor.Errorf(interceptor.Denied, "%s and %s disagree on line %d: the chain was rewritten", furthest.Name, s.Name, seq+1)
			}
			known += len(lines[seq-s.first])
		}
		if s.end > furthest.end {
			if _, err := w.Write(got.data[known:]); err != nil {
				return err
			}
			furthest, have = s, lines
		}
	}
	return nil
}
