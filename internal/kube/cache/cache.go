package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/sharedread"
	"github.com/trimtab/controller-manager/internal/kube/store"
)

var (
	// ErrNotServed marks a cache that waits for the server to offer its resource.
	ErrNotServed = errors.New("the server does not serve it")
	// ErrLoading marks a cache whose first list has neither failed nor ended.
	ErrLoading = errors.New("its first list is under way")
)

// Cache keeps a store in step with the server through one reflector.
type Cache struct {
	Kind      kube.Kind
	set       *Set
	Store     *store.Store
	Link      link
	Synced    chan struct{} // closed by the first list
	Tried     chan struct{} // closed by that, or by its failure
	markTried func()
	loading   sync.Once // the one list of a snapshot
	lists     sharedread.Group[[]kube.Object]
	// Unwatched marks a stand-in that stays empty.
	Unwatched bool

	// The Set's lock guards these.
	users int
	stop  context.CancelFunc

	mu           sync.Mutex
	listBegan    time.Time // of the list under way
	listedFrom   time.Time // the store reflects every write made before this
	watchedSince time.Time // zero while the watch is down
	failure      error
}

func (c *Cache) run(ctx context.Context) {
	// client-go's own back-off reaches 30 s, too long to stay blind after an outage.
	backoff := utilwait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Cap: 1600 * time.Millisecond, Steps: math.MaxInt32}
	quiet := klog.FromContext(ctx).V(2) // the reflector's routine lines are for debugging
	reflector := toolscache.NewReflectorWithOptions(source{Cache: c}, nil, sink{c},
		toolscache.ReflectorOptions{Name: c.Kind.String(), TypeDescription: c.Kind.String(), Backoff: &backoff, Logger: &quiet})
	// Not RunWithContext: it would log a missing API on every try.
	_ = backoff.DelayWithReset(c.set.Clock, time.Minute).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		_ = reflector.ListAndWatchWithContext(ctx) // source has noted the cause
		return false, nil
	})
	c.Store.WithProgress((*store.Progress).Stop)
}

// note records how the latest list or watch request went, and logs changes.
func (c *Cache) note(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.requestFailed(err)
	}
	if apierrors.IsNotFound(err) {
		err = ErrNotServed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err != nil:
		if c.failure == nil && ctx.Err() == nil {
			klog.FromContext(ctx).Info("Cannot watch a resource; trying until it works", "resource", c.Kind.String(), "cause", err.Error())
		}
		c.watchedSince = time.Time{}
		defer c.markTried()
	case c.watchedSince.IsZero():
		c.watchedSince = c.set.Clock.Now()
	}
	c.failure = err
}

func (c *Cache) blind() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchedSince = time.Time{}
}

func (c *Cache) isSynced() bool {
	select {
	case <-c.Synced:
		return true
	default:
		return false
	}
}

// Pending says why the cache has not synced, or returns nil.
func (c *Cache) Pending() error {
	if c.isSynced() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure != nil {
		return fmt.Errorf("waiting for %s: %w", c.Kind, c.failure)
	}
	return fmt.Errorf("waiting for %s: %w", c.Kind, ErrLoading)
}

// ListedSince reports whether the store reflects every write made before t.
func (c *Cache) ListedSince(t time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.listedFrom.IsZero() && !c.listedFrom.Before(t)
}

// source is the reflector's way to the server.
type source struct {
	*Cache
	toolscache.ListerWatcher // never called: the reflector prefers the methods with a context
}

// IsWatchListSemanticsUnSupported keeps the reflector to paged lists, which are quicker, and which all servers have.
func (source) IsWatchListSemanticsUnSupported() bool { return true }

// listed carries a whole shrunk list through the reflector as its only item.
type listed struct {
	runtime.Object
	objects []kube.Object
}

// ListWithContext ignores the reflector's options, which allow a stale answer.
func (s source) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	s.Link.refused = false
	s.interrupt()
	assured, err := s.awaitContact(ctx)
	if err != nil {
		return nil, err
	}
	s.Link.loss = assured.loss
	objects, version, err := s.listAll(ctx)
	if err != nil {
		return nil, err
	}
	if kube.ParseVersion(version) < s.Store.Reached() {
		s.cutOff()
	}
	// The list must not replace the store's landmark while that is wanted as evidence.
	if _, err := s.awaitContact(ctx); err != nil {
		return nil, err
	}
	return &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: version}, Items: []runtime.Object{&listed{objects: objects}}}, nil
}

func (s source) listAll(ctx context.Context) (_ []kube.Object, version string, _ error) {
	defer s.set.Outage.Await(ctx, s.blind)()
	s.mu.Lock()
	s.listBegan, s.watchedSince = s.set.Clock.Now(), time.Time{}
	s.mu.Unlock()
	s.Store.WithProgress(func(p *store.Progress) { p.ListsBegun++ })

	objects, version, err := s.set.ListKeeping(ctx, s.Kind, kube.Query{}, store.Stow)
	s.note(ctx, err)
	return objects, version, err
}

func (s source) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if s.Link.refused {
		// No list followed, so it was a break. The reflector also counts the time that the watch took to open.
		s.Link.refused = false
		s.cutOff()
	}
	for {
		assured, err := s.awaitContact(ctx)
		if err != nil {
			return nil, err
		}
		if assured.loss != s.Link.loss {
			s.interrupt()
			from, possible := s.resumePoint(assured)
			if !possible {
				return nil, apierrors.NewResourceExpired("the cache holds changes that the server's history has not been found to have")
			}
			options.ResourceVersion = from.String()
		}
		w, err := s.open(ctx, options)
		if err != nil {
			if _, answered := statusOf(err); !answered && s.Kind.BuiltIn() {
				// After this error the reflector waits and watches again. After most others it lists.
				err = apierrors.NewTooManyRequests(err.Error(), 0)
			}
			return nil, err
		}
		if latest, sure := s.set.contact.state(); sure && latest.loss == assured.loss {
			s.Link.loss = assured.loss
			s.Link.connected(false)
			return s.observe(ctx, w, time.Duration(ptr.Deref(options.TimeoutSeconds, 0))*time.Second), nil
		}
		w.Stop() // it may have reached a server that was restored meanwhile
	}
}

func (s source) open(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	defer s.set.Outage.Await(ctx, func() { s.blind(); s.interrupt() })()
	w, err := s.set.Watch(ctx, s.Kind, options)
	s.note(ctx, err)
	return w, err
}

// sink is the reflector's way into the store.
type sink struct{ *Cache }

func (s sink) Add(o any) error { return s.Update(o) }

func (s sink) Update(o any) error {
	object := s.set.Shrinker.Shrink(s.Kind, o.(kube.Object))
	s.Store.Apply(kube.KeyOf(object), object, kube.VersionOf(object))
	return nil
}

func (s sink) Delete(o any) error {
	s.Store.Apply(kube.KeyOf(o.(kube.Object)), nil, kube.VersionOf(o.(kube.Object)))
	return nil
}

func (s sink) Bookmark(version string) error {
	s.Store.WithProgress(func(p *store.Progress) { p.Advance(kube.ParseVersion(version)) })
	return nil
}

func (s sink) Replace(items []any, version string) error {
	s.fill(items[0].(*listed).objects, version)
	s.markTried()
	return nil
}

func (c *Cache) fill(objects []kube.Object, version string) {
	c.Store.Replace(objects, kube.ParseVersion(version))
	c.mu.Lock()
	c.listedFrom = c.listBegan
	c.mu.Unlock()
	c.Link.connected(true)
	if !c.isSynced() {
		close(c.Synced)
	}
}

func (sink) Resync() error { return nil } // the engine resyncs by key

// WatchedFrom returns since when the watch has run without a known failure.
func (c *Cache) WatchedFrom() (_ time.Time, up bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watchedSince, !c.watchedSince.IsZero()
}

// Live returns the object as the server has it now, or nil.
func (c *Cache) Live(ctx context.Context, key kube.Key) (kube.Object, error) {
	return c.set.Live(ctx, c.Kind, key)
}

// LiveList reads from the server. Those who ask the same at the same time share a read, and its result.
func (c *Cache) LiveList(ctx context.Context, q kube.Query) ([]kube.Object, error) {
	return c.lists.Fresh(fmt.Sprintf("%q %v %q", q.Namespace, q.Fields, q.Labels), func() ([]kube.Object, error) {
		objects, _, err := c.set.List(ctx, c.Kind, q)
		return objects, err
	})
}
