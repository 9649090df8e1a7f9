package disk

import "math"

// OpenFileLimit returns how many files the process may have open.
func OpenFileLimit() int { return math.MaxInt32 }
