// Package pkcs11 signs with keys on PKCS#11 tokens.
//
// A [Module] takes a [URI] in every call. It logs in when a token is first
// used, remembers a key for a second, and logs in again when the token drops
// the connection. It tries a PIN once, and never on a token's final try.
//
// crypto11 starts the library and logs in. It does not make keys or sign, because it fixes the
// templates, frees a mechanism's parameters early, and has no ML-DSA.
//
// A call honours its context while it waits, but not while it is inside the
// vendor's library. That library can also hang or crash, so a Module belongs in
// a process that can be replaced. The package needs cgo.
package pkcs11

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sealhost/sealhost/interceptor"
)

const (
	defaultSessions = 8
	// reservedSessions are outside the pool: one holds the login, and one looks
	// keys up.
	reservedSessions = 2

	maxAttempts = 3
	// retryDelay is the wait before the third attempt. The second is at once.
	retryDelay = 250 * time.Millisecond
	// rescanEvery limits how often a missing token costs the others a new login.
	rescanEvery = 2 * time.Second
	exclusive   = math.MaxInt64
)

// Config holds the settings of a [Module].
type Config struct {
	// Path is the absolute path of the vendor's library.
	Path string
	// InitArgs, unless it is empty, is passed to C_Initialize in pReserved.
	InitArgs string
	// MaxSessions limits the sessions on each token. It is 3 or more, or 0 for 8.
	MaxSessions int
	// StateDir is where a refused PIN is noted for the next process, so that it
	// does not try it again. If it is empty, only this Module remembers.
	StateDir string
}

// A Module is a PKCS#11 library and its tokens. It is safe for concurrent use.
type Module struct {
	config Config
	pins   pinGuard // used under the loading lock

	// gate is a read-write lock that honours contexts. Calls share it, and
	// closing the connections takes all of it. It guards epoch and closed.
	gate   *semaphore.Weighted
	epoch  int // counts the times that the connections were closed
	closed bool

	mu sync.Mutex
	// conns has nil for a token that was connected once and is not now.
	conns map[login]*conn
	// rescanned is when the connections were last closed to look for a token.
	rescanned time.Time
}

// A login is a token and the source of its PIN.
type login struct {
	token     Token
	pinSource string
}

// NewModule checks config. It loads nothing until a key is needed.
func NewModule(config Config) (*Module, error) {
	if !filepath.IsAbs(config.Path) {
		return nil, invalid("module must be an absolute path, not %q", config.Path).WithSetting("module").
			WithHint("set module to the full path of the vendor's PKCS#11 library")
	}
	config.MaxSessions = cmp.Or(config.MaxSessions, defaultSessions)
	if config.MaxSessions <= reservedSessions {
		return nil, invalid("max_sessions must be %d or more", reservedSessions+1).WithSetting("max_sessions").
			WithHint("one session holds the login, one looks keys up, and at least one more must be free to sign")
	}
	return &Module{
		config: config,
		pins:   pinGuard{dir: config.StateDir, notes: map[credential]string{}},
		gate:   semaphore.NewWeighted(exclusive),
		conns:  map[login]*conn{},
	}, nil
}

// Close waits for running calls, logs out and unloads the library.
func (m *Module) Close() error {
	if err := m.gate.Acquire(context.Background(), exclusive); err != nil {
		return err
	}
	defer m.gate.Release(exclusive)
	m.closed = true
	return m.disconnect(context.Background())
}

// do runs f on a connection to u's token, and again on a new one if the token
// was lost.
func (m *Module) do(ctx context.Context, u URI, f func(*conn) error) error {
	if u.Label == "" && u.ID == "" {
		return invalid("the key has neither a label nor an ID to select it by")
	}
	for attempt := 1; ; attempt++ {
		epoch, err := m.try(ctx, login{u.Token, u.PINSource}, f)
		if err == nil || attempt == maxAttempts {
			return err
		}
		switch {
		case errors.Is(err, errLost), errors.Is(err, errNoToken) && m.claimRescan():
			if m.reset(ctx, epoch) != nil {
				return err
			}
		case !errors.Is(err, errAway):
			return err
		}
		select {
		case <-time.After(time.Duration(attempt-1) * retryDelay):
		case <-ctx.Done():
			return err
		}
	}
}

// claimRescan reports whether the caller should close all connections to look
// for a missing token. SoftHSM and others list their tokens only when they are
// initialised, which cannot happen while a connection to any token is open.
func (m *Module) claimRescan() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.rescanned) < rescanEvery {
		return false
	}
	for _, c := range m.conns {
		if c != nil {
			m.rescanned = time.Now()
			return true
		}
	}
	return false
}

func (m *Module) try(ctx context.Context, l login, f func(*conn) error) (epoch int, err error) {
	if err := acquire(ctx, m.gate, 1); err != nil {
		return 0, err
	}
	defer m.gate.Release(1)
	if m.closed {
		return 0, interceptor.Errorf(interceptor.Unavailable, "the PKCS#11 module is closed")
	}
	c, err := m.connection(ctx, l)
	if err != nil {
		return m.epoch, err
	}
	return m.epoch, f(c)
}

func (m *Module) connection(ctx context.Context, l login) (*conn, error) {
	if c, _ := m.existing(l); c != nil {
		return c, nil
	}
	if err := acquire(ctx, loading, 1); err != nil {
		return nil, err
	}
	defer loading.Release(1)
	c, seen := m.existing(l)
	if c != nil {
		return c, nil
	}
	done, err := lockSoftHSM(ctx, m.config.Path)
	if err != nil {
		return nil, err
	}
	defer done()
	c, err = connect(m.config, l, &m.pins)
	if seen && interceptor.KindOf(err) == interceptor.NotFound {
		return nil, interceptor.Errorf(interceptor.Unavailable, "%w: %w", errAway, err).WithHint(checkDevice)
	} else if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns[l] = c
	return c, nil
}

func (m *Module) existing(l login) (c *conn, seen bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, seen = m.conns[l]
	return c, seen
}

// reset closes the connections of the given epoch, unless another call has.
// It closes those to every token, because only then is the library initialised
// again, and some need that after a failover.
func (m *Module) reset(ctx context.Context, epoch int) error {
	if err := acquire(ctx, m.gate, exclusive); err != nil {
		return err
	}
	defer m.gate.Release(exclusive)
	if m.epoch != epoch {
		return nil
	}
	return m.disconnect(ctx)
}

// disconnect needs the whole gate.
func (m *Module) disconnect(ctx context.Context) error {
	if err := acquire(ctx, loading, 1); err != nil {
		return err
	}
	defer loading.Release(1)
	m.epoch++
	var open []*conn
	m.mu.Lock()
	for l, c := range m.conns {
		if c != nil {
			open = append(open, c)
			m.conns[l] = nil
		}
	}
	m.mu.Unlock()
	var err error
	for _, c := range open {
		err = errors.Join(err, c.close())
	}
	return err
}

func acquire(ctx context.Context, s *semaphore.Weighted, n int64) error {
	if err := s.Acquire(ctx, n); err != nil {
		return interceptor.Errorf(interceptor.Unavailable, "waiting for the token: %w", err)
	}
	return nil
}
