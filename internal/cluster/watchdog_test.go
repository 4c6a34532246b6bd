package cluster

import (
	"runtime"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

func TestCacheWhoseSubscriberHangsIsReportedStuck(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	s := &Shared{clock: clock, caches: map[kind]*cache{}}
	pods := s.acquire(typedKinds[0])
	pods.store.delivery.Lock()
	if stuck := s.Stuck(); stuck != "" {
		t.Fatalf("%s counts as stuck at once", stuck)
	}
	clock.Step(2 * longestDelivery)
	if stuck := s.Stuck(); stuck != "pods" {
		t.Fatalf("got %q, want pods", stuck)
	}
	pods.store.delivery.Unlock()
	for s.Stuck() != "" {
		runtime.Gosched()
	}
}
