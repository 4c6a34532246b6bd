package garbagecollector

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// survey queues the dependents of owners whose deletion no subscription saw: one
// that went before its resource's turn came, or while its watch changed version.
// It also queues the owners that may have been waiting for a resource which is gone.
func survey(_, g *graph) (items []item) {
	for _, resource := range g.watched {
		for _, o := range resource.AllMetadata() {
			items = g.appendUnsettled(items, node{Object: o, resource: resource})
		}
	}
	return items
}

// appendUnsettled adds the object if it waits for its dependents, or if an owner is not cached or is being deleted. While
// the owners' resource is loading, one item stands for all their dependents: 100,000 nodes have twice as many.
func (g *graph) appendUnsettled(items []item, n node) []item {
	if awaits(n, metav1.FinalizerDeleteDependents) || awaits(n, metav1.FinalizerOrphanDependents) {
		return append(items, n.item())
	}
	for _, ref := range n.GetOwnerReferences() {
		key := g.ownerOf(n.Object, ref)
		switch found, deleting := g.holds(key); {
		case found && !deleting:
		case found || !g.isLoading(key.kind):
			return append(items, n.item())
		case len(items) == 0 || items[len(items)-1] != item{kind: key.kind}:
			items = append(items, item{kind: key.kind})
		}
	}
	return items
}

// surveyOnceLoaded is the work of an item that stands for the dependents of a whole kind.
func (gc *collector) surveyOnceLoaded(g *graph, kind schema.GroupKind) engine.Result {
	if g.isLoading(kind) {
		return engine.Waiting(nil, "the first list of kind %s is under way", kind).After(loadingRecheck)
	}
	for _, i := range survey(g, g) {
		gc.queue.AddBacklog(i)
	}
	return engine.Done()
}

// affected returns who has to be looked at after a change. For nearly all changes that is nobody.
func (gc *collector) affected(resource *engine.Watched, change cluster.Change[cluster.Object]) (items []item) {
	g, old, object := gc.graph.Get(), change.Old, change.New
	if old != nil && object != nil && (old.GetDeletionTimestamp() == nil) == (object.GetDeletionTimestamp() == nil) &&
		slices.Equal(old.GetFinalizers(), object.GetFinalizers()) && sameOwners(old.GetOwnerReferences(), object.GetOwnerReferences()) {
		return nil
	}
	if old != nil {
		if self := (node{Object: old, resource: resource}).item(); awaits(old, metav1.FinalizerDeleteDependents) || gc.brake.Holds(self) {
			// Someone else may have ended its wait, which the engine and the brake would remember for ever.
			items = append(items, self)
		}
		for _, ref := range old.GetOwnerReferences() {
			owner := g.ownerOf(old, ref)
			if _, deleting := g.holds(owner); deleting {
				items = append(items, owner)
			}
		}
	}
	if object == nil {
		dependents := g.referringTo(old.GetUID())
		// A kind without a type may go away, and its dependents may have yet to show.
		if _, untyped := old.(*metav1.PartialObjectMetadata); untyped || len(dependents) > 0 {
			gc.deleted.add(g, old, resource.Served(), gc.cluster.Clock().Now())
		}
		return appendItems(items, dependents)
	}
	items = g.appendUnsettled(items, node{Object: object, resource: resource})
	if awaits(object, metav1.FinalizerDeleteDependents) {
		return appendItems(items, g.referringTo(object.GetUID()))
	}
	return items
}

func sameOwners(a, b []metav1.OwnerReference) bool {
	// Compact pods share their owners, so the common case compares two pointers.
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.EqualFunc(a, b, sameReference))
}

// sameReference runs for every heartbeat, where reflection took 3% of the manager's CPU at rest.
func sameReference(a, b metav1.OwnerReference) bool {
	sameFlags := ptr.Equal(a.Controller, b.Controller) && ptr.Equal(a.BlockOwnerDeletion, b.BlockOwnerDeletion)
	a.Controller, a.BlockOwnerDeletion = b.Controller, b.BlockOwnerDeletion
	return sameFlags && a == b
}

func appendItems(items []item, nodes []node) []item {
	for _, n := range nodes {
		items = append(items, n.item())
	}
	return items
}
