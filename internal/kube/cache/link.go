package cache

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/store"
	"github.com/trimtab/controller-manager/internal/kube/transport"
)

const (
	// A watch that ends this close to its timeout has run its course.
	timeoutSlack = 2 * time.Second
	// One that ends this soon with no news was refused: a 410 comes as its only event.
	refusalTime = time.Second
	// shortGap is how long a watch may be down without heartbeats counting as unseen.
	shortGap = time.Second
)

// link is whether a cache follows the server. A cache that has missed something
// guards creates and deletes as that of a new leader does.
type link struct {
	// Down is unsettled from a break until the cache is listed or watched again.
	Down kube.Latch

	// Run counts the breaks. It changes under the lock.
	Run atomic.Uint64

	mu      sync.Mutex
	restore func() // nil while it is up
	// behind is true of a resumed watch. Floor, once known, is a version at which it has caught up.
	behind bool
	floor  kube.Version

	// Only the reflector uses these. Loss is the last loss of contact that the store is known to have come through.
	loss uint64
	// refused is true from a watch that ended at once and without news, until the list that should follow.
	refused bool
}

// interrupt notes that the cache may be missing changes.
func (c *Cache) interrupt() {
	l := &c.Link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.restore == nil && c.isSynced() {
		l.restore, l.behind, l.floor = l.Down.Hold(), true, 0
		l.Run.Add(1)
	}
}

// connected notes that the cache follows the server again. After a list it has missed nothing.
func (l *link) connected(listed bool) {
	l.mu.Lock()
	restore := l.restore
	l.restore, l.behind = nil, l.behind && !listed
	l.mu.Unlock()
	if restore != nil {
		restore()
	}
}

func (l *link) State() (run uint64, up bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Run.Load(), l.restore == nil
}

// Saw takes in the version of a consistent list that began during the run.
func (l *link) Saw(run uint64, version kube.Version) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Run.Load() == run && l.floor == 0 {
		l.floor = version
	}
}

// CaughtUp reports whether the cache shows all that happened up to the end of its last break.
func (c *Cache) CaughtUp() bool {
	l := &c.Link
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.restore == nil && (!l.behind || l.floor > 0 && c.Store.Reached() >= l.floor)
}

// cutOff notes a break that a restore could hide behind. The watch of an
// aggregated API or a CRD may break all day, and says nothing about the rest.
func (c *Cache) cutOff() {
	if c.interrupt(); c.Kind.BuiltIn() && c.isSynced() {
		c.set.Doubt()
	}
}

// statusOf returns the code with which the server refused a request, if it answered at all.
func statusOf(err error) (code int32, answered bool) {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return 0, false
	}
	return status.Status().Code, true
}

// requestFailed takes in a list or watch that was not answered as asked.
func (c *Cache) requestFailed(err error) {
	switch code, answered := statusOf(err); {
	case transport.IsExpired(err): // a list follows
	case !answered || code >= http.StatusBadGateway:
		c.cutOff()
	default:
		c.interrupt()
	}
}

// awaitContact returns once the server's history is not in doubt.
func (c *Cache) awaitContact(ctx context.Context) (assurance, error) {
	contact := c.set.contact
	if a, sure := contact.state(); sure {
		return a, nil
	}
	c.interrupt()
	defer c.set.Clock.AfterFunc(shortGap, c.blind).Stop()
	return contact.await(ctx)
}

// resumePoint returns from where a watch misses nothing, given that contact has been lost since the
// cache last heard. A bookmark may be from a lost history even if no change is.
func (c *Cache) resumePoint(a assurance) (from kube.Version, possible bool) {
	c.Store.WithProgress(func(p *store.Progress) { from, possible = min(p.Version(), a.through), p.LastChange <= a.through })
	return from, possible && from > 0
}

// observed is a watch that tells its cache how it ended.
type observed struct {
	watch.Interface
	ended func()
}

func (o observed) Stop() {
	o.Interface.Stop()
	o.ended()
}

func (c *Cache) observe(ctx context.Context, w watch.Interface, timeout time.Duration) watch.Interface {
	began, from := c.set.Clock.Now(), c.Store.Reached()
	return observed{Interface: w, ended: sync.OnceFunc(func() {
		switch lasted := c.set.Clock.Since(began); {
		case ctx.Err() != nil:
		case (lasted - timeout).Abs() < timeoutSlack:
			if a, sure := c.set.contact.state(); sure {
				c.Link.loss = a.loss // it ran unbroken, whatever other watches did
			}
		case lasted < refusalTime && c.Store.Reached() == from:
			c.Link.refused = true
			c.interrupt()
		default:
			c.cutOff()
		}
	})}
}
