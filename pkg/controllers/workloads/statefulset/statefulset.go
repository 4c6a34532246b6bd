// Package statefulset keeps a StatefulSet's numbered pods and their claims.
//
// A pod's identity is its name, which the server keeps unique, and no pod is
// ever deleted by force. So two pods never run under one identity.
package statefulset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/ownership"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/replicas"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/revisions"
)

const revisionHashLabel = "controller.kubernetes.io/hash"

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "statefulset-controller", Alias: "statefulset", Account: "statefulset-controller", Inspectable: true, Previewed: true, Manual: "workloads",
})

func declare(c *cluster.Cluster, cfg engine.Config) engine.Controller {
	r := reconciler{cluster: c, sets: cluster.Of[*appsv1.StatefulSet](c), pods: cluster.Pods(c), claims: cluster.Of[*v1.PersistentVolumeClaim](c)}
	r.budgeted, r.metrics = c.Enabled(features.MaxUnavailableStatefulSet), newMetrics(c)
	selectorOf := func(set *appsv1.StatefulSet) *metav1.LabelSelector { return set.Spec.Selector }
	r.owns = ownership.New(r.sets.View, r.pods.View, selectorOf)
	r.owns.Belongs = func(set *appsv1.StatefulSet, pod *cluster.Pod) bool {
		stem, _, numbered := splitOrdinal(pod.Name)
		return numbered && stem == set.Name
	}
	r.history = revisions.NewKeeper(c, r.sets.View, selectorOf, revisionHashLabel)
	byClaimStem := r.sets.Index(claimStems)
	return engine.New(c, engine.Spec[*appsv1.StatefulSet]{
		Name: "statefulset", Subsystem: "statefulset_controller", For: r.sets, Workers: cfg.Workers, Reconcile: r.reconcile, Explain: r.explain,
		Gone: func(_ context.Context, key cluster.Key) engine.Result {
			r.metrics.forget(key)
			return engine.Done()
		},
		Watches: []engine.Watch{
			r.owns.Watch(), r.history.Watch(), engine.Map(r.pods.FromNow(), r.namesake),
			engine.Map(r.claims, func(claim *v1.PersistentVolumeClaim) []cluster.Key {
				stem, _, _ := splitOrdinal(claim.Name)
				return cluster.Keys(byClaimStem.Get(cluster.Key{Namespace: claim.Namespace, Name: stem}))
			}),
		},
	})
}

type reconciler struct {
	cluster  *cluster.Cluster
	sets     cluster.Resource[*appsv1.StatefulSet]
	pods     cluster.PodView
	claims   cluster.Resource[*v1.PersistentVolumeClaim]
	owns     ownership.Relation[*appsv1.StatefulSet, *cluster.Pod]
	history  revisions.Keeper[*appsv1.StatefulSet]
	metrics  metrics
	budgeted bool
}

// namesake returns the set that needs the pod's name, whoever owns the pod.
func (r reconciler) namesake(pod *cluster.Pod) []cluster.Key {
	if stem, _, numbered := splitOrdinal(pod.Name); numbered {
		if set, found := r.sets.Get(cluster.Key{Namespace: pod.Namespace, Name: stem}); found {
			return []cluster.Key{cluster.KeyOf(set)}
		}
	}
	return nil
}

func (r reconciler) reconcile(ctx context.Context, set *appsv1.StatefulSet) engine.Result {
	pods, err := r.owns.Claim(ctx, set)
	if err != nil {
		return engine.Failed(err)
	}
	history, err := r.history.Sync(ctx, set, &set.Spec.Template, ptr.Deref(set.Status.CollisionCount, 0))
	switch {
	case err != nil:
		return replicas.Outcome(err)
	case history.Latest == nil:
		return engine.Done()
	}
	m := newMembers(set, pods, history, r.cluster.Clock().Now())
	m.budgeted = r.budgeted
	r.metrics.observe(m)

	result := engine.Done()
	if set.DeletionTimestamp == nil {
		result = r.advance(ctx, m)
	}
	status, recheck := m.status()
	err = errors.Join(result.Err, r.writeStatus(ctx, set, status),
		r.history.Prune(ctx, set, history, set.Spec.RevisionHistoryLimit, func(revision *appsv1.ControllerRevision) bool {
			return revision == m.current || slices.ContainsFunc(pods, func(pod *cluster.Pod) bool { return revisionOf(pod) == revision.Name })
		}))
	if err != nil {
		result = engine.Failed(err)
	}
	return result.After(recheck)
}

// explain names the first ordinal that has to wait for the ones below it.
func (r reconciler) explain(set *appsv1.StatefulSet) []engine.Result {
	m := newMembers(set, r.pods.ControlledBy(set), revisions.History{}, r.cluster.Clock().Now())
	for ordinal, held := m.first, false; ordinal < m.end && m.ordered(); ordinal++ {
		pod := m.pods[ordinal]
		if pod == nil && held {
			return []engine.Result{engine.Note("pod %s is not made until all lower ordinals are ready", podName(set, ordinal))}
		}
		held = held || pod == nil || !m.healthy(pod)
	}
	return nil
}

func (r reconciler) advance(ctx context.Context, m members) engine.Result {
	// Claims come first: whether one outlives its pod must be settled before the pod goes.
	upkeepErr := r.keepUp(ctx, m)
	step := m.next()
	if upkeepErr != nil {
		step.remove = slices.DeleteFunc(step.remove, m.condemned)
	}
	_, deleteErr := engine.Each(ctx, step.remove, func(pod *cluster.Pod) error { return r.deletePod(ctx, m, pod) })
	result := r.createPods(ctx, m, step.create)
	switch err := errors.Join(upkeepErr, deleteErr, result.Err); {
	case err != nil:
		return engine.Failed(err)
	case result.Outcome == engine.OutcomeDone && step.waitsFor != nil:
		return engine.Waiting(step.waitsFor, "%s", step.reason)
	case result.Outcome == engine.OutcomeDone && m.strandedByStrategy():
		result = engine.Waiting(nil, "Trimtab lacks the update strategy %s, so it replaces no pod", m.set.Spec.UpdateStrategy.Type).
			Needs("delete the pods yourself, or choose RollingUpdate")
		engine.Tell(ctx, r.cluster, m.set, v1.EventTypeWarning, "UnsupportedUpdateStrategy", "%s", result.Reason)
		return result
	default:
		return result
	}
}

func (r reconciler) createPods(ctx context.Context, m members, ordinals []int) engine.Result {
	result := engine.Done()
	ordinals = slices.DeleteFunc(ordinals, func(ordinal int) bool {
		obstacle := r.obstacle(m, ordinal)
		if result.Outcome == engine.OutcomeDone {
			result = obstacle
		}
		return obstacle.Outcome != engine.OutcomeDone
	})
	if _, err := engine.Batch(ctx, ordinals, func(ordinal int) error { return r.createPod(ctx, m, ordinal) }); err != nil {
		return replicas.Outcome(err)
	}
	return result
}

// obstacle says what keeps the ordinal's pod from being made, or is Done.
func (r reconciler) obstacle(m members, ordinal int) engine.Result {
	name := podName(m.set, ordinal)
	if pod, found := r.pods.Get(cluster.Key{Namespace: m.set.Namespace, Name: name}); found {
		return engine.Waiting(pod, "pod %s has the name that the set needs, but is not the set's", name).Needs("delete it, or give it the set's labels")
	}
	for _, template := range m.set.Spec.VolumeClaimTemplates {
		claim, found := r.claims.Get(claimKey(m.set, template.Name, ordinal))
		switch {
		case !found:
		case claim.DeletionTimestamp != nil:
			return engine.Waiting(claim, "claim %s is still being deleted", claim.Name)
		case slices.ContainsFunc(claim.OwnerReferences, refersTo("Pod", name)):
			return engine.Waiting(claim, "claim %s was given up in a scale-down, and has yet to be collected", claim.Name)
		}
	}
	return engine.Done()
}

func (r reconciler) createPod(ctx context.Context, m members, ordinal int) error {
	pod, err := m.newPod(ordinal)
	if err != nil {
		return err
	}
	if err = r.createClaims(ctx, m.set, ordinal); err == nil {
		_, err = r.pods.Create(ctx, pod)
	}
	if apierrors.IsAlreadyExists(err) {
		return cluster.Restart(ctx)
	}
	return r.record(ctx, m.set, "Create", "Pod "+pod.Name, err)
}

func (r reconciler) deletePod(ctx context.Context, m members, pod *cluster.Pod) error {
	cause := cluster.RollingUpdate.By(m.set)
	switch {
	case m.condemned(pod):
		cause = cluster.ScaledDown.By(m.set)
	case pod.Phase == v1.PodFailed:
		cause = cluster.PodEnded.By(pod)
		r.cluster.Warningf(ctx, m.set, "RecreatingFailedPod", "Pod %s has failed and is made again", pod.Name)
	case pod.Phase == v1.PodSucceeded:
		cause = cluster.PodEnded.By(pod)
		r.cluster.Eventf(ctx, m.set, "RecreatingTerminatedPod", "Pod %s has ended and is made again", pod.Name)
	}
	return r.record(ctx, m.set, "Delete", "Pod "+pod.Name, r.pods.Delete(ctx, pod, cause))
}

// record leaves upstream's SuccessfulCreate, FailedDelete and so on.
func (r reconciler) record(ctx context.Context, set *appsv1.StatefulSet, verb, what string, err error) error {
	if err == nil {
		r.cluster.Eventf(ctx, set, "Successful"+verb, "%s %s in StatefulSet %s successful", verb, what, set.Name)
		return nil
	}
	if !replicas.NamespaceTerminating(err) && !cluster.Interrupted(err) {
		r.cluster.Warningf(ctx, set, "Failed"+verb, "%s %s in StatefulSet %s failed: %v", verb, what, set.Name, err)
	}
	return fmt.Errorf("%s %s: %w", verb, what, err)
}

func (r reconciler) writeStatus(ctx context.Context, set *appsv1.StatefulSet, status appsv1.StatefulSetStatus) error {
	if equality.Semantic.DeepEqual(set.Status, status) {
		return nil
	}
	write := func() error {
		return r.sets.Status().Update(ctx, set, func(set *appsv1.StatefulSet) { set.Status = status })
	}
	return engine.Coalesce(ctx, engine.Soon.If(!urgent(set, status)), write)
}

// urgent is true of a status that may not wait. Its revisions decide what new pods are
// made from, and clients act on a set's being whole, so both ends of that go out at once.
func urgent(set *appsv1.StatefulSet, status appsv1.StatefulSetStatus) bool {
	wanted := ptr.Deref(set.Spec.Replicas, 1)
	return set.Status.ObservedGeneration != status.ObservedGeneration || set.Status.CurrentRevision != status.CurrentRevision ||
		status.AvailableReplicas == wanted || set.Status.ReadyReplicas >= wanted && status.ReadyReplicas < wanted
}
