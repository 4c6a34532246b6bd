// Package podgroupprotection keeps a deleted PodGroup until its pods have ended.
package podgroupprotection

import (
	"context"
	"slices"

	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
)

const (
	finalizer = "scheduling.k8s.io/podgroup-protection"
	workers   = 4
)

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "podgroup-protection-controller", Account: "podgroup-protection-controller", Gate: features.GenericWorkload,
	Inspectable: true, Previewed: true, Manual: "devices",
})

func declare(c *cluster.Cluster, _ engine.NoConfig) engine.Controller {
	r := reconciler{groups: cluster.Of[*schedulingv1beta1.PodGroup](c), pods: cluster.Pods(c)}
	r.members = r.pods.Index((*cluster.Pod).GroupKeys)
	return engine.New(c, engine.Spec[*schedulingv1beta1.PodGroup]{
		Name: "podgroupprotection", For: r.groups, Workers: workers, Reconcile: r.reconcile,
		Only: func(group *schedulingv1beta1.PodGroup) bool {
			return (group.DeletionTimestamp != nil) == slices.Contains(group.Finalizers, finalizer)
		},
		Watches: []engine.Watch{engine.Map(r.pods.FromNow(), (*cluster.Pod).GroupKeys)},
	})
}

type reconciler struct {
	groups  cluster.Resource[*schedulingv1beta1.PodGroup]
	pods    cluster.PodView
	members cluster.Index[*cluster.Pod]
}

func (r reconciler) reconcile(ctx context.Context, group *schedulingv1beta1.PodGroup) engine.Result {
	if group.DeletionTimestamp == nil {
		return engine.DoneOrFailed(r.groups.AddFinalizer(ctx, group, finalizer))
	}
	if pod := holder(group.Name, r.members.Get(cluster.KeyOf(group))); pod != nil {
		return engine.Waiting(pod, "pod %s of the group has not ended", pod.Name).Needs("delete that pod, or scale its owner down")
	}
	// The cache may lack a new pod, and the group's claims go with it.
	holds := func(pod *cluster.Pod) bool { return holder(group.Name, []*cluster.Pod{pod}) != nil }
	if err := r.pods.ConfirmNone(ctx, cluster.Query{Namespace: group.Namespace}, "that the group's pods have ended", holds); err != nil {
		return engine.Failed(err)
	}
	return engine.DoneOrFailed(r.groups.RemoveFinalizer(ctx, group, finalizer))
}

// holder returns the pod, first by name, that keeps the group, or nil.
func holder(group string, pods []*cluster.Pod) (first *cluster.Pod) {
	for _, pod := range pods {
		if pod.Spec.Group == group && !pod.Ended() && (first == nil || pod.Name < first.Name) {
			first = pod
		}
	}
	return first
}
