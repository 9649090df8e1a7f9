package disk

import (
	"os"
	"sync"
)

// A Flusher makes many small files durable for the price of a few: those that wait together share one
// flush of their file system, where the system has that. The zero value is ready.
type Flusher struct {
	running sync.Mutex
	// next has, for each file system, the flush that has not begun yet.
	next sync.Map
}

// Sync is like [os.File.Sync].
func (s *Flusher) Sync(f *os.File) error {
	if s == nil {
		return f.Sync()
	}
	device, flush := fileSystemOf(f)
	if flush == nil {
		return f.Sync()
	}
	// Whoever runs it is waiting too, so the file that it names is still open.
	shared, _ := s.next.LoadOrStore(device, sync.OnceValue(func() error {
		s.running.Lock()
		defer s.running.Unlock()
		s.next.Delete(device)
		return flush()
	}))
	return shared.(func() error)()
}
