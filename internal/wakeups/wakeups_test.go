package wakeups

import (
	"testing"
	"time"
)

func TestOneCoreOnlyAfterALightSpellAndNeverAfterAHeavyPeriod(t *testing.T) {
	const ms = time.Millisecond
	var l load
	for i, step := range []struct {
		times         int
		used, elapsed time.Duration
		oneCore       bool
	}{
		{narrowAfter - 1, 0, period, false},
		{3, 300 * ms, period, true},
		{1, 400 * ms, 2 * period, true}, // a late tick is no load
		{1, 400 * ms, period, false},
		{narrowAfter - 1, 10 * ms, period, false},
		{1, 900 * ms, period, false},
		{narrowAfter - 1, 10 * ms, period, false},
		{1, 10 * ms, period, true},
	} {
		for range step.times {
			if got := l.oneCoreSuffices(step.used, step.elapsed); got != step.oneCore {
				t.Fatalf("step %d: got %v, want %+v", i, got, step)
			}
		}
	}
}
