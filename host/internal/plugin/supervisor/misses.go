package supervisor

import (
	"sync"
	"sync/atomic"
	"time"
)

// maxMisses timeouts that no answer has made up for mean that a plugin is
// stuck, though it may still answer pings.
const maxMisses = 3

// A method is one of the calls that a plugin takes.
type method int

const (
	// A plugin may answer these from memory.
	ping method = iota
	canSign
	canVerify
	publicKey

	// These make its back end work.
	sign
	verify
	generateKey
	put
	list
	get

	methodCount
)

func (m method) needsBackEnd() bool { return m >= sign }

// misses counts the timeouts of one process, by method.
type misses struct {
	// total is the sum of byMethod. It is written under mu, and lets an answer
	// from a healthy plugin pass without the lock.
	total atomic.Int64

	mu       sync.Mutex
	byMethod [methodCount]int64
	last     time.Time
}

// add counts the timeout of a call that began at start, and returns the total.
// Calls that waited side by side count as one.
func (s *misses) add(m method, start time.Time) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if start.Before(s.last) {
		return s.total.Load()
	}
	s.last = time.Now()
	s.byMethod[m]++
	return s.total.Add(1)
}

// answered forgets the timeouts that an answer to m makes up for. An answer
// from the back end makes up for all. One that may come from memory makes up
// only for its own method: a CanSign says nothing of a Sign that is stuck.
func (s *misses) answered(m method) {
	if s.total.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.needsBackEnd() {
		clear(s.byMethod[:])
		s.total.Store(0)
		return
	}
	s.total.Add(-s.byMethod[m])
	s.byMethod[m] = 0
}
