package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/host/internal/record/chain"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const segmentBytes = 4 << 20

// A cursor says how far the sink is known to reach. It is derived: without it
// everything is sent again.
type cursor struct {
	Target     string       `json:"target"`
	Head       journal.Head `json:"head"`
	Checkpoint string       `json:"checkpoint,omitzero"`
	Stamps     sentStamps   `json:"stamps,omitzero"`
}

func (m *Mirror) loadCursor(ctx context.Context) cursor {
	var c cursor
	if json.Unmarshal(m.opts.Volume.Load(ctx, store.MirrorCursor), &c) != nil || c.Target != m.opts.Target {
		return cursor{Target: m.opts.Target}
	}
	return c
}

func (m *Mirror) saveCursor(ctx context.Context, c cursor) error {
	m.reached.Store(&c.Head)
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return m.opts.Volume.Save(ctx, store.MirrorCursor, data)
}

// Sent returns how many lines of a chain the sink has acknowledged.
func (m *Mirror) Sent(ctx context.Context, origin string) (sent int64) {
	for _, head := range []journal.Head{m.loadCursor(ctx).Head, *m.reached.Load()} {
		if head.Origin == origin {
			sent = max(sent, head.Size)
		}
	}
	return sent
}

func (m *Mirror) upload(ctx context.Context) error {
	before, _ := store.Genesis(ctx, m.opts.Volume)
	err := m.uploadOnce(ctx)
	if err == nil || before == nil {
		return err
	}
	// A rollover may have moved the files from under it. That moves the checkpoints before the
	// lines, and holds the chain until it has done both, so Head waits for its end.
	_, _ = m.opts.Chain.Head(ctx)
	if now, _ := store.Genesis(ctx, m.opts.Volume); now != nil && now.Replaces(before.Origin) {
		return m.uploadOnce(ctx)
	}
	return err
}

func (m *Mirror) uploadOnce(ctx context.Context) (err error) {
	late := m.lateNotes.Swap(false)
	defer func() {
		if late && err != nil {
			m.lateNotes.Store(true)
		}
	}()
	// In this order, so that no checkpoint arrives before the lines under it.
	latest, err := chain.Parse(m.opts.Volume.LatestNote(ctx))
	if err != nil {
		return err
	}
	c := m.loadCursor(ctx)
	head, err := m.opts.Chain.Head(ctx)
	if err != nil {
		return err
	}
	if err := m.uploadClosed(ctx, head.Origin, late); err != nil {
		return err
	}
	if c.Head.Origin != head.Origin {
		c = cursor{Target: m.opts.Target}
	}
	if err := m.uploadLines(ctx, &c, head); err != nil {
		m.vetting.expire() // the sink may have refused because it has other lines
		return err
	}
	if latest == nil {
		return nil
	}
	name := store.NoteName(latest.Size, latest.Note)
	if name == c.Checkpoint && !late {
		return nil
	}
	if err := m.uploadCheckpoints(ctx, &c); err != nil {
		return err
	}
	if strings.HasPrefix(c.Checkpoint, store.NotePrefix(latest.Size)) {
		c.Checkpoint = name // of several at that size, it need not be the last by name
	}
	late = true // if the stamps fail, nothing else says that they are owed
	err = m.uploadStamps(ctx, &c)
	return errors.Join(err, m.saveCursor(ctx, c))
}

// uploadLines sends the lines from the cursor up to head.
func (m *Mirror) uploadLines(ctx context.Context, c *cursor, head journal.Head) error {
	lines, err := m.opts.Volume.Open(ctx)
	if err != nil {
		return err
	}
	defer lines.Close()
	if genesis, err := journal.ReadGenesis(lines); err == nil && genesis.Replaces(head.Origin) {
		return errRolledOver
	}
	if c.Head.Size > 0 && !journal.Holds(lines, c.Head) {
		m.opts.Chain.Doubt()
		return interceptor.Errorf(interceptor.Unavailable, "the chain no longer has the %d lines that were mirrored",
			c.Head.Size).
			WithHint("it was cut or rewritten; run: sealhost audit verify --mirror")
	}
	if c.Head.Size >= head.Size {
		m.reached.Store(new(c.Head))
		return nil
	}
	if err := m.vet(ctx, head.Origin); err != nil {
		return err
	}
	if c.Head.Size == 0 {
		if err := m.closeSuperseded(ctx, lines); err != nil {
			return err
		}
	}
	var segment []byte
	_, err = journal.Scan(io.NewSectionReader(lines, c.Head.Offset, head.Offset-c.Head.Offset), c.Head,
		func(line *journal.Line) error {
			segment = append(append(segment, line.Bytes...), '\n')
			// A segment ends with an entry, so that the copy verifies at any time.
			if line.Head.Size < head.Size && (len(segment) < segmentBytes || !line.Entry) {
				return nil
			}
			name := fmt.Sprintf("%s/entries/%020d-%020d.jsonl", line.Head.Origin, c.Head.Size, line.Head.Size)
			if err := m.opts.Sink.Put(ctx, &interceptor.PutRequest{Name: name, Data: segment}); err != nil {
				return err
			}
			c.Head, segment = line.Head, nil
			return m.saveCursor(ctx, *c)
		})
	if c.Head == head {
		return nil // a cursor that was not saved costs only an overlap
	} else if err == nil {
		err = fmt.Errorf("the chain ended before line %d", head.Size)
	}
	return err
}

// closeSuperseded tells the sink which chains this one has taken the place of.
// A backup of one of those then takes no entry, whole as it may be.
func (m *Mirror) closeSuperseded(ctx context.Context, lines store.Snapshot) error {
	genesis, err := journal.ReadGenesis(lines)
	if err != nil {
		return err
	}
	for _, origin := range genesis.Supersedes {
		if !journal.ValidOrigin(origin) {
			continue
		}
		name := origin + "/successors/" + path.Base(genesis.Origin)
		if err := m.opts.Sink.Put(ctx,
			&interceptor.PutRequest{Name: name, Data: []byte(genesis.Origin + "\n")}); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mirror) uploadCheckpoints(ctx context.Context, c *cursor) error {
	names, err := m.opts.Volume.NoteNames(ctx)
	if err != nil {
		return err
	}
	sent := c.Checkpoint
	for _, name := range names {
		// Another checkpoint of the size last sent may sort before it.
		if name == sent || name < sent[:min(len(sent), 20)] {
			continue
		}
		checkpoint, err := chain.Parse(m.opts.Volume.Note(ctx, name))
		if err != nil {
			return err
		}
		name = store.NoteName(checkpoint.Size, checkpoint.Note)
		if checkpoint.Origin != c.Head.Origin || checkpoint.Size > c.Head.Size || name == c.Checkpoint {
			continue
		}
		put := &interceptor.PutRequest{Name: checkpoint.Origin + "/checkpoints/" + name, Data: checkpoint.Note}
		if err := m.opts.Sink.Put(ctx, put); err != nil {
			return err
		}
		c.Checkpoint = name
	}
	return nil
}
