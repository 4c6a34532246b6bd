package garbagecollector

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// orphanDependents frees the owner's dependents, and then lets it go.
func (gc *collector) orphanDependents(ctx context.Context, g *graph, owner node) engine.Result {
	// A dependent that no cache shows yet would later seem to have lost its owner.
	gc.orphaned.Add(owner.item(), nil)
	dependents := g.dependentsOf(owner, anyReference)
	freed, err := engine.Each(ctx, dependents, func(n node) error {
		others := slices.DeleteFunc(slices.Clone(n.GetOwnerReferences()), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
		if _, err := n.resource.SetOwners(ctx, n.Object, others); cluster.IgnoreGone(err) != nil {
			return fmt.Errorf("orphan %s: %w", n.item(), err)
		}
		return nil
	})
	if err != nil || freed < len(dependents) {
		return engine.DoneOrFailed(err)
	}
	return release(ctx, owner, metav1.FinalizerOrphanDependents)
}

// awaitDependents lets the owner of a foreground deletion go once nothing blocks it.
func (gc *collector) awaitDependents(ctx context.Context, g *graph, owner node) engine.Result {
	blockers := g.dependentsOf(owner, blocking)
	if len(blockers) == 0 || deadlocked(g, owner) {
		return release(ctx, owner, metav1.FinalizerDeleteDependents)
	}
	blocker := cluster.FirstByName(blockers)
	return engine.Waiting(blocker.Object, "its dependent %s has yet to go", blocker.item())
}

// deadlocked reports whether the owner waits for itself, through objects that do nothing but wait in turn.
func deadlocked(g *graph, owner node) bool {
	reached := map[types.UID]bool{}
	for frontier := []node{owner}; len(frontier) > 0; frontier = frontier[1:] {
		for _, n := range g.dependentsOf(frontier[0], blocking) {
			if !awaits(n, metav1.FinalizerDeleteDependents) {
				return false
			}
			if !reached[n.GetUID()] {
				reached[n.GetUID()], frontier = true, append(frontier, n)
			}
		}
	}
	return reached[owner.GetUID()]
}

func release(ctx context.Context, n node, finalizer string) engine.Result {
	others := slices.DeleteFunc(slices.Clone(n.GetFinalizers()), func(f string) bool { return f == finalizer })
	_, err := n.resource.Patch(ctx, n.Object, cluster.Patch{Body: cluster.Fields{"metadata": cluster.Fields{"finalizers": others}}, IfUnchanged: true})
	return engine.DoneOrFailed(cluster.IgnoreGone(err))
}
