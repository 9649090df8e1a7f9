package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/sealhost/sealhost/interceptor"
)

// Each running replica keeps a row in sealhost.derived up to date, under the volume
// -1. With those, a process can wait until all of them have seen what it wrote.
const (
	// A replica that has been silent for forgottenAfter is not waited for. Nor is one
	// that has no session, and stays silent for goneAfter more.
	forgottenAfter = time.Minute
	goneAfter      = 4 * time.Second
	replicaTimeout = 10 * time.Second
	replicaPoll    = 50 * time.Millisecond
)

// A replica is a row's data. Its times are the database's.
type replica struct {
	// Heard is when it last began to look at the record, and Seen when it last did
	// so with success.
	Heard   time.Time `json:"heard,omitzero"`
	Seen    time.Time `json:"seen,omitzero"`
	Session int32     `json:"session,omitzero"`
}

type presence struct {
	mu   sync.Mutex
	name string // empty while it has no row
	row  replica
}

// Attend runs look, which must read and remember the record's revocations, and lets
// [Store.AwaitReplicas] know. A process that signs for long calls it every second.
func (s *Store) Attend(ctx context.Context, look func() error) error {
	var now time.Time
	var session int32
	var stamp string
	err := s.db.get(ctx, `SELECT clock_timestamp(), pg_backend_pid(), sealhost.keys_stamp()`).
		into(&now, &session, &stamp)
	if err != nil {
		return err
	}
	s.keyrings.expect(stamp)
	p := &s.presence
	if !p.mu.TryLock() {
		return look()
	}
	defer p.mu.Unlock()
	p.row.Heard, p.row.Session = now, session
	if p.name == "" { // from now on it is waited for, so the look misses nothing
		machine, _ := os.Hostname()
		p.name = fmt.Sprintf("process %d on %s (%.6s)", os.Getpid(), machine, strings.ToLower(rand.Text()))
		// It takes over the row of one that has left, since none can be deleted.
		_ = s.db.exec(ctx, `UPDATE sealhost.derived SET name = $1 FROM set_config('synchronous_commit', 'off', true)
			WHERE (volume, name) IN (SELECT volume, name FROM sealhost.derived
				WHERE volume = -1 AND data = '{}' LIMIT 1 FOR UPDATE SKIP LOCKED)`, p.name)
		_ = s.announce(ctx) // a database that takes no row takes no entry either
	}
	if err = look(); err == nil {
		p.row.Seen = now
	}
	_ = s.announce(ctx)
	return err
}

// announce waits for no disk and no standby, since a row that is lost comes again.
func (s *Store) announce(ctx context.Context) error {
	data, err := json.Marshal(s.presence.row)
	if err != nil {
		return err
	}
	return s.db.exec(ctx, `INSERT INTO sealhost.derived (volume, name, data)
		SELECT -1, $1, $2 FROM set_config('synchronous_commit', 'off', true)
		ON CONFLICT (volume, name) DO UPDATE SET data = excluded.data`, s.presence.name, data)
}

func (s *Store) leave() {
	if !s.presence.mu.TryLock() {
		return // closing does not wait for a database that hangs
	}
	defer s.presence.mu.Unlock()
	if s.presence.name != "" {
		ctx, cancel := context.WithTimeout(context.Background(), closePatience)
		defer cancel()
		s.presence.row = replica{}
		_ = s.announce(ctx) // or others find that its session is gone
	}
}

// AwaitReplicas returns once each running replica has looked at the record since the call.
func (s *Store) AwaitReplicas(ctx context.Context) error {
	var since time.Time
	if err := s.db.get(ctx, `SELECT clock_timestamp()`).into(&since); err != nil {
		return err
	}
	for start := time.Now(); ; time.Sleep(replicaPoll) {
		behind, err := s.replicasBehind(ctx, since, time.Since(start) > goneAfter)
		switch {
		case err != nil || len(behind) == 0:
			return err
		case time.Since(start) > replicaTimeout:
			return interceptor.Errorf(interceptor.Unavailable, "a replica does not answer: %s",
				strings.Join(behind, ", ")).
				WithHint("end it, or mend its link to the database; then run the command again")
		}
	}
}

func (s *Store) replicasBehind(ctx context.Context, since time.Time, onlyConnected bool) (behind []string, err error) {
	var names []string
	var rows [][]byte
	var sessions []int32
	err = s.db.get(ctx, `SELECT array_agg(name), array_agg(data), (SELECT array_agg(pid) FROM pg_stat_activity)
		FROM sealhost.derived WHERE volume = -1 AND data <> '{}'`).into(&names, &rows, &sessions)
	for i, name := range names {
		var r replica
		if json.Unmarshal(rows[i], &r) != nil || !r.Seen.Before(since) || since.Sub(r.Heard) > forgottenAfter {
			continue
		}
		if !onlyConnected || r.Heard.After(since) || slices.Contains(sessions, r.Session) {
			behind = append(behind, name)
		}
	}
	return behind, err
}
