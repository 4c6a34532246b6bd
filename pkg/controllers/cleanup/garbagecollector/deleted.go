package garbagecollector

import (
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// longestNote is how long an owner without dependents is noted while the server, which still has its kind,
// could be asked in its place. A note for each deleted ConfigMap and the like would pile up for hours.
const longestNote = 10 * time.Minute

// deletedOwners are those whose deletion a watch showed, with the resource
// that they were of. Once a CRD is gone, they are all there is to go by.
type deletedOwners struct {
	owners engine.Table[types.UID, deletedOwner]
	// The table's lock guards these: when the last pruning was, and how many it left.
	pruned time.Time
	kept   int
}

type deletedOwner struct {
	cluster.Key
	resource engine.ServedResource
	at       time.Time
}

// surroundings is what a pruning asks of the graph.
type surroundings interface {
	isReferredTo(types.UID) bool
	serves(schema.GroupKind) bool
}

// add notes an owner. None is forgotten while it has dependents.
func (d *deletedOwners) add(g surroundings, o cluster.Object, resource engine.ServedResource, now time.Time) {
	d.owners.Edit(func(owners map[types.UID]deletedOwner) {
		if full := len(owners) >= max(remembered, 2*d.kept); full || now.Sub(d.pruned) >= longestNote {
			maps.DeleteFunc(owners, func(uid types.UID, owner deletedOwner) bool {
				return (full || now.Sub(owner.at) >= longestNote && g.serves(owner.resource.GroupKind())) && !g.isReferredTo(uid)
			})
			d.pruned, d.kept = now, len(owners)
		}
		owners[o.GetUID()] = deletedOwner{Key: cluster.KeyOf(o), resource: resource, at: now}
	})
}

// resourceOf returns the resource of the deleted owner that the reference means, if it means one.
func (d *deletedOwners) resourceOf(dependent cluster.Object, ref metav1.OwnerReference) (_ engine.ServedResource, deleted bool) {
	owner, deleted := d.owners.Get(ref.UID)
	return owner.resource, deleted && owner.Key == ownerIn(owner.resource, dependent, ref).Key &&
		slices.Contains(spellings(owner.resource.GroupKind()), kindIn(ref).GroupKind())
}
