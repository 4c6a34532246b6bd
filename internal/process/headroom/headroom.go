// Package headroom decides how much garbage may gather between collections:
// much in a burst of work, which saves CPU, and little at rest, which saves memory.
// At 20,000 pods it takes a fifth off the steady RSS.
package headroom

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	period = time.Second
	// restAfter is how many calm periods in a row end a burst.
	restAfter = 3
	// A period is calm if it allocates less than the live heap divided by calmShare, and less than mostInCalm.
	// The heartbeats of 100,000 nodes are over that: at rest, collecting them would take a core.
	calmShare, mostInCalm = 16, 8 << 20

	// What outlives a burst pins the pages of its garbage. At 20,000 pods, 65 took 4 MiB more at rest and 8 at the peak.
	restPercent, burstPercent = 20, 40
	// A small heap would be collected many times a second, and each time has a fixed cost.
	leastInBurst = 24 << 20
	// mostInBurst lets a million pods fit in 4 GiB.
	mostInBurst = 800 << 20
	// smallestHeap stands in for a smaller one, or one that has not been measured yet.
	smallestHeap = 8 << 20
)

// pace is the state of the decision. A process starts in a burst.
type pace struct{ calmPeriods int }

// next returns the collector's percentage, and whether a burst has just ended.
func (p *pace) next(live, allocated uint64) (percent int, ended bool) {
	live = max(live, smallestHeap)
	if p.calmPeriods++; allocated >= min(live/calmShare, mostInCalm) {
		p.calmPeriods = 0
	}
	if p.calmPeriods >= restAfter {
		return restPercent, p.calmPeriods == restAfter
	}
	return int(max(min(burstPercent, 100*mostInBurst/live), 100*leastInBurst/live, restPercent)), false //nolint:gosec // It is at most 300.
}

// Adjust sets the process's GOGC until ctx ends.
func Adjust(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var p pace
	var before uint64
	// The heap grows too fast during the first lists for a percentage that suits a small one.
	current := burstPercent
	debug.SetGCPercent(current)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		total := samples[1].Value.Uint64()
		percent, ended := p.next(samples[0].Value.Uint64(), total-before)
		if before = total; percent != current {
			current = percent
			debug.SetGCPercent(current)
		}
		if ended {
			debug.FreeOSMemory()
		}
	}
}
