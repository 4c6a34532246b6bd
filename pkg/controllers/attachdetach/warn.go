package attachdetach

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/internal/volumeops"
	"github.com/trimtab/controller-manager/pkg/volume"
)

// newWarner tells pods of the faults that belong to no one volume's key.
func (r *controller) newWarner() engine.Controller {
	return engine.New(r.cluster, engine.Spec[*cluster.Pod]{
		Name: "attachdetach_pods", For: r.pods, Workers: 1, Reconcile: r.warn,
		Only:    func(pod *cluster.Pod) bool { return len(pod.Volumes) > 0 && needsVolumes(pod) },
		Changed: func(_, _ *cluster.Pod) bool { return false },
		Watches: []engine.Watch{engine.Map(cluster.Claims(r.cluster), func(claim *v1.PersistentVolumeClaim) []cluster.Key {
			return cluster.Keys(r.pods.ByClaim(cluster.KeyOf(claim)))
		})},
	})
}

func (r *controller) warn(ctx context.Context, pod *cluster.Pod) engine.Result {
	if _, err := r.resolver.Of(pod); err != nil {
		volumeops.Tell(ctx, r.cluster, pod, v1.EventTypeWarning, "FailedAttachVolume", "%v", err)
	}
	if !slices.ContainsFunc(pod.Volumes, func(v v1.Volume) bool { return v.PersistentVolumeClaim == nil && v.Ephemeral == nil }) {
		return engine.Done()
	}
	// The scheduler keeps such pods apart, so these were given their node by hand.
	for _, other := range r.pods.OnNode(pod.NodeName) {
		if other.UID != pod.UID && needsVolumes(other) && !volume.NoDiskConflict(pod.Volumes, other.Volumes) {
			names := []string{cluster.KeyOf(pod).String(), cluster.KeyOf(other).String()}
			slices.Sort(names)
			for _, about := range []*cluster.Pod{pod, other} {
				volumeops.Tell(ctx, r.cluster, about, v1.EventTypeWarning, "DiskConflict",
					"Pods %s and %s on node %s use one disk in a way that can corrupt it; run only one, or mount it read-only in both (not for EBS)",
					names[0], names[1], pod.NodeName)
			}
		}
	}
	return engine.Done()
}
