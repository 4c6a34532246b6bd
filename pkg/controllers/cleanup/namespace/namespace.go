// Package namespace empties a deleted namespace, pods first, and then lets it go.
package namespace

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

const (
	// admissionLag is how long an API server may go on admitting objects to a
	// deleted namespace. Only a search that begins after that can be the last.
	admissionLag = 5 * time.Second
)

var searches = engine.Backoff{First: 500 * time.Millisecond, Longest: 10 * time.Second}

// Config holds the controller's settings.
type Config struct {
	Workers    int
	SyncPeriod time.Duration
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "namespace-controller", Alias: "namespace", Account: "namespace-controller", Inspectable: true, Previewed: true, Manual: "cleanup",
})

func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	r := reconciler{cluster: c, namespaces: cluster.Of[*v1.Namespace](c), pods: cluster.Pods(c), deletions: &engine.Table[types.UID, time.Time]{}}
	seen := engine.Derive(r.deletions, r.namespaces, func(seen map[types.UID]time.Time, change cluster.Change[*v1.Namespace]) []cluster.Key {
		noteDeletion(seen, change, c.Clock().Now())
		return nil
	})
	return engine.New(c, engine.Spec[*v1.Namespace]{
		Name: "namespace", For: r.namespaces, Only: pending, Workers: cfg.Workers, Resync: cfg.SyncPeriod, Reconcile: r.reconcile,
		Changed: func(_, _ *v1.Namespace) bool { return false }, // our own conditions are no news
		Watches: []engine.Watch{engine.Delayed(searches.First, engine.Map(r.pods.FromNow(), r.pendingNamespace)), seen},
	})
}

type reconciler struct {
	cluster    *cluster.Cluster
	namespaces cluster.Resource[*v1.Namespace]
	pods       cluster.PodView
	// deletions holds when each deletion was first seen, by our own clock. If admissionLag counted from a
	// namespace's first turn, then in a burst each would be searched twice, and none go until all had had one.
	deletions *engine.Table[types.UID, time.Time]
}

// progress is what earlier passes over one namespace found.
type progress struct {
	began time.Time
	// emptied are the resources that are not asked again while something else holds the namespace.
	emptied map[cluster.API]bool
	// settled is true once admissionLag has passed.
	settled bool
}

var progressMemory = engine.NewMemory[progress]()

func pending(ns *v1.Namespace) bool {
	return ns.DeletionTimestamp != nil && slices.Contains(ns.Spec.Finalizers, v1.FinalizerKubernetes)
}

func noteDeletion(seen map[types.UID]time.Time, change cluster.Change[*v1.Namespace], now time.Time) {
	if ns := change.New; ns != nil && pending(ns) {
		seen[ns.UID] = cmp.Or(seen[ns.UID], now)
	} else if change.Old != nil {
		delete(seen, change.Old.UID)
	}
}

func (r reconciler) pendingNamespace(pod *cluster.Pod) []cluster.Key {
	ns, found := r.namespaces.Named(pod.Namespace)
	return cluster.KeyIf(found && pending(ns), cluster.Key{Name: pod.Namespace})
}

func (r reconciler) reconcile(ctx context.Context, ns *v1.Namespace) engine.Result {
	p, now := progressMemory.Of(ctx), r.cluster.Clock().Now()
	if p.began.IsZero() {
		seen, _ := r.deletions.Get(ns.UID)
		p.began = cmp.Or(seen, now)
	}
	pods := r.pods.InNamespace(ns.Name)
	running := slices.DeleteFunc(slices.Clone(pods), (*cluster.Pod).Terminating)
	if len(pods) == 0 || len(running) > 0 {
		if err := r.confirm(ctx, ns); err != nil {
			return engine.Failed(err)
		}
	}
	if len(pods) > 0 {
		return r.deletePods(ctx, ns, pods, running)
	}

	settled := p.began.Add(admissionLag)
	if !p.settled && !now.Before(settled) {
		p.settled, p.emptied = true, nil // a finalizer may be waiting for a latecomer to go
	}
	found, thorough := r.empty(ctx, ns, p)
	if found.clean() {
		p.emptied = nil
	}
	ns, err := r.report(ctx, ns, found)
	if err != nil {
		return engine.Failed(err)
	}
	switch {
	case !found.clean():
		return found.verdict().BackingOff(searches)
	case !thorough || now.Before(settled):
		return engine.Waiting(nil, "it is empty, and is searched once more for latecomers").At(settled, now)
	}
	if err := r.confirm(ctx, ns); err != nil {
		return engine.Failed(err)
	}
	return engine.DoneOrFailed(r.namespaces.Subresource("finalize").Update(ctx, ns, func(ns *v1.Namespace) {
		ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(f v1.FinalizerName) bool { return f == v1.FinalizerKubernetes })
	}))
}

// confirm comes before each batch of deletions. A namespace of the same name may
// have taken this one's place, or a restore of etcd may have made it active again.
func (r reconciler) confirm(ctx context.Context, ns *v1.Namespace) error {
	return r.namespaces.ConfirmStill(ctx, ns, "that the namespace is being deleted", pending)
}

// deletePods goes first, so that no pod outlives the network policies that confine it.
func (r reconciler) deletePods(ctx context.Context, ns *v1.Namespace, pods, running []*cluster.Pod) engine.Result {
	// Replicas go together, so that their owners and Services are written a few times and not once for each.
	slices.SortFunc(running, cluster.ByName)
	deleted, err := engine.Each(ctx, running, func(pod *cluster.Pod) error { return r.pods.Delete(ctx, pod, cluster.NamespaceDeleted.By(ns)) })
	if err == nil && deleted > 0 {
		return engine.Done() // the cache will show which are left
	}
	var found findings
	note(&found, r.pods.API(), pods, err)
	_, reportErr := r.report(ctx, ns, found)
	return found.verdict().Or(errors.Join(err, reportErr))
}

func (r reconciler) report(ctx context.Context, ns *v1.Namespace, found findings) (*v1.Namespace, error) {
	err := r.namespaces.Status().Into(&ns).Update(ctx, ns, func(ns *v1.Namespace) { found.setConditions(&ns.Status, r.cluster.Clock().Now()) })
	return ns, err
}
