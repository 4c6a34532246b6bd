package cluster

import (
	"sync"
	"time"
)

// longestDelivery is how long a cache may take over one change before it counts as stuck.
const longestDelivery = time.Minute

// watchdog tries the locks that every change must pass. That costs the changes nothing.
type watchdog struct {
	mu     sync.Mutex
	trying *cache // nil between rounds
	since  time.Time
}

// Stuck names a cache that takes in no more changes, though the server may be sending them, or returns "".
func (s *Shared) Stuck() string {
	w := &s.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.trying != nil {
		if s.clock.Since(w.since) > longestDelivery {
			return w.trying.kind.String()
		}
		return ""
	}
	try := func(c *cache) { w.trying, w.since = c, s.clock.Now() }
	caches := s.running()
	if len(caches) == 0 {
		return ""
	}
	try(caches[0])
	go func() {
		for i, c := range caches {
			c.store.withProgress(func(*progress) {})
			w.mu.Lock()
			if w.trying = nil; i+1 < len(caches) {
				try(caches[i+1])
			}
			w.mu.Unlock()
		}
	}()
	return ""
}
