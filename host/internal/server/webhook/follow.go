package webhook

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"time"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/internal/record/journal"
	"github.com/sealhost/sealhost/host/internal/record/store"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	lookEvery = 500 * time.Millisecond
	maxPause  = time.Minute
	// leaseLife outlasts a delivery. settle is how long two replicas that take a lease at
	// once have to find out which did so last.
	leaseLife = sendTimeout + 5*time.Second
	settle    = 100 * time.Millisecond

	positionMagic = "sealhost webhook 1\n"
)

// A Record is what a hook reads, and where it keeps its place.
type Record struct {
	Chain interface {
		Recent() *audit.State
		Head(ctx context.Context) (journal.Head, error)
	}
	Lines func(ctx context.Context, q audit.Query, follow bool) iter.Seq2[api.Line, error]
	Cache store.Cache
}

// A position is the first entry that is still to be looked at. It is stored after a delivery,
// so a crash, a lost position or a lease that two replicas hold repeats entries, and skips none.
type position struct {
	// Since is the config entry that added the webhook.
	Since  time.Time `json:"since"`
	Origin string    `json:"origin"`
	Seq    int64     `json:"seq"`
	// Holder is the one process that sends, until its lease ends.
	Holder string    `json:"holder,omitzero"`
	Until  time.Time `json:"until,omitzero"`
}

type follower struct {
	*Hook
	Record
	self string
	at   position
}

// Run sends entries in their order until ctx ends.
func (h *Hook) Run(ctx context.Context, record Record) {
	f := &follower{Hook: h, Record: record, self: rand.Text()}
	for pause := time.Duration(0); sleep(ctx, pause); {
		if err := f.turn(ctx); err == nil || ctx.Err() != nil {
			pause = lookEvery
		} else {
			pause = min(time.Second<<min(h.failures.Add(1)-1, 6), maxPause)
			h.log.Warn("a webhook is behind", "error", err, "next_try_in", pause.String())
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
		return true
	}
}

func (f *follower) name() store.Derived { return store.Derived("webhook-" + f.id) }

// load keeps what this process knows if nothing is stored.
func (f *follower) load(ctx context.Context, since audit.Stamp) {
	if stored := store.Unpack[position](positionMagic, f.Cache.Load(ctx, f.name())); stored != nil &&
		stored.Since.Equal(since.Time) {
		f.at = *stored
	} else if !f.at.Since.Equal(since.Time) {
		f.at = position{Since: since.Time, Origin: since.Origin, Seq: since.Seq}
	}
}

func (f *follower) save(ctx context.Context, lease time.Duration) error {
	f.at.Holder, f.at.Until = f.self, time.Now().Add(lease)
	return f.Cache.Save(ctx, f.name(), store.Pack(positionMagic, &f.at))
}

func (f *follower) turn(ctx context.Context) error {
	since := f.Chain.Recent().Settings().Webhooks[f.id]
	if since.IsZero() {
		return nil // the configuration is not on record yet
	}
	head, err := f.Chain.Head(ctx)
	if err != nil {
		return err
	}
	f.load(ctx, since)
	if f.at.Origin == head.Origin && f.at.Seq == head.Size {
		f.failures.Store(0)
		return nil
	}
	if left := time.Until(f.at.Until); f.at.Holder != f.self && left > 0 && left < 2*leaseLife {
		return nil
	}
	if err := f.save(ctx, leaseLife); err != nil || !sleep(ctx, settle) {
		return errors.Join(err, f.release(ctx))
	}
	if f.load(ctx, since); f.at.Holder != f.self {
		return nil
	}
	return errors.Join(f.sendNew(ctx, head.Origin), f.release(ctx))
}

func (f *follower) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	return f.save(ctx, 0)
}

func (f *follower) sendNew(ctx context.Context, live string) error {
	for line, err := range f.Lines(ctx, audit.Query{Origin: f.at.Origin, FromSeq: f.at.Seq}, false) {
		if interceptor.KindOf(err) == interceptor.NotFound && f.at.Origin != live {
			f.log.Error("a webhook goes on in the live chain, without the rest of an archive", "error", err)
			f.at.Origin, f.at.Seq = live, 0
			return nil
		} else if err != nil {
			return err
		}
		if line.Entry == nil || line.Aside {
			continue
		}
		wanted := f.wants(line.Entry)
		if wanted {
			if err := f.send(ctx, line); err != nil {
				return err
			}
			f.failures.Store(0)
		}
		f.at.Origin, f.at.Seq = line.Origin, line.Entry.Seq+1
		if wanted || time.Until(f.at.Until) < sendTimeout {
			if err := f.save(ctx, leaseLife); err != nil {
				return err
			}
		}
	}
	return nil
}
