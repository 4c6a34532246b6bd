// Package pvcprotection keeps a deleted claim until no pod needs it, and says on each claim whether a pod uses it.
package pvcprotection

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

const finalizer = "kubernetes.io/pvc-protection"

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "persistentvolumeclaim-protection-controller", Alias: "pvc-protection", Account: "pvc-protection-controller",
	Inspectable: true, Previewed: true, Manual: "volumes",
})

func declare(c *cluster.Cluster, cfg engine.Config) engine.Controller {
	r := reconciler{claims: cluster.Of[*v1.PersistentVolumeClaim](c), pods: cluster.Pods(c)}
	return engine.Group(newUsage(c, cfg, r), engine.New(c, engine.Spec[*v1.PersistentVolumeClaim]{
		Name: "pvcprotection", For: r.claims, Workers: cfg.Workers, Reconcile: r.reconcile,
		Only: func(claim *v1.PersistentVolumeClaim) bool {
			return (claim.DeletionTimestamp != nil) == slices.Contains(claim.Finalizers, finalizer)
		},
		Watches: []engine.Watch{engine.Map(r.pods.FromNow(), (*cluster.Pod).ClaimKeys)},
	}))
}

type reconciler struct {
	claims cluster.Resource[*v1.PersistentVolumeClaim]
	pods   cluster.PodView
}

func (r reconciler) reconcile(ctx context.Context, claim *v1.PersistentVolumeClaim) engine.Result {
	if claim.DeletionTimestamp == nil {
		return engine.DoneOrFailed(r.claims.AddFinalizer(ctx, claim, finalizer))
	}
	if holders := slices.DeleteFunc(r.pods.ByClaim(cluster.KeyOf(claim)), func(pod *cluster.Pod) bool { return !holds(pod, claim) }); len(holders) > 0 {
		pod := cluster.FirstByName(holders)
		return engine.Waiting(pod, "pod %s still uses the claim", pod.Name).Needs("delete that pod, or scale its owner down")
	}
	// The cache may lack a new pod, and a release cannot be undone.
	if err := r.confirmNoUser(ctx, claim, func(pod *cluster.Pod) bool { return holds(pod, claim) }); err != nil {
		return engine.Failed(err)
	}
	return engine.DoneOrFailed(r.claims.RemoveFinalizer(ctx, claim, finalizer))
}

// confirmNoUser reads the whole namespace, since the server cannot select pods by claim.
func (r reconciler) confirmNoUser(ctx context.Context, claim *v1.PersistentVolumeClaim, uses func(*cluster.Pod) bool) error {
	return r.pods.ConfirmNone(ctx, cluster.Query{Namespace: claim.Namespace}, "that no pod uses the claim", uses)
}

func holds(pod *cluster.Pod, claim *v1.PersistentVolumeClaim) bool {
	// A pod that the kubelet has let go may itself be waiting for its ephemeral claim to go.
	return pod.Scheduled() && mounts(pod, claim, !pod.GraceOver())
}

func mounts(pod *cluster.Pod, claim *v1.PersistentVolumeClaim, ephemeralCounts bool) bool {
	return slices.ContainsFunc(pod.Volumes, func(v v1.Volume) bool {
		if v.Ephemeral != nil {
			return ephemeralCounts && pod.Name+"-"+v.Name == claim.Name && metav1.IsControlledBy(claim, pod)
		}
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
	})
}
