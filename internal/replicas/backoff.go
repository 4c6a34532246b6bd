package replicas

import (
	"cmp"
	"context"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

const (
	firstPause   = time.Second
	longestPause = 5 * time.Minute
	// calmAfter is how long without a failure starts the pauses from the beginning.
	calmAfter = 2 * longestPause
)

// Backoff slows the replacement of pods that fail on arrival. Nothing else
// would: there is no client rate limit by default. Keep one in engine.Memory
// for each owner; its zero value is ready.
type Backoff struct {
	counted map[types.UID]bool
	pause   time.Duration
	until   time.Time
	// retried is true once pods were made after the last pause began. Only their
	// failure lengthens the pause, however slowly news of one batch comes in.
	retried bool
	// trial holds the pods that have yet to start, so that we notice when one does.
	trial   map[types.UID]bool
	culprit *cluster.Pod
}

// Observe takes in the owner's pods, ended and terminating ones too.
func (b *Backoff) Observe(pods []*cluster.Pod, now time.Time) {
	var counted, trial map[types.UID]bool
	var fresh *cluster.Pod
	for _, pod := range pods {
		switch {
		case failedOnArrival(pod):
			if counted = added(counted, pod.UID); !b.counted[pod.UID] {
				fresh = pod
			}
		case b.pause == 0:
		case pod.Ran && b.trial[pod.UID]:
			b.pause, b.until = 0, time.Time{} // replacements work again
		case !pod.Ran && pod.Active():
			trial = added(trial, pod.UID)
		}
	}
	b.counted, b.trial = counted, trial
	if now.Sub(b.until) > calmAfter {
		b.pause = 0
	}
	if fresh == nil || b.pause > 0 && !b.retried {
		return
	}
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	b.until, b.retried, b.culprit = now.Add(b.pause), false, fresh
}

// Left returns how much longer pods must not be made. When that is zero, the
// caller is taken to make some.
func (b *Backoff) Left(now time.Time) time.Duration {
	left := max(b.until.Sub(now), 0)
	b.retried = b.retried || left == 0
	return left
}

// Hold is Left for a reconcile that is about to make pods: if it must not, it
// says why, on the owner and in the result.
func (b *Backoff) Hold(ctx context.Context, c *cluster.Cluster, owner cluster.Object) (_ engine.Result, held bool) {
	left := b.Left(c.Clock().Now())
	if left == 0 {
		return engine.Done(), false
	}
	result := engine.Waiting(b.culprit, "pod %s failed before it ran (%s); replacements are held back for %v", b.culprit.Name, Cause(b.culprit), b.pause)
	if announced := engine.Memory[announcedPause](ctx); !announced.until.Equal(b.until) {
		announced.until = b.until
		c.Warningf(ctx, owner, "FailedPodBackOff", "%s", result.Reason)
	}
	return result.After(left), true
}

type announcedPause struct{ until time.Time }

// failedOnArrival is true of a pod that its node refused, or that was evicted before it started.
func failedOnArrival(pod *cluster.Pod) bool {
	if pod.Ran {
		return false
	}
	if pod.Terminating() {
		// A kubelet also fails a pending pod that someone simply deleted.
		disruption := pod.Condition(v1.DisruptionTarget)
		return disruption != nil && disruption.Status == v1.ConditionTrue && disruption.Reason != "EvictionByEvictionAPI" ||
			pod.Phase == v1.PodFailed && pod.Details.Reason != ""
	}
	return pod.Phase == v1.PodFailed
}

// Cause says why the pod failed or was evicted.
func Cause(pod *cluster.Pod) string {
	reason, message := pod.Details.Reason, pod.Details.Message
	if disruption := pod.Condition(v1.DisruptionTarget); reason == "" && disruption != nil {
		reason, message = disruption.Reason, disruption.Message
	}
	return cmp.Or(strings.Trim(reason+": "+message, ": "), "no reason given")
}

func added(set map[types.UID]bool, uid types.UID) map[types.UID]bool {
	if set == nil {
		set = map[types.UID]bool{}
	}
	set[uid] = true
	return set
}
