package podgc

import (
	"context"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// halfDeleted is true of a pod that nothing keeps any longer. The API server first marks
// a pod so and then removes it, and a request that is cut off in between leaves it there.
func halfDeleted(pod *cluster.Pod) bool { return pod.GraceOver() && len(pod.Finalizers) == 0 }

func halfDeletedPod(change cluster.Change[*cluster.Pod]) []cluster.Key {
	if change.New != nil && halfDeleted(change.New) {
		return []cluster.Key{cluster.KeyOf(change.New)}
	}
	return nil
}

func (r reconciler) finishDeletion(ctx context.Context, key cluster.Key) engine.Result {
	if pod, found := r.pods.Get(key); found && halfDeleted(pod) {
		return engine.DoneOrFailed(cluster.IgnoreGone(r.pods.Delete(ctx, pod, cluster.Immediately)))
	}
	return engine.Done()
}
