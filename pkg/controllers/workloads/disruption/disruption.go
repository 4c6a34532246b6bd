// Package disruption keeps the status of PodDisruptionBudgets, from which the API server grants evictions.
package disruption

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/apps/poddisruptionbudget"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/scales"
)

type budget = policyv1.PodDisruptionBudget

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "disruption-controller", Alias: "disruption",
	Account: "disruption-controller", Component: "controllermanager", Inspectable: true, Previewed: true, Manual: "scaling",
})

func declare(c *cluster.Cluster, cfg engine.Config) engine.Controller {
	o := owners{replicaSets: cluster.Of[*appsv1.ReplicaSet](c), deployments: cluster.Of[*appsv1.Deployment](c), statefulSets: cluster.Of[*appsv1.StatefulSet](c), controllers: cluster.Of[*v1.ReplicationController](c), scales: scales.New(c)}
	r := reconciler{cluster: c, budgets: cluster.Of[*policyv1.PodDisruptionBudget](c), pods: cluster.Pods(c), owners: o}
	r.selectors = r.budgets.Selectors(func(b *budget) *metav1.LabelSelector { return b.Spec.Selector })
	return engine.Group(
		engine.New(c, engine.Spec[*budget]{
			Name: "disruption", For: r.budgets, Workers: cfg.Workers, Reconcile: r.reconcile, Explain: r.explain,
			Watches: []engine.Watch{
				engine.MapIf(r.pods.FromNow(), podChanged, r.budgetsOf),
				watchScale(o.replicaSets.FromNow(), func(s *appsv1.ReplicaSet) *int32 { return s.Spec.Replicas }, r.budgetsUnder),
				watchScale(o.deployments.FromNow(), func(d *appsv1.Deployment) *int32 { return d.Spec.Replicas }, r.budgetsUnder),
				watchScale(o.statefulSets.FromNow(), func(s *appsv1.StatefulSet) *int32 { return s.Spec.Replicas }, r.budgetsUnder),
				watchScale(o.controllers.FromNow(), func(rc *v1.ReplicationController) *int32 { return rc.Spec.Replicas }, r.budgetsUnder),
			},
		}),
		engine.New(c, engine.Spec[*cluster.Pod]{Name: "stale_pod_disruption", For: r.pods, Only: awaitsDeletion, Workers: 1, Reconcile: r.clearStaleTarget}),
	)
}

type reconciler struct {
	cluster   *cluster.Cluster
	budgets   cluster.Resource[*budget]
	selectors cluster.Selectors[*budget]
	pods      cluster.PodView
	owners    owners
}

func podChanged(old, pod *cluster.Pod) bool {
	return old.IsReady() != pod.IsReady() || old.Terminating() != pod.Terminating() || old.Ended() != pod.Ended() || !maps.Equal(old.Labels, pod.Labels) ||
		!reflect.DeepEqual(old.OwnerReferences, pod.OwnerReferences)
}

func (r reconciler) budgetsOf(pod *cluster.Pod) []cluster.Key {
	return cluster.Keys(r.selectors.Selecting(pod))
}

// budgetsUnder returns the budgets over the owner's pods, and over those of its ReplicaSets.
func (r reconciler) budgetsUnder(owner cluster.Object) (keys []cluster.Key) {
	pods := r.pods.ControlledBy(owner)
	for _, set := range r.owners.replicaSets.ControlledBy(owner) {
		pods = append(pods, r.pods.ControlledBy(set)...)
	}
	for i, pod := range pods {
		if i == 0 || !maps.Equal(pod.Labels, pods[i-1].Labels) {
			keys = append(keys, r.budgetsOf(pod)...)
		}
	}
	return keys
}

// reconcile writes under the budget's resource version. An eviction changes that,
// so no count that was made before an eviction can overwrite it.
func (r reconciler) reconcile(ctx context.Context, b *budget) engine.Result {
	// A pod that the last leader saw deleted must not count as healthy again.
	if err := r.cluster.ConfirmCurrent(ctx, b.Namespace); err != nil {
		return engine.Failed(err)
	}
	pods := r.pods.Selected(b.Namespace, b.Spec.Selector)
	expected, desired, unmanaged, err := r.measure(ctx, b, pods)
	if err != nil {
		return r.allowNothing(ctx, b, err)
	}
	now := r.cluster.Clock().Now()
	h := healthOf(pods, b.Status.DisruptedPods, now)
	written := b
	err = r.budgets.Status().Into(&written).Update(ctx, b, func(b *budget) {
		b.Status = policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: b.Generation, Conditions: b.Status.Conditions, DisruptedPods: h.disrupted,
			ExpectedPods: expected, DesiredHealthy: desired, CurrentHealthy: h.healthy, DisruptionsAllowed: allowed(expected, desired, h.healthy),
		}
		poddisruptionbudget.UpdateDisruptionAllowedCondition(b)
	})
	if err != nil {
		return engine.Failed(fmt.Errorf("write the status: %w", err))
	}
	for _, pod := range h.notDeleted {
		r.cluster.Warningf(ctx, pod, "NotDeleted", "The pod's eviction was granted under budget %s, but it was not deleted", b.Name)
	}
	switch changed := written != b; {
	case changed && len(pods) == 0:
		r.cluster.Eventf(ctx, b, "NoPods", "The selector matches no pod")
	case changed && unmanaged != nil:
		r.cluster.Warningf(ctx, b, "UnmanagedPods", "Pod %s has no controller, so it adds nothing to the expected pods; give minAvailable as a whole number", unmanaged.Name)
	}
	if h.recheck.IsZero() {
		return engine.Done()
	}
	return engine.Done().At(h.recheck, now)
}

// explain goes by the status, since evictions do.
func (r reconciler) explain(b *budget) []engine.Result {
	pods := r.pods.Selected(b.Namespace, b.Spec.Selector)
	if b.Status.DisruptionsAllowed > 0 || len(pods) == 0 {
		return nil
	}
	const reason = "it allows no disruption: %d pods are healthy, and it wants %d"
	if unready := slices.DeleteFunc(pods, func(pod *cluster.Pod) bool { return pod.IsReady() || !pod.Active() }); len(unready) > 0 {
		return []engine.Result{engine.Waiting(cluster.FirstByName(unready), reason, b.Status.CurrentHealthy, b.Status.DesiredHealthy)}
	}
	return []engine.Result{engine.Waiting(nil, reason, b.Status.CurrentHealthy, b.Status.DesiredHealthy).Suggests("add a replica, or loosen the budget")}
}

func (r reconciler) measure(ctx context.Context, b *budget, pods []*cluster.Pod) (expected, desired int32, unmanaged *cluster.Pod, err error) {
	switch {
	case needsScale(&b.Spec):
		if expected, unmanaged, err = r.owners.expected(ctx, pods); err != nil {
			return 0, 0, nil, err
		}
	case b.Spec.MinAvailable != nil:
		expected = int32(len(pods))
	}
	desired, err = desiredHealthy(&b.Spec, expected)
	return expected, desired, unmanaged, err
}

// allowNothing closes a budget that cannot be worked out.
func (r reconciler) allowNothing(ctx context.Context, b *budget, cause error) engine.Result {
	if c := meta.FindStatusCondition(b.Status.Conditions, policyv1.DisruptionAllowedCondition); c != nil && c.Reason == policyv1.SyncFailedReason &&
		b.Status.DisruptionsAllowed == 0 && c.ObservedGeneration == b.Generation {
		return engine.Failed(cause) // a cause that reads differently each time would have each write start the next
	}
	r.cluster.Warningf(ctx, b, "CalculateExpectedPodCountFailed", "Cannot tell how many pods are expected: %v", cause)
	err := r.budgets.Status().Update(ctx, b, func(b *budget) {
		b.Status.DisruptionsAllowed = 0
		meta.SetStatusCondition(&b.Status.Conditions, metav1.Condition{
			Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.SyncFailedReason, Message: cause.Error(),
			ObservedGeneration: b.Generation, LastTransitionTime: metav1.NewTime(r.cluster.Clock().Now()),
		})
	})
	if err != nil {
		return engine.Failed(fmt.Errorf("close the budget: %w", err))
	}
	return engine.Failed(cause)
}
