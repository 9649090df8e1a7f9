// Package tree indexes a journal: as an RFC 6962 tree, and by time and by key.
package tree

import "golang.org/x/mod/sumdb/tlog"

// A Stack computes the root of a growing tree in logarithmic memory.
type Stack struct {
	size  int64
	peaks []tlog.Hash // the roots of the full subtrees, largest first
}

// Push adds a leaf, or the root of a subtree as large as all others pushed.
func (s *Stack) Push(h tlog.Hash) {
	for n := s.size; n&1 == 1; n >>= 1 {
		last := len(s.peaks) - 1
		h, s.peaks = tlog.NodeHash(s.peaks[last], h), s.peaks[:last]
	}
	s.peaks = append(s.peaks, h)
	s.size++
}

// Root returns the root of what was pushed, which must be something.
func (s *Stack) Root() tlog.Hash {
	root := s.peaks[len(s.peaks)-1]
	for i := len(s.peaks) - 2; i >= 0; i-- {
		root = tlog.NodeHash(s.peaks[i], root)
	}
	return root
}

func rootOf(hashes []tlog.Hash) tlog.Hash {
	var s Stack
	for _, h := range hashes {
		s.Push(h)
	}
	return s.Root()
}
