package supervisor

import (
	"slices"
	"sync"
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
)

func (m method) needsBackEnd() bool { return m >= sign }

// misses has the method of each timeout of one process.
type misses struct {
	mu       sync.Mutex
	timeouts []method
	last     time.Time
}

// add counts the timeout of a call that began at start, and returns the total.
// Calls that waited side by side count as one.
func (s *misses) add(m method, start time.Time) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !start.Before(s.last) {
		s.last, s.timeouts = time.Now(), append(s.timeouts, m)
	}
	return len(s.timeouts)
}

// answered forgets the timeouts that an answer to m makes up for. An answer
// from the back end makes up for all. One that may come from memory makes up
// only for its own method: a CanSign says nothing of a Sign that is stuck.
func (s *misses) answered(m method) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timeouts = slices.DeleteFunc(s.timeouts, func(missed method) bool { return m.needsBackEnd() || missed == m })
}
