// Package deployment rolls a Deployment's pods from one ReplicaSet to the next.
package deployment

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/workloads/internal/ownership"
)

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "deployment-controller", Alias: "deployment", Account: "deployment-controller", Inspectable: true, Previewed: true, Manual: "workloads",
})

func declare(c *cluster.Cluster, cfg engine.Config) engine.Controller {
	r := reconciler{cluster: c, trials: cluster.NewTrials(c), deployments: cluster.Of[*appsv1.Deployment](c), sets: cluster.Of[*appsv1.ReplicaSet](c), pods: cluster.Pods(c)}
	r.countsTerminating = c.Enabled(features.TerminatingReplicas)
	r.owns = ownership.New(r.deployments.View, r.sets.View, func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector })
	return engine.New(c, engine.Spec[*appsv1.Deployment]{
		Name: "deployment", For: r.deployments, Workers: cfg.Workers, Reconcile: r.reconcile,
		Watches: []engine.Watch{r.owns.Watch(), engine.Changes(r.pods.FromNow(), r.awaitingPodsEnd)},
	})
}

type reconciler struct {
	cluster     *cluster.Cluster
	trials      cluster.Trials
	deployments cluster.Resource[*appsv1.Deployment]
	sets        cluster.Resource[*appsv1.ReplicaSet]
	pods        cluster.PodView
	owns        ownership.Relation[*appsv1.Deployment, *appsv1.ReplicaSet]

	countsTerminating bool
}

// awaitingPodsEnd wakes a Recreate rollout, since a set's status leaves out terminating pods.
func (r reconciler) awaitingPodsEnd(change cluster.Change[*cluster.Pod]) []cluster.Key {
	if change.Old == nil || change.New != nil && !change.New.Ended() {
		return nil
	}
	if set, found := r.sets.ControllerOf(change.Old); found {
		if d, found := r.deployments.ControllerOf(set); found && recreates(d) {
			return []cluster.Key{cluster.KeyOf(d)}
		}
	}
	return nil
}

func (r reconciler) reconcile(ctx context.Context, d *appsv1.Deployment) engine.Result {
	sets, err := r.owns.Claim(ctx, d)
	if err != nil {
		return engine.Failed(err)
	}
	ro := newRollout(d, sets)
	if err := r.findCurrent(ctx, ro); err != nil {
		return engine.Failed(err)
	}
	var news progress
	var result engine.Result
	switch {
	case d.DeletionTimestamp != nil:
		result = engine.Done()
	case d.Spec.Paused:
		result = engine.Waiting(nil, "the deployment is paused").Suggests("kubectl -n " + d.Namespace + " rollout resume deployment/" + d.Name)
		result.Stuck = ro.current == nil || slices.ContainsFunc(ro.old, func(set *appsv1.ReplicaSet) bool { return sizeOf(set) > 0 })
		err = r.resize(ctx, ro, ro.rescale())
	case ro.rescaled():
		result, err = engine.Done(), r.resize(ctx, ro, ro.rescale())
	default:
		result, news, err = r.advance(ctx, ro)
	}

	now := r.cluster.Clock().Now()
	reprieve := r.reprieved(ctx, ro, now)
	news.awaited = !reprieve.IsZero()
	status := nextStatus(ro, news, now)
	if r.countsTerminating {
		status.TerminatingReplicas = terminatingIn(ro.all())
	}
	if err == nil && d.DeletionTimestamp == nil && (d.Spec.Paused || complete(d, &status)) {
		_, err = engine.Each(ctx, ro.expired(), func(set *appsv1.ReplicaSet) error {
			return r.sets.Delete(ctx, set, cluster.HistoryLimit.By(d), cluster.IfUnchanged)
		})
	}
	if err = errors.Join(err, r.writeStatus(ctx, ro, status)); err != nil {
		return engine.Failed(err)
	}
	if deadline, pending := progressDeadline(d, &status); pending {
		if news.awaited && !deadline.After(now) {
			deadline = reprieve
		}
		return result.At(deadline, now)
	}
	return result
}

// advance takes the rollout's next step.
func (r reconciler) advance(ctx context.Context, ro *rollout) (_ engine.Result, news progress, err error) {
	news.rolling = true
	var next sizes
	if recreates(ro.deployment) {
		next = sizes{current: ro.want(), old: make([]int32, len(ro.old))}
		if result, waiting := r.oldPodsRemain(ro); waiting {
			next.current = ro.sizes().current
			return result, news, r.resize(ctx, ro, next)
		}
	} else {
		next = ro.roll()
	}
	if ro.current == nil {
		if news, err = r.createCurrent(ctx, ro, next.current); err != nil {
			return engine.Done(), news, err
		}
		if news.refusal != "" {
			return engine.Waiting(nil, "%s", news.refusal), news, r.resize(ctx, ro, ro.sizes())
		}
		next = ro.sizes() // the old sets shrink once the cache shows the new one
	}
	if err := r.resize(ctx, ro, next); err != nil {
		return engine.Done(), news, err
	}
	return ro.verdict(), news, nil
}

func (r reconciler) oldPodsRemain(ro *rollout) (_ engine.Result, remain bool) {
	for _, set := range ro.old {
		if sizeOf(set) > 0 || set.Status.Replicas > 0 || !observed(set) {
			return engine.Waiting(set, "old replica set %s has yet to stop its pods", set.Name), true
		}
		running := slices.DeleteFunc(r.pods.ControlledBy(set), (*cluster.Pod).Ended)
		if len(running) > 0 {
			pod := cluster.FirstByName(running)
			return engine.Waiting(pod, "old pod %s is still terminating", pod.Name), true
		}
	}
	return engine.Done(), false
}

func (r reconciler) writeStatus(ctx context.Context, ro *rollout, status appsv1.DeploymentStatus) error {
	d := ro.deployment
	revision := d.Annotations[revisionAnnotation]
	if ro.current != nil && ro.current.Annotations[revisionAnnotation] != "" {
		revision = ro.current.Annotations[revisionAnnotation]
	}
	write := func() error {
		// Through the status, an annotation changes without raising the generation.
		return r.deployments.Status().Update(ctx, d, func(d *appsv1.Deployment) {
			if d.Status = status; revision != "" {
				metav1.SetMetaDataAnnotation(&d.ObjectMeta, revisionAnnotation, revision)
			}
		})
	}
	sameRevision := revision == d.Annotations[revisionAnnotation]
	if sameRevision && cluster.SameEncoding(&d.Status, &status) {
		return nil
	}
	mayWait := sameRevision && onlyCountsMoved(d, &status)
	if mayWait && rollingOut(&status) { // not in a scale-up, which an autoscaler may be following
		return engine.Coalesce(ctx, engine.Eventually, write)
	}
	return engine.Coalesce(ctx, engine.Soon.If(mayWait), write)
}
