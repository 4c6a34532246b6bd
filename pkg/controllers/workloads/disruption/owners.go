package disruption

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/scales"
)

// owners finds how many replicas a pod's controller asks for.
type owners struct {
	replicaSets  cluster.Resource[*appsv1.ReplicaSet]
	deployments  cluster.Resource[*appsv1.Deployment]
	statefulSets cluster.Resource[*appsv1.StatefulSet]
	controllers  cluster.Resource[*v1.ReplicationController]
	scales       *scales.Client
}

// expected adds up the replicas of the pods' owners. Unmanaged is the first pod by name that has none.
func (o owners) expected(ctx context.Context, pods []*cluster.Pod) (_ int32, unmanaged *cluster.Pod, _ error) {
	first := map[types.UID]*cluster.Pod{} // of each controller, and under "" of none
	for _, pod := range pods {
		var uid types.UID
		if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
			if pod.Ended() && ref.Kind == "Job" && ref.APIVersion == batchv1.SchemeGroupVersion.String() {
				continue // a Job has no scale, so what is left of one would close the budget for good
			}
			uid = ref.UID
		}
		if other := first[uid]; other == nil || pod.Name < other.Name {
			first[uid] = pod
		}
	}
	var samples []*cluster.Pod
	for uid, pod := range first {
		if uid != "" {
			samples = append(samples, pod)
		}
	}
	// In order, so that the error, which goes into the status, stays the same.
	slices.SortFunc(samples, func(a, b *cluster.Pod) int { return strings.Compare(a.Name, b.Name) })
	var total int64
	counted := map[types.UID]bool{}
	for _, pod := range samples {
		owner, replicas, err := o.scaleOf(ctx, pod)
		if err != nil {
			return 0, nil, err
		}
		if !counted[owner] {
			counted[owner], total = true, total+int64(replicas)
		}
	}
	return int32(min(total, math.MaxInt32)), first[""], nil
}

func (o owners) scaleOf(ctx context.Context, pod *cluster.Pod) (owner types.UID, replicas int32, _ error) {
	if set, found := o.replicaSets.ControllerOf(pod); found {
		if deployment, found := o.deployments.ControllerOf(set); found {
			return deployment.UID, ptr.Deref(deployment.Spec.Replicas, 1), nil // a rollout's sets add up to more
		}
		return set.UID, ptr.Deref(set.Spec.Replicas, 1), nil
	}
	if set, found := o.statefulSets.ControllerOf(pod); found {
		return set.UID, ptr.Deref(set.Spec.Replicas, 1), nil
	}
	if rc, found := o.controllers.ControllerOf(pod); found {
		return rc.UID, ptr.Deref(rc.Spec.Replicas, 1), nil
	}
	ref := metav1.GetControllerOfNoCopy(pod)
	scale, err := o.scales.Get(ctx, ref.APIVersion, ref.Kind, cluster.Key{Namespace: pod.Namespace, Name: ref.Name})
	if err != nil {
		return "", 0, fmt.Errorf("read the scale of %s %s, which owns pod %s (a whole number as minAvailable needs none): %w", ref.Kind, ref.Name, pod.Name, err)
	}
	if scale.UID != ref.UID {
		return "", 0, fmt.Errorf("the %s %s that owned pod %s is gone", ref.Kind, ref.Name, pod.Name)
	}
	return ref.UID, scale.Spec.Replicas, nil
}

// watchScale queues the budgets over an owner's pods when its replicas change,
// since pods may be slow to follow, or never do.
func watchScale[T cluster.Object](source cluster.Source[T], replicas func(T) *int32, budgets func(owner cluster.Object) []cluster.Key) engine.Watch {
	return engine.Changes(source, func(change cluster.Change[T]) []cluster.Key {
		var none T
		switch appeared, went := any(change.Old) == any(none), any(change.New) == any(none); {
		case went:
			return budgets(change.Old)
		case appeared || !ptr.Equal(replicas(change.Old), replicas(change.New)):
			return budgets(change.New)
		default:
			return nil
		}
	})
}
