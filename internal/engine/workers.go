package engine

import (
	"context"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

const (
	// slowAfter is how long a reconcile keeps its worker.
	slowAfter = time.Second
	// mostAside bounds the slow reconciles of one queue. Past it they keep their workers.
	mostAside = 256
)

// workers bounds how many reconciles run at once. A slow one steps aside: it
// goes on, but no longer counts.
type workers struct {
	clock       clock.WithDelayedExecution
	busy, aside chan struct{}
}

func newWorkers(n int, clock clock.WithDelayedExecution) *workers {
	return &workers{clock: clock, busy: make(chan struct{}, max(n, 1)), aside: make(chan struct{}, mostAside)}
}

func (w *workers) acquire(ctx context.Context) bool {
	select {
	case w.busy <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// run does the job on an acquired worker.
func (w *workers) run(job func(stepAside func())) {
	var mu sync.Mutex
	holding := w.busy
	stepAside := func() {
		mu.Lock()
		defer mu.Unlock()
		if holding != w.busy {
			return
		}
		select {
		case w.aside <- struct{}{}:
			<-w.busy
			holding = w.aside
		default:
		}
	}
	timer := w.clock.AfterFunc(slowAfter, stepAside)
	job(stepAside)
	timer.Stop()
	mu.Lock()
	defer mu.Unlock()
	<-holding
	holding = nil
}
