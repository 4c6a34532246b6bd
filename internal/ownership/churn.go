package ownership

import "time"

const (
	// freeRounds allows for dependents that someone relabels just as fast as they are replaced.
	freeRounds   = 3
	firstPause   = time.Second
	longestPause = 5 * time.Minute
)

// churn notices an owner that releases dependents again and again without
// having lost or gained any. Admission then changes their labels as they are
// made, and nothing else would slow the making of orphans. D keeps the
// relations of one owner apart.
type churn[D any] struct {
	generation int64
	owned      int
	rounds     int
	until      time.Time
}

// observe starts afresh if anything has moved.
func (c *churn[D]) observe(generation int64, owned int, now time.Time) {
	if generation != c.generation || owned != c.owned || now.Sub(c.until) > 2*longestPause {
		*c = churn[D]{generation: generation, owned: owned, until: now}
	}
}

// released notes that the owner is rid of all its strays.
func (c *churn[D]) released(now time.Time) {
	if c.rounds, c.until = c.rounds+1, now; c.rounds >= freeRounds {
		c.until = now.Add(min(firstPause<<min(c.rounds-freeRounds, 10), longestPause))
	}
}
