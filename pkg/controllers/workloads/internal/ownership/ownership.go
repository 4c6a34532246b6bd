// Package ownership lets an owner adopt the orphans that its selector matches,
// and release the dependents that it no longer does.
package ownership

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// Relation ties a resource of owners to a resource of their dependents.
type Relation[O, D cluster.Object] struct {
	owners     cluster.View[O]
	dependents cluster.View[D]
	selectorOf func(O) *metav1.LabelSelector
	selectors  cluster.Selectors[O]

	// Belongs, if set, is a further condition on a dependent, such as on its name.
	Belongs func(O, D) bool
	// Ignore, if set, picks dependents that are neither adopted nor released.
	Ignore func(D) bool
	// Finalizer, if set, is put on a dependent as it is adopted, and taken off as it is released.
	Finalizer string
}

// New relates owners to the dependents that their selectors match.
func New[O, D cluster.Object](owners cluster.View[O], dependents cluster.View[D], selectorOf func(O) *metav1.LabelSelector) Relation[O, D] {
	return Relation[O, D]{owners: owners, dependents: dependents, selectorOf: selectorOf, selectors: owners.Selectors(selectorOf)}
}

// Watch queues a dependent's controller, or for an orphan all who might adopt it. It is for the owners' own queue.
func (r Relation[O, D]) Watch() engine.Watch { return engine.Map(r.dependents.FromNow(), r.Interested) }

// Interested returns the keys that Watch queues for the dependent.
func (r Relation[O, D]) Interested(dependent D) []cluster.Key {
	if metav1.GetControllerOfNoCopy(dependent) == nil {
		return cluster.Keys(r.selectors.Selecting(dependent))
	}
	if key, ok := r.owners.ControllerKey(dependent); ok {
		return []cluster.Key{key}
	}
	return nil
}

// Claim returns the owner's dependents, in no order, having adopted and released
// as need be. After an error the set is incomplete, and nothing may be created
// or deleted on the strength of it.
func (r Relation[O, D]) Claim(ctx context.Context, owner O) ([]D, error) {
	selector := r.selectorOf(owner)
	ignored := func(d D) bool { return r.Ignore != nil && r.Ignore(d) }
	matches := func(d D) bool {
		return cluster.Matches(selector, d.GetLabels()) && (r.Belongs == nil || r.Belongs(owner, d))
	}
	// Orphans are read first. One that the cache shows adopted in between is
	// then seen twice, which is mended below, and never not at all.
	orphans := slices.DeleteFunc(r.dependents.Orphans(owner.GetNamespace(), selector), func(d D) bool {
		return d.GetDeletionTimestamp() != nil || ignored(d) || !matches(d)
	})
	var owned, strays []D
	for _, d := range r.dependents.ControlledBy(owner) {
		if matches(d) {
			owned = append(owned, d)
		} else if !ignored(d) {
			strays = append(strays, d)
		}
	}
	if owner.GetDeletionTimestamp() != nil {
		return owned, nil
	}
	orphans = slices.DeleteFunc(orphans, func(orphan D) bool {
		return slices.ContainsFunc(owned, func(d D) bool { return d.GetUID() == orphan.GetUID() })
	})

	_, releaseErr := engine.Each(ctx, strays, func(d D) error { return r.release(ctx, owner, d) })
	adopted, adoptErr := r.adopt(ctx, owner, orphans)
	return append(owned, adopted...), cmp.Or(adoptErr, releaseErr)
}

func (r Relation[O, D]) adopt(ctx context.Context, owner O, orphans []D) (adopted []D, _ error) {
	if len(orphans) == 0 {
		return nil, nil
	}
	// These may be the very dependents that an orphaning deletion of the owner
	// has just set free. Adopting them would have them collected.
	if err := r.owners.ConfirmStill(ctx, owner, "the owner before adopting", func(live O) bool { return live.GetDeletionTimestamp() == nil }); err != nil {
		return nil, err
	}
	results := make(chan D, len(orphans))
	done, err := engine.Each(ctx, orphans, func(orphan D) error {
		meta := cluster.Fields{"ownerReferences": append(ownersBut(orphan, owner), cluster.ControllerRef(owner))}
		if r.Finalizer != "" && !slices.Contains(orphan.GetFinalizers(), r.Finalizer) {
			meta["finalizers"] = append(slices.Clone(orphan.GetFinalizers()), r.Finalizer)
		}
		d, err := r.dependents.Patch(ctx, orphan, cluster.Patch{Body: cluster.Fields{"metadata": meta}, IfUnchanged: true})
		if err != nil {
			return fmt.Errorf("adopt %s: %w", orphan.GetName(), err)
		}
		results <- d
		return nil
	})
	close(results)
	for d := range results {
		adopted = append(adopted, d)
	}
	if err == nil && done < len(orphans) {
		err = cluster.Restart(ctx) // the rest are adopted on the next turn
	}
	return adopted, err
}

func (r Relation[O, D]) release(ctx context.Context, owner O, stray D) error {
	meta := cluster.Fields{"ownerReferences": ownersBut(stray, owner)}
	if slices.Contains(stray.GetFinalizers(), r.Finalizer) {
		meta["finalizers"] = slices.DeleteFunc(slices.Clone(stray.GetFinalizers()), func(f string) bool { return f == r.Finalizer })
	}
	if _, err := r.dependents.Patch(ctx, stray, cluster.Patch{Body: cluster.Fields{"metadata": meta}, IfUnchanged: true}); err != nil {
		return fmt.Errorf("release %s: %w", stray.GetName(), err)
	}
	return nil
}

func ownersBut(dependent, owner cluster.Object) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(dependent.GetOwnerReferences()), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
}
