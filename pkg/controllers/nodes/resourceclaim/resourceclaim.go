// Package resourceclaim makes the ResourceClaims that pods and PodGroups ask for
// by template, and frees a claim's devices once its pods are done.
package resourceclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/internal/objects/unknown"
	"github.com/trimtab/controller-manager/pkg/controllers/internal/deviceclaims"
)

// entryAnnotation names the entry of its owner's spec that a claim was made for.
const entryAnnotation = resourcev1.PodResourceClaimAnnotation

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "resourceclaim-controller", Alias: "resource-claim-controller", Account: "resource-claim-controller",
	Component: "resource_claim", Gate: features.DynamicResourceAllocation, Inspectable: true, Previewed: true, Manual: "devices",
})

func declare(c *cluster.Cluster, cfg engine.Config) engine.Controller {
	r := &reconciler{
		cluster: c, pods: cluster.Pods(c), claims: cluster.Of[*resourcev1.ResourceClaim](c), templates: cluster.Of[*resourcev1.ResourceClaimTemplate](c),
		extended: c.Enabled(features.DRAExtendedResource), withGroups: c.Enabled(features.DRAWorkloadResourceClaims),
	}
	r.metrics, r.podsByClaim = newMetrics(c, r.claims.View), deviceclaims.PodsByClaim(r.pods)
	byTemplate := r.pods.Index(templateKeys)
	pods := engine.Spec[*cluster.Pod]{
		Name: "resource_claim", For: r.pods, Workers: cfg.Workers, Reconcile: r.equip,
		Only: func(pod *cluster.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 && pod.Active() },
		Watches: []engine.Watch{
			engine.Referrers(r.claims, r.podsByClaim.Get),
			engine.Referrers(r.templates, byTemplate.Get),
		},
	}
	claims := engine.Spec[*resourcev1.ResourceClaim]{
		Name: "resource_claim_release", For: r.claims, Workers: cfg.Workers, Reconcile: r.release,
		Watches: []engine.Watch{engine.Map(r.pods.FromNow(), r.claimsOfPod)},
	}
	if !r.withGroups {
		return engine.Group(engine.New(c, pods), engine.New(c, claims))
	}
	// Pods without a group are served also on a server that has no PodGroups.
	r.groups = cluster.Optional[*schedulingv1beta1.PodGroup](c)
	pods.Watches, claims.Watches = append(pods.Watches, r.membersWatches()...), append(claims.Watches, r.reservationsWatch())
	return engine.Group(engine.New(c, pods), engine.New(c, claims), r.groupQueue(cfg.Workers))
}

type reconciler struct {
	cluster     *cluster.Cluster
	pods        cluster.PodView
	podsByClaim cluster.Index[*cluster.Pod]
	claims      cluster.Resource[*resourcev1.ResourceClaim]
	templates   cluster.Resource[*resourcev1.ResourceClaimTemplate]
	metrics     *metrics
	extended    bool
	// groups is there only withGroups.
	withGroups bool
	groups     cluster.Resource[*podGroup]
}

func templateKeys(pod *cluster.Pod) (keys []cluster.Key) {
	for _, entry := range pod.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName != nil {
			keys = append(keys, cluster.Key{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName})
		}
	}
	return keys
}

func (r *reconciler) equip(ctx context.Context, pod *cluster.Pod) engine.Result {
	var group *podGroup
	if r.withGroups && pod.Spec.Group != "" {
		var found bool
		// Only the group can tell which claims are its own.
		if group, found = r.groups.Get(pod.GroupKeys()[0]); !found {
			return engine.Waiting(nil, "the PodGroup %s does not exist", pod.Spec.Group)
		}
	}
	result := engine.Done()
	var statuses []v1.PodResourceClaimStatus
	var errs []error
	for _, entry := range pod.Spec.ResourceClaims {
		name, known := deviceclaims.Name(pod, entry)
		claim, found := r.claims.Get(cluster.Key{Namespace: pod.Namespace, Name: name})
		switch shared := shares(group, entry); {
		case found && shared && (entry.ResourceClaimName != nil || metav1.IsControlledBy(claim, group)):
			errs = append(errs, r.reserve(ctx, claim, pod, groupConsumer(group)))
		case found && (entry.ResourceClaimName != nil || metav1.IsControlledBy(claim, pod)):
			errs = append(errs, r.reserve(ctx, claim, pod, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}))
		case entry.ResourceClaimTemplateName == nil, known && name == "":
		case found && !shared && madeForGroupOf(claim, pod):
			// It dates from when the gate was on, and the pod may be running with it.
		case shared:
			if claim := r.madeFor(group, entry.Name); claim != nil {
				statuses = append(statuses, v1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
			} else {
				result = engine.Waiting(group, "the PodGroup %s has no claim for %s yet", group.Name, entry.Name)
			}
		default:
			if claim, err := r.claimFor(ctx, pod, entry.Name, *entry.ResourceClaimTemplateName); err != nil {
				errs = append(errs, err)
			} else if claim == nil {
				result = lacking(*entry.ResourceClaimTemplateName)
			} else {
				statuses = append(statuses, v1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
			}
		}
	}
	if len(statuses) > 0 {
		_, err := r.pods.Patch(ctx, pod, cluster.Patch{Subresource: "status", Strategic: true, Body: cluster.Fields{"status": cluster.Fields{"resourceClaimStatuses": statuses}}})
		errs = append(errs, err)
	}
	return result.Or(errors.Join(errs...))
}

func lacking(template string) engine.Result {
	return engine.Waiting(nil, "the ResourceClaimTemplate %s does not exist", template)
}

// madeFor returns the claim that has been made for the owner's entry, or nil.
func (r *reconciler) madeFor(owner cluster.Object, entry string) *resourcev1.ResourceClaim {
	made := slices.DeleteFunc(r.claims.ControlledBy(owner), func(c *resourcev1.ResourceClaim) bool { return c.Annotations[entryAnnotation] != entry })
	if len(made) == 0 {
		return nil
	}
	return cluster.FirstByName(made)
}

// claimFor first looks for what an earlier try made and did not get to record. It returns nil for want of the template.
func (r *reconciler) claimFor(ctx context.Context, owner cluster.Object, entry, templateName string) (*resourcev1.ResourceClaim, error) {
	if claim := r.madeFor(owner, entry); claim != nil {
		return claim, nil
	}
	template, found := r.templates.Get(cluster.Key{Namespace: owner.GetNamespace(), Name: templateName})
	if !found {
		r.cluster.Warningf(ctx, owner, "FailedResourceClaimCreation", "%s", lacking(templateName).Reason)
		return nil, nil
	}
	blueprint, name, ref := template.Spec.DeepCopy(), owner.GetName(), cluster.ControllerRef(owner)
	ref.BlockOwnerDeletion = nil // a reserved claim waits for its owner, which must not wait for it in turn
	claim := &resourcev1.ResourceClaim{Spec: blueprint.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), Labels: blueprint.Labels, Annotations: blueprint.Annotations, OwnerReferences: []metav1.OwnerReference{ref},
		GenerateName: strings.TrimRight(name[:min(len(name), 40)], ".") + "-" + entry + "-",
	}}
	unknown.Inherit(&claim.ObjectMeta, &blueprint.ObjectMeta)
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, entryAnnotation, entry)
	created, err := r.claims.Create(ctx, claim)
	r.metrics.created(claim, owner, err)
	if err != nil {
		r.cluster.Warningf(ctx, owner, "FailedResourceClaimCreation", "%s: %v", entry, err)
		return nil, fmt.Errorf("make the claim for %s: %w", entry, err)
	}
	return created, nil
}

// reserve does for a pod that was given its node by hand what the scheduler does for the rest.
func (r *reconciler) reserve(ctx context.Context, claim *resourcev1.ResourceClaim, pod *cluster.Pod, consumer resourcev1.ResourceClaimConsumerReference) error {
	if !needsReservation(claim, pod, consumer) {
		return nil
	}
	return r.claims.Status().Update(ctx, claim, func(claim *resourcev1.ResourceClaim) {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, consumer)
	})
}

func needsReservation(claim *resourcev1.ResourceClaim, pod *cluster.Pod, consumer resourcev1.ResourceClaimConsumerReference) bool {
	// Where we know the group, a reservation for an earlier one of its name does not count.
	reserved := !deviceclaims.ForGroup(consumer) && deviceclaims.Reserved(claim, pod) ||
		slices.ContainsFunc(claim.Status.ReservedFor, func(ref resourcev1.ResourceClaimConsumerReference) bool {
			return ref.UID == consumer.UID || ref.UID == pod.UID
		})
	return !reserved && pod.Scheduled() && claim.Status.Allocation != nil && claim.DeletionTimestamp == nil &&
		len(claim.Status.ReservedFor) < resourcev1.ResourceClaimReservedForMaxSize
}
