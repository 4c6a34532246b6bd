// Package engine runs controllers. A controller declares what it watches and
// one reconcile function; the engine supplies the queue, workers, retries,
// timers and read-your-writes. docs/developing/architecture.md lists its promises.
package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
)

// Controller is a declared controller. It runs once, for one term.
type Controller interface {
	// Run waits for the controller's caches, and works until ctx ends.
	Run(ctx context.Context)
}

// Key is a unit of work. Tenants take turns.
type Key interface {
	comparable
	fmt.Stringer
	Tenant() string
}

// Spec declares a controller that reconciles the objects of one resource.
type Spec[T cluster.Object] struct {
	// Name is upstream's name for the work queue, as its metrics show it.
	Name string
	// Subsystem, if set, begins the name under which upstream counts the reconciles that it puts off for a stale cache.
	Subsystem string
	For       cluster.Source[T]
	// Only, if set, picks the objects to reconcile. The rest cost nothing, and count as gone.
	Only func(T) bool
	// Changed, if set, says whether an update of the object calls for a reconcile.
	Changed func(old, updated T) bool
	Watches []Watch
	Workers int
	// Resync is the longest time between two reconciles of an object. Zero
	// means the manager's resync period.
	Resync    time.Duration
	Reconcile func(context.Context, T) Result
	// Gone, if set, reconciles a key whose object is not in the cache.
	Gone func(context.Context, cluster.Key) Result
	// Explain, if set, gives inspect what is too costly to work out on each reconcile. It only reads caches.
	Explain func(T) []Result
}

// KeySpec declares a controller whose unit of work is not one object. It has
// no resync: a key that needs one returns a Result with After.
type KeySpec[K Key] struct {
	Name      string
	Watches   []WatchOf[K]
	Workers   int
	Reconcile func(context.Context, K) Result
	// About, if set, lets inspect find the keys that bear on an object.
	About Subject[K]
}

// New declares a controller over the objects of one resource.
func New[T cluster.Object](c *cluster.Cluster, spec Spec[T]) Controller {
	wanted := spec.wants
	l := newLoop(c, spec.Name, spec.Workers, append([]Watch{spec.ownWatch()}, spec.Watches...))
	l.subsystem = spec.Subsystem
	l.subject = About(spec.For, wanted, func(o T) []cluster.Key { return []cluster.Key{cluster.KeyOf(o)} })
	if spec.Explain != nil {
		l.subject.explain = func(key cluster.Key) []Result {
			o, _ := spec.For.Get(key)
			return spec.Explain(o)
		}
	}
	l.resync = l.access.Shared.ResyncPeriod
	if spec.Resync > 0 {
		l.resync = func() time.Duration { return shortened(spec.Resync) }
	}
	l.identify = func(key cluster.Key) types.UID {
		if o, found := spec.For.Get(key); found && wanted(o) {
			return o.GetUID()
		}
		return ""
	}
	l.reconcile = func(ctx context.Context, key cluster.Key, uid types.UID) Result {
		o, found := spec.For.Get(key)
		found = found && wanted(o)
		switch {
		case found && o.GetUID() == uid:
			cluster.Reconciling(ctx, o)
			return spec.Reconcile(ctx, o)
		case !found && spec.Gone != nil:
			return spec.Gone(ctx, key)
		default:
			return Done() // if it has just been replaced, that change has queued the key again
		}
	}
	return l
}

func (spec Spec[T]) wants(o T) bool { return !isNil(o) && (spec.Only == nil || spec.Only(o)) }

// ownWatch queues the objects themselves. If all are wanted, their names are all that it reads at the start.
func (spec Spec[T]) ownWatch() Watch {
	view, cached := spec.For.(interface {
		MetadataSource() cluster.Source[cluster.Object]
	})
	if !cached || spec.Only != nil {
		return Changes(spec.For, spec.ownKeys)
	}
	return Changes(view.MetadataSource(), func(change cluster.Change[cluster.Object]) []cluster.Key {
		if change.Old == nil {
			return []cluster.Key{cluster.KeyOf(change.New)}
		}
		return spec.ownKeys(cluster.As[T](change))
	})
}

func (spec Spec[T]) ownKeys(change cluster.Change[T]) []cluster.Key {
	was, is := spec.wants(change.Old), spec.wants(change.New)
	switch {
	case was && is && spec.Changed != nil && !spec.Changed(change.Old, change.New):
		return nil
	case is:
		return []cluster.Key{cluster.KeyOf(change.New)}
	case was:
		return []cluster.Key{cluster.KeyOf(change.Old)}
	default:
		return nil
	}
}

// NewKeyed declares a controller over keys of its own.
func NewKeyed[K Key](c *cluster.Cluster, spec KeySpec[K]) Controller {
	l := newLoop(c, spec.Name, spec.Workers, spec.Watches)
	l.subject = spec.About
	l.reconcile = func(ctx context.Context, key K, _ types.UID) Result { return spec.Reconcile(ctx, key) }
	return l
}

// Group runs several controllers as one.
func Group(controllers ...Controller) Controller { return group(controllers) }

type group []Controller

func (g group) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, controller := range g {
		running.Go(func() { controller.Run(ctx) })
	}
	running.Wait()
}

func isNil[T cluster.Object](o T) bool {
	var zero T
	return cluster.Object(o) == cluster.Object(zero)
}
