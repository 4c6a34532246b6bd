package headroom

import "testing"

func TestHeadroomFollowsTheWork(t *testing.T) {
	const mib = 1 << 20
	var p pace
	for i, step := range []struct {
		live, allocated uint64
		percent         int
		ended           bool
	}{
		{0, 30 * mib, 300, false},
		{20 * mib, 30 * mib, 120, false},
		{96 * mib, 30 * mib, 40, false},
		{96 * mib, 5 * mib, 40, false},
		{96 * mib, 5 * mib, 40, false},
		{96 * mib, 5 * mib, 20, true},
		{96 * mib, 5 * mib, 20, false},
		{96 * mib, 6 * mib, 40, false},
		{96 * mib, 0, 40, false},
		{96 * mib, 0, 40, false},
		{2500 * mib, 20 * mib, 32, false},
		{8000 * mib, 800 * mib, 20, false},
	} {
		if percent, ended := p.next(step.live, step.allocated); percent != step.percent || ended != step.ended {
			t.Errorf("step %d: got %d%%, ended %v; want %+v", i, percent, ended, step)
		}
	}
}
