package cluster

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/kube/cache"
	"github.com/trimtab/controller-manager/internal/kube/store"
)

// Source is the part of a view that the engine needs.
type Source[T Object] interface {
	Get(Key) (T, bool)
	Subscribe(func(Change[T])) (cancel func())
}

// View is a resource whose cached objects may be incomplete, so it writes only
// by patch and delete. Reads come from the cache unless they say Live.
type View[T Object] struct {
	cluster *Cluster
	cache   *cache.Cache
	// terse has the server answer a write with the object's metadata alone.
	terse bool
}

// tersely returns a terse view. Its T must be an interface, since what it writes comes back as another type.
func tersely[T Object](c *Cluster, cache *cache.Cache) View[T] {
	return View[T]{cluster: c, cache: cache, terse: true}
}

// Resource is a View that can also create and update.
type Resource[T Whole] struct {
	View[T]
	Updater[T]
}

func newResource[T Whole](v View[T]) Resource[T] { return Resource[T]{v, Updater[T]{view: v}} }

// API names the resource.
func (v View[T]) API() API { return v.cache.Kind.API }

// Get returns the cached object.
func (v View[T]) Get(key Key) (T, bool) {
	object, found := v.cache.Store.Get(key).(T)
	return object, found
}

// Holds reports whether the object with this key and UID is cached, and whether it is being deleted. It is quicker than Get.
func (v View[T]) Holds(key Key, uid types.UID) (found, deleting bool) {
	standing, found := v.cache.Store.Standing(key)
	found = found && standing.UID == uid
	return found, found && standing.Deleting
}

// Named returns the cached cluster-scoped object.
func (v View[T]) Named(name string) (T, bool) { return v.Get(Key{Name: name}) }

// All returns every cached object, in no order. It is no call to make on each event.
func (v View[T]) All() []T { return typed[T](v.cache.Store.List("")) }

// AllMetadata is All for a reader of metadata alone. Its objects may be of no API type.
func (v View[T]) AllMetadata() []Object { return v.cache.Store.ListMetadata("") }

// InNamespace returns the namespace's objects, in no order. It is no call to make on each event.
func (v View[T]) InNamespace(namespace string) []T { return typed[T](v.cache.Store.List(namespace)) }

// Dependents returns the objects, in any namespace, with an owner reference to the UID.
func (v View[T]) Dependents(owner types.UID) []T {
	return typed[T](v.cache.Store.Dependents(owner))
}

// ControlledBy returns the objects whose controller is owner, in no order.
func (v View[T]) ControlledBy(owner Object) []T {
	return slices.DeleteFunc(v.Dependents(owner.GetUID()), func(o T) bool {
		return !metav1.IsControlledBy(o, owner) || owner.GetNamespace() != "" && o.GetNamespace() != owner.GetNamespace()
	})
}

// ControllerKey returns the key of the dependent's controller, if that is of
// this namespaced resource. The controller may be gone.
func (v View[T]) ControllerKey(dependent Object) (Key, bool) {
	ref := metav1.GetControllerOfNoCopy(dependent)
	if ref == nil || ref.Kind != v.cache.Kind.Kind {
		return Key{}, false
	}
	gv, err := schema.ParseGroupVersion(ref.APIVersion)
	return Key{Namespace: dependent.GetNamespace(), Name: ref.Name}, err == nil && gv.Group == v.cache.Kind.Group
}

// ControllerOf returns the dependent's controller, if it is cached in this namespaced resource.
func (v View[T]) ControllerOf(dependent Object) (owner T, found bool) {
	if key, ok := v.ControllerKey(dependent); ok {
		if o, ok := v.Get(key); ok && metav1.IsControlledBy(dependent, o) {
			return o, true
		}
	}
	return owner, false
}

// Subscribe replays the cache to notify, then passes it each change. It is
// called in line with the watch: it may read caches, but must not block or write.
func (v View[T]) Subscribe(notify func(Change[T])) (cancel func()) {
	return replaying[T]{v, store.ReplayWhole}.Subscribe(notify)
}

// MetadataSource is the view as a source whose initial objects are like those of AllMetadata.
func (v View[T]) MetadataSource() Source[Object] {
	return replaying[Object]{View[Object]{cache: v.cache}, store.ReplayMetadata}
}

// FromNow is the view as a source without a replay, for a watch whose keys are all queued at the start anyway.
// A replay costs each watch about half a second for a million pods, and a new leader waits for it.
func (v View[T]) FromNow() Source[T] { return replaying[T]{v, store.ReplayNothing} }

type replaying[T Object] struct {
	View[T]
	replay store.Replay
}

func (r replaying[T]) Subscribe(notify func(Change[T])) (cancel func()) {
	return r.cache.Store.Subscribe(r.replay, func(c Change[Object]) { notify(As[T](c)) })
}

// As gives a change the type of its resource.
func As[T Object](c Change[Object]) Change[T] {
	old, _ := c.Old.(T)
	object, _ := c.New.(T)
	return Change[T]{Old: old, New: object, Initial: c.Initial}
}

// Pending says why the cache has not synced, or returns nil. Until it has, an
// absent object is unknown. Only views from Follow need asking.
func (v View[T]) Pending() error { return v.cache.Pending() }

// WatchedSince returns since when the watch has run without a known failure.
// A connection that hangs is noticed late, so confirm with Live as well.
func (v View[T]) WatchedSince() (_ time.Time, up bool) { return v.cache.WatchedFrom() }

// Load fills this one cache of a snapshot.
func (v View[T]) Load(ctx context.Context) error { return v.cache.Load(ctx) }
