package host

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/sealhost/sealhost/host/audit"
	"github.com/sealhost/sealhost/host/config"
	"github.com/sealhost/sealhost/host/internal/mirror"
	"github.com/sealhost/sealhost/host/internal/supervisor"
	"github.com/sealhost/sealhost/interceptor"
)

const (
	// mirrorPace gathers a busy host's entries into fewer objects.
	mirrorPace       = time.Second
	maxMirrorBackoff = 30 * time.Second
	// mirrorPatience bounds the wait for a required mirror, and the last
	// catching up, however large the backlog is.
	mirrorPatience = 30 * time.Second
)

// mirroring keeps the sink level with the chain. Its nudge and await methods
// do nothing on a nil receiver.
type mirroring struct {
	*mirror.Uploader
	sink     *supervisor.Plugin
	required bool
	log      hclog.Logger
	head     func(context.Context) (audit.Head, error)

	start   sync.Once
	wake    chan struct{}
	stop    context.CancelFunc // nil until the first nudge
	stopped chan struct{}
}

func (h *Host) newMirroring(c *config.Mirror) (*mirroring, error) {
	start, err := h.startOptions("mirror", c.Program)
	if err != nil {
		return nil, err
	}
	start.Sink = true
	m := &mirroring{
		sink: h.supervise(start, c.Program), required: c.Required, log: h.log.Named("mirror"),
		head: func(ctx context.Context) (audit.Head, error) { return h.chain.Head(ctx) },
		wake: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	target := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", c.Plugin, c.Command, start.Configure.Config))
	m.Uploader = mirror.NewUploader(h.auditDir, fmt.Sprintf("%x", target), m.sink, m.head)
	return m, nil
}

// nudge has the background copy what is new.
func (m *mirroring) nudge() {
	if m == nil {
		return
	}
	m.start.Do(func() {
		var ctx context.Context
		ctx, m.stop = context.WithCancel(context.Background())
		go m.run(ctx)
	})
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

func (m *mirroring) run(ctx context.Context) {
	defer close(m.stopped)
	for pause := mirrorPace; ; {
		select {
		case <-m.wake:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		if err := m.Sync(ctx); err == nil {
			pause = mirrorPace
		} else if ctx.Err() == nil {
			m.warn(err)
			pause = min(2*pause, maxMirrorBackoff)
			m.nudge()
		}
	}
}

// await returns once head is in the sink, if the mirror is required.
func (m *mirroring) await(ctx context.Context, head audit.Head) error {
	if m == nil || !m.required {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorPatience)
	defer cancel()
	if err := m.Reach(ctx, head.Size); err != nil {
		return fmt.Errorf("the required mirror did not take it: %w", err)
	}
	return nil
}

// finish makes a last attempt to catch up, if this host wrote anything.
func (m *mirroring) finish() {
	m.start.Do(func() {})
	if m.stop == nil {
		return
	}
	m.stop()
	<-m.stopped
	ctx, cancel := context.WithTimeout(context.Background(), mirrorPatience)
	defer cancel()
	if err := m.Sync(ctx); err != nil {
		m.warn(err)
	}
}

func (m *mirroring) warn(err error) {
	lag, _ := m.lag(context.Background())
	m.log.Warn("the mirror is behind the chain; sealhost audit mirror catches it up", "lag", lag, "error", err)
}

func (m *mirroring) lag(ctx context.Context) (int64, error) {
	head, err := m.head(ctx)
	return max(head.Size-m.Mirrored(), 0), err
}

func (h *Host) needMirror() error {
	if h.mirror == nil {
		return interceptor.Errorf(interceptor.Invalid, "no mirror is configured").WithHint("add [audit.mirror] to the configuration")
	}
	return nil
}

// SyncMirror copies whatever the mirror lacks, and returns the head reached. If
// the mirror has lost lines, that is logged and the whole chain is sent again.
func (h *Host) SyncMirror(ctx context.Context) (audit.Head, error) {
	if err := h.needMirror(); err != nil {
		return audit.Head{}, err
	}
	head, err := h.chain.Head(ctx)
	if err != nil {
		return head, err
	}
	sent := h.mirror.Sent(head.Origin)
	held, err := mirror.Held(ctx, h.mirror.sink, head.Origin)
	if err == nil && held < sent {
		h.mirror.log.Warn("the mirror has lost lines; sending the chain again", "took", sent, "has", held)
		err = h.mirror.Rewind()
	}
	if err == nil {
		err = h.mirror.Sync(ctx)
	}
	if err != nil {
		return head, fmt.Errorf("mirror: %w", err)
	}
	return head, nil
}

// MirrorLag returns how many entries the mirror is not known to have. It is 0
// if there is no mirror.
func (h *Host) MirrorLag(ctx context.Context) (int64, error) {
	if h.mirror == nil {
		return 0, nil
	}
	return h.mirror.lag(ctx)
}
