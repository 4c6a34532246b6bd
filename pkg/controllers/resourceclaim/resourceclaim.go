// Package resourceclaim makes the ResourceClaims that pods ask for by template,
// and frees a claim's devices once its pods are done.
package resourceclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

const (
	workers = 25
	// entryAnnotation names the entry of the pod's spec that a claim was made for.
	entryAnnotation = "resource.kubernetes.io/pod-claim-name"
)

// Config holds the controller's settings. There are none.
type Config struct{}

// New declares the controller. The engine runs it.
func New(c *cluster.Cluster, _ Config) engine.Controller {
	r := reconciler{cluster: c, pods: cluster.Pods(c), claims: cluster.ResourceClaims(c), templates: cluster.ResourceClaimTemplates(c)}
	byClaim, byTemplate := r.pods.Index("resource-claim", claimKeys), r.pods.Index("resource-claim-template", templateKeys)
	return engine.Group(
		engine.New(c, engine.Spec[*cluster.Pod]{
			Name: "resource_claim", For: r.pods, Workers: workers, Reconcile: r.equip,
			Only: func(pod *cluster.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 && pod.Active() },
			Watches: []engine.Watch{
				engine.Map(r.claims, func(claim *resourcev1.ResourceClaim) []cluster.Key {
					return cluster.Keys(byClaim.Get(cluster.KeyOf(claim)))
				}),
				engine.Map(r.templates, func(t *resourcev1.ResourceClaimTemplate) []cluster.Key {
					return cluster.Keys(byTemplate.Get(cluster.KeyOf(t)))
				}),
			},
		}),
		engine.New(c, engine.Spec[*resourcev1.ResourceClaim]{
			Name: "resource_claim_release", For: r.claims, Workers: workers, Reconcile: r.release,
			Watches: []engine.Watch{engine.Map(r.pods, claimKeys)},
		}),
	)
}

type reconciler struct {
	cluster   *cluster.Cluster
	pods      cluster.PodView
	claims    cluster.Resource[*resourcev1.ResourceClaim]
	templates cluster.Resource[*resourcev1.ResourceClaimTemplate]
}

// claimName is empty for an entry that needs no claim. It is not known until the pod's status has it.
func claimName(pod *cluster.Pod, entry v1.PodResourceClaim) (name string, known bool) {
	if entry.ResourceClaimName != nil {
		return *entry.ResourceClaimName, true
	}
	for _, status := range pod.Details.ResourceClaimStatuses {
		if status.Name == entry.Name {
			return ptr.Deref(status.ResourceClaimName, ""), true
		}
	}
	return "", false
}

func claimKeys(pod *cluster.Pod) (keys []cluster.Key) {
	for _, entry := range pod.Spec.ResourceClaims {
		if name, _ := claimName(pod, entry); name != "" {
			keys = append(keys, cluster.Key{Namespace: pod.Namespace, Name: name})
		}
	}
	return keys
}

func templateKeys(pod *cluster.Pod) (keys []cluster.Key) {
	for _, entry := range pod.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName != nil {
			keys = append(keys, cluster.Key{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName})
		}
	}
	return keys
}

func (r reconciler) equip(ctx context.Context, pod *cluster.Pod) engine.Result {
	result := engine.Done()
	var statuses []v1.PodResourceClaimStatus
	var errs []error
	for _, entry := range pod.Spec.ResourceClaims {
		name, known := claimName(pod, entry)
		claim, found := r.claims.Get(cluster.Key{Namespace: pod.Namespace, Name: name})
		switch {
		case found && (entry.ResourceClaimName != nil || metav1.IsControlledBy(claim, pod)):
			errs = append(errs, r.reserve(ctx, claim, pod))
		case entry.ResourceClaimTemplateName == nil, known && name == "":
		default:
			template, found := r.templates.Get(cluster.Key{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName})
			if !found {
				result = engine.Waiting(nil, "the ResourceClaimTemplate %s does not exist", *entry.ResourceClaimTemplateName)
				r.cluster.Warningf(ctx, pod, "FailedResourceClaimCreation", "%s", result.Reason)
			} else if claim, err := r.claimFor(ctx, pod, entry.Name, template); err != nil {
				r.cluster.Warningf(ctx, pod, "FailedResourceClaimCreation", "%s: %v", entry.Name, err)
				errs = append(errs, fmt.Errorf("make the claim for %s: %w", entry.Name, err))
			} else {
				statuses = append(statuses, v1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &claim.Name})
			}
		}
	}
	if len(statuses) > 0 {
		_, err := r.pods.Patch(ctx, pod, cluster.Patch{Subresource: "status", Strategic: true, Body: cluster.Fields{"status": cluster.Fields{"resourceClaimStatuses": statuses}}})
		errs = append(errs, cluster.IgnoreGone(err))
	}
	if err := errors.Join(errs...); err != nil {
		return engine.Failed(err)
	}
	return result
}

// claimFor first looks for what an earlier try made and did not get to record.
func (r reconciler) claimFor(ctx context.Context, pod *cluster.Pod, entry string, template *resourcev1.ResourceClaimTemplate) (*resourcev1.ResourceClaim, error) {
	if made := slices.DeleteFunc(r.claims.ControlledBy(pod), func(c *resourcev1.ResourceClaim) bool { return c.Annotations[entryAnnotation] != entry }); len(made) > 0 {
		return cluster.FirstByName(made), nil
	}
	blueprint := template.Spec.DeepCopy()
	claim := &resourcev1.ResourceClaim{Spec: blueprint.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Labels: blueprint.Labels, Annotations: blueprint.Annotations, OwnerReferences: []metav1.OwnerReference{cluster.ControllerRef(pod)},
		GenerateName: strings.TrimRight(pod.Name[:min(len(pod.Name), 40)], ".") + "-" + entry + "-",
	}}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, entryAnnotation, entry)
	return r.claims.Create(ctx, claim)
}

// reserve does for a pod that was given its node by hand what the scheduler does for the rest.
func (r reconciler) reserve(ctx context.Context, claim *resourcev1.ResourceClaim, pod *cluster.Pod) error {
	if !pod.Scheduled() || claim.Status.Allocation == nil || claim.DeletionTimestamp != nil || len(claim.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize ||
		slices.ContainsFunc(claim.Status.ReservedFor, func(ref resourcev1.ResourceClaimConsumerReference) bool { return ref.UID == pod.UID }) {
		return nil
	}
	_, err := r.claims.UpdateStatus(ctx, claim, func(claim *resourcev1.ResourceClaim) {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	})
	return err
}
