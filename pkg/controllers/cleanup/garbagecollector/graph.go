package garbagecollector

import (
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// loadingPatience is how long a first list may hold up the deletions that need to know all dependents.
const loadingPatience = 30 * time.Second

// loadingRecheck is how often those who wait for a first list look again.
const loadingRecheck = time.Second / 4

// graph is the server's resources at one time. It never changes; a new one replaces it.
type graph struct {
	watched map[schema.GroupKind]*engine.Watched
	// spelt has the kinds under each name that a reference may give them.
	spelt map[schema.GroupKind]engine.ServedResource
}

func newGraph(served engine.Served, watched []*engine.Watched) *graph {
	g := &graph{watched: map[schema.GroupKind]*engine.Watched{}, spelt: map[schema.GroupKind]engine.ServedResource{}}
	for _, r := range served.Resources {
		if g.spelt[r.GroupKind()].Kind != r.Kind || r.Supports("list") {
			for _, name := range spellings(r.GroupKind()) {
				g.spelt[name] = r
			}
		}
	}
	for _, w := range watched {
		g.watched[w.API().GroupKind()] = w
	}
	return g
}

// node is an object with its resource.
type node struct {
	cluster.Object
	resource *engine.Watched
}

func (n node) item() item {
	return item{kind: n.resource.API().GroupKind(), Key: cluster.KeyOf(n), uid: n.GetUID()}
}

func (g *graph) get(i item) (node, bool) {
	resource := g.watched[i.kind]
	if resource == nil {
		return node{}, false
	}
	o, found := resource.Get(i.Key)
	return node{Object: o, resource: resource}, found && o.GetUID() == i.uid
}

func (g *graph) holds(i item) (found, deleting bool) {
	if resource := g.watched[i.kind]; resource != nil {
		return resource.Holds(i.Key, i.uid)
	}
	return false, false
}

// spellings returns the names of a kind that client-go's REST mapper knows, and so upstream's collector.
func spellings(kind schema.GroupKind) []schema.GroupKind {
	return []schema.GroupKind{{Group: kind.Group, Kind: strings.ToLower(kind.Kind)}, kind}
}

func kindIn(ref metav1.OwnerReference) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
}

// ownerIn returns the object of the resource that the reference can mean: one
// in the dependent's own namespace, or a cluster-scoped one.
func ownerIn(resource engine.ServedResource, dependent cluster.Object, ref metav1.OwnerReference) item {
	owner := item{kind: resource.GroupKind(), Key: cluster.Key{Name: ref.Name}, uid: ref.UID}
	if resource.Namespaced {
		owner.Namespace = dependent.GetNamespace()
	}
	return owner
}

// ownerOf goes by the group and the kind alone. For one that is not served, it returns an item of no kind.
func (g *graph) ownerOf(dependent cluster.Object, ref metav1.OwnerReference) item {
	return ownerIn(g.spelt[kindIn(ref).GroupKind()], dependent, ref)
}

// referringTo returns the objects with a reference to the UID, valid or not.
func (g *graph) referringTo(uid types.UID) (nodes []node) {
	for _, resource := range g.watched {
		for _, o := range resource.Dependents(uid) {
			nodes = append(nodes, node{Object: o, resource: resource})
		}
	}
	return nodes
}

func (g *graph) isReferredTo(uid types.UID) bool { return len(g.referringTo(uid)) > 0 }

func (g *graph) serves(kind schema.GroupKind) bool { return g.spelt[kind].Kind != "" }

// dependentsOf returns the objects whose reference really means this owner and passes the filter.
func (g *graph) dependentsOf(owner node, filter func(metav1.OwnerReference) bool) (dependents []node) {
	for _, n := range g.referringTo(owner.GetUID()) {
		for _, ref := range n.GetOwnerReferences() {
			if g.ownerOf(n, ref) == owner.item() && filter(ref) {
				dependents = append(dependents, n)
				break
			}
		}
	}
	return dependents
}

func anyReference(metav1.OwnerReference) bool { return true }

func blocking(ref metav1.OwnerReference) bool { return ptr.Deref(ref.BlockOwnerDeletion, false) }

// isLoading has no patience that could run out: each owner would then be looked up by itself, on a
// server that is slow already. A list that hangs fails within a minute.
func (g *graph) isLoading(kind schema.GroupKind) bool {
	return g.watched[kind] != nil && errors.Is(g.watched[kind].Pending(), cluster.ErrLoading)
}

func (g *graph) loading(now time.Time) error {
	for _, resource := range g.watched {
		if err := loading(resource, now); err != nil {
			return err
		}
	}
	return nil
}

// loading returns an error while the resource's first list is worth waiting for.
func loading(w *engine.Watched, now time.Time) error {
	if err := w.Pending(); errors.Is(err, cluster.ErrLoading) && now.Sub(w.Since) < loadingPatience {
		return err
	}
	return nil
}
