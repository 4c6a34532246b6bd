package pvcprotection

import (
	"context"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
)

// refusedPause is how long no condition is written once the role has turned out to lack that right.
const refusedPause = time.Minute

// usage keeps the condition Unused. It has a queue of its own, so that no finalizer waits for it.
type usage struct {
	reconciler
	cluster *cluster.Cluster
	// reported is false if the gate is off. A condition is then removed, since nobody keeps it true.
	reported     bool
	refusedUntil engine.Cell[time.Time]
}

func newUsage(c *cluster.Cluster, cfg engine.Config, r reconciler) engine.Controller {
	u := &usage{reconciler: r, cluster: c, reported: c.Enabled(features.UnusedClaimCondition)}
	var watches []engine.Watch
	if u.reported {
		changed := func(old, updated *cluster.Pod) bool { return old.Ended() != updated.Ended() }
		watches = append(watches, engine.MapIf(r.pods.FromNow(), changed, (*cluster.Pod).ClaimKeys))
	}
	return engine.New(c, engine.Spec[*v1.PersistentVolumeClaim]{
		Name: "pvcprotection_unused", For: r.claims, Workers: cfg.Workers, Watches: watches, Reconcile: u.reconcile,
		Only: func(claim *v1.PersistentVolumeClaim) bool {
			return claim.DeletionTimestamp == nil && (u.reported && claim.Status.Phase == v1.ClaimBound || slices.ContainsFunc(claim.Status.Conditions, isUnused))
		},
	})
}

func isUnused(c v1.PersistentVolumeClaimCondition) bool {
	return c.Type == v1.PersistentVolumeClaimUnused
}

func (u *usage) reconcile(ctx context.Context, claim *v1.PersistentVolumeClaim) engine.Result {
	now := u.cluster.Clock().Now()
	var next *v1.PersistentVolumeClaimCondition
	if u.reported {
		if next = nextUnused(claim, u.pods.ByClaim(cluster.KeyOf(claim)), now); next == nil {
			return engine.Done()
		}
	}
	refused := engine.Waiting(nil, "the condition Unused cannot be written: the controller may not update persistentvolumeclaims/status").
		Suggests("add that right to the role system:controller:pvc-protection-controller")
	if until := u.refusedUntil.Get(); now.Before(until) {
		return refused.At(until, now)
	}
	if next != nil && next.Status == v1.ConditionTrue {
		// Clean-up tools delete claims on this word.
		if err := u.confirmNoUser(ctx, claim, func(pod *cluster.Pod) bool { return !pod.Ended() && refersTo(pod, claim) }); err != nil {
			return engine.Failed(err)
		}
	}
	err := u.claims.Status().Update(ctx, claim, func(claim *v1.PersistentVolumeClaim) {
		if claim.Status.Conditions = slices.DeleteFunc(claim.Status.Conditions, isUnused); next != nil {
			claim.Status.Conditions = append(claim.Status.Conditions, *next)
		}
	})
	if apierrors.IsForbidden(err) && u.lacksRight(ctx) {
		u.refusedUntil.Set(now.Add(refusedPause))
		return refused.After(refusedPause)
	}
	return engine.DoneOrFailed(err)
}

// lacksRight tells a role without the verb, which concerns all claims, from admission's refusal of one.
func (u *usage) lacksRight(ctx context.Context) bool {
	client, err := authorization.NewForConfigAndClient(u.cluster.Client())
	if err != nil {
		return false
	}
	review, err := client.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "update", Resource: "persistentvolumeclaims", Subresource: "status"},
	}}, metav1.CreateOptions{})
	return err == nil && !review.Status.Allowed
}

// nextUnused returns the condition that the claim should have, or nil if it has that.
func nextUnused(claim *v1.PersistentVolumeClaim, pods []*cluster.Pod, now time.Time) *v1.PersistentVolumeClaimCondition {
	next := v1.PersistentVolumeClaimCondition{
		Type: v1.PersistentVolumeClaimUnused, Status: v1.ConditionTrue, Reason: "NoPodsUsingPVC", Message: "No unfinished pod refers to the claim", LastTransitionTime: metav1.NewTime(now),
	}
	var lastMade time.Time
	for _, pod := range pods {
		switch {
		case !refersTo(pod, claim):
		case !pod.Ended():
			next.Status, next.Reason, next.Message = v1.ConditionFalse, "PodUsingPVC", "A pod refers to the claim"
		case pod.CreationTimestamp.After(lastMade):
			lastMade = pod.CreationTimestamp.Time
		}
	}
	if next.Status == v1.ConditionTrue && lastMade.After(now) {
		next.LastTransitionTime.Time = lastMade // the server's clock runs ahead
	}
	i := slices.IndexFunc(claim.Status.Conditions, isUnused)
	if i < 0 || claim.Status.Conditions[i].Status != next.Status {
		return &next
	}
	// A pod may have come and finished while no manager looked.
	if next.Status == v1.ConditionTrue && lastMade.After(claim.Status.Conditions[i].LastTransitionTime.Time) {
		return &next
	}
	return nil
}

func refersTo(pod *cluster.Pod, claim *v1.PersistentVolumeClaim) bool {
	return mounts(pod, claim, true)
}
