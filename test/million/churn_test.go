//go:build bench

package million

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pause is the least time between two changes of one pod.
const pause = 2 * time.Second

// stories are what happens to pods, in turn. Of every 24 changes, 12 leave a pod's stage alone, 6 flip
// its readiness, and 6 replace it: two to delete it, the manager's create, and three to start the new one.
var (
	stories = slices.Concat(slices.Repeat([][]stage{{ready}, {ready}, {ready}, {ready}, {unready, ready}}, 3), [][]stage{{terminating, gone}})
	startUp = []stage{scheduled, unready, ready}
)

// story is a pod with the stages that are ahead of it.
type story struct {
	pod   pod
	ahead []stage
	due   time.Time
}

// change is one that the pod's EndpointSlice has yet to show.
type change struct {
	pod pod
	at  time.Time
}

// lag is how long the change that was made at a time took to reach its slice.
type lag struct {
	at   time.Time
	took time.Duration
}

// churn plays kubelets, the scheduler and users.
type churn struct {
	*cluster
	mu        sync.Mutex
	untouched []int // pods, in a random order
	underway  []story
	unshown   map[app][]change
	lags      []lag

	changes, deleted, created int
}

func newChurn(c *cluster) *churn {
	ch := &churn{cluster: c, untouched: rand.New(rand.NewPCG(1, 1)).Perm(c.pods), unshown: map[app][]change{}}
	c.collection("pods").written, c.collection("endpointslices").written = ch.podCreated, ch.sliceWritten
	return ch
}

// run makes so many changes a second, whether or not the manager keeps up, and returns how many there were.
func (c *churn) run(ctx context.Context, rate int, length time.Duration) int {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	before := c.made()
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < length; <-ticker.C {
		c.advance(before + int(time.Since(began).Seconds()*float64(rate)))
	}
	return c.made() - before
}

func (c *churn) made() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changes
}

// advance goes on with the stories that are due, and begins new ones until there have been so many changes.
func (c *churn) advance(changes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.underway) > 0 && time.Now().After(c.underway[0].due) {
		s := c.underway[0]
		c.underway = c.underway[1:]
		// A change that undid an unshown one would hide its lag.
		if !slices.ContainsFunc(c.unshown[s.pod.app], func(other change) bool { return other.pod.name == s.pod.name }) {
			s = c.step(s)
		}
		c.resume(s)
	}
	for ; c.changes < changes; c.untouched = c.untouched[1:] {
		if len(c.untouched) == 0 {
			c.fail(errors.New("every pod has had its turn; lower -rates or -churn"))
			return
		}
		c.resume(c.step(story{pod: c.pod(c.untouched[0]), ahead: stories[len(c.untouched)%len(stories)]}))
	}
}

func (c *churn) resume(s story) {
	if s.due = time.Now().Add(pause); len(s.ahead) > 0 {
		c.underway = append(c.underway, s)
	}
}

func (c *churn) step(s story) story {
	p, next := s.pod, s.ahead[0]
	if next == p.stage {
		p.restarts++
	} else if p.stage, p.changed = next, metav1.Now(); next != scheduled {
		c.unshown[p.app] = append(c.unshown[p.app], change{pod: p, at: time.Now()})
	}
	if c.changes++; next == gone {
		c.deleted++
		c.collection("pods").put(p.key(), nil)
	} else {
		c.collection("pods").put(p.key(), p.object)
	}
	return story{pod: p, ahead: s.ahead[1:]}
}

func (c *churn) podCreated(o *opaque) {
	c.mu.Lock()
	defer c.mu.Unlock()
	number := c.pods + c.created
	c.created, c.changes = c.created+1, c.changes+1
	c.resume(story{ahead: startUp, pod: pod{
		app: appOf(o.Name), node: node(number % c.nodes), number: number, name: o.Name, uid: o.UID, stage: gone, created: o.CreationTimestamp,
	}})
}

func (c *churn) sliceWritten(o *opaque) {
	var slice discoveryv1.EndpointSlice
	if err := slice.Unmarshal(o.rest); err != nil {
		c.fail(err)
	}
	now, a := time.Now(), appOf(o.Name)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unshown[a] = slices.DeleteFunc(c.unshown[a], func(ch change) bool {
		shown := stageIn(&slice, ch.pod.name) == ch.pod.stage
		if shown {
			c.lags = append(c.lags, lag{at: ch.at, took: now.Sub(ch.at)})
		}
		return shown
	})
	if len(c.unshown[a]) == 0 {
		delete(c.unshown, a)
	}
}

func stageIn(slice *discoveryv1.EndpointSlice, pod string) stage {
	switch i := slices.IndexFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.TargetRef.Name == pod }); {
	case i < 0:
		return gone
	case *slice.Endpoints[i].Conditions.Terminating:
		return terminating
	case *slice.Endpoints[i].Conditions.Ready:
		return ready
	default:
		return unready
	}
}

// over reports whether every story has ended, slices show that, and each deleted pod was replaced once.
func (c *churn) over() bool {
	c.advance(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.underway) == 0 && len(c.unshown) == 0 && c.created == c.deleted
}

// lagOf returns a quantile for the changes between two times, in milliseconds.
func (c *churn) lagOf(quantile float64, from, to time.Time) float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	var took []time.Duration
	for _, l := range c.lags {
		if l.at.After(from) && l.at.Before(to) {
			took = append(took, l.took)
		}
	}
	if len(took) == 0 {
		c.fail(errors.New("too few changes reached a slice; raise -rates or -churn"))
		return 0
	}
	slices.Sort(took)
	return took[int(quantile*float64(len(took)))].Seconds() * 1000
}
