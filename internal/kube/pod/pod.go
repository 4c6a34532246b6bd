// Package pod holds the compact form in which pods are cached.
package pod

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/kube"
)

// Pod is what controllers read of a pod. Since it is not a v1.Pod, it cannot
// be written back. Replicas share their labels, owners and Spec.
type Pod struct {
	// ObjectMeta has only the annotations under keptAnnotationPrefixes.
	metav1.ObjectMeta
	Spec *Spec

	NodeName types.NodeName
	Hostname string
	// Volumes are those that may need a claim or an attachment.
	Volumes []v1.Volume
	// SELinux is nil unless the pod says something of those volumes' labels.
	SELinux *SELinux

	Phase v1.PodPhase
	IPs   []string
	// Ready is the Ready condition's status; empty if there is none.
	Ready v1.ConditionStatus
	// ReadyChanged is the Ready condition's last transition, by the node's clock.
	ReadyChanged, ScheduledAt, StartedAt Instant
	// Restarts and SidecarRestarts are those of the container that has most.
	Restarts, SidecarRestarts int32
	TotalRestarts             int32
	// Ran is true once any container has started.
	Ran bool
	// Details is never nil, and shared while there is nothing in it.
	Details *Details

	sharedMeta *Meta // keeps the shared maps findable
}

// Spec is the part of a spec that replicas have in common.
type Spec struct {
	InitContainers, Containers []Container
	Tolerations                []v1.Toleration
	// NodeAffinity is the required affinity, by which a DaemonSet's pod names its node.
	NodeAffinity                  *v1.NodeSelector
	Subdomain                     string
	ServiceAccountName            string
	PriorityClassName             string
	RestartPolicy                 v1.RestartPolicy
	ActiveDeadlineSeconds         *int64
	TerminationGracePeriodSeconds *int64
	HostNetwork                   bool
	Overhead                      v1.ResourceList
	Resources                     *v1.ResourceRequirements
	ResourceClaims                []v1.PodResourceClaim
	// Group names the pod's PodGroup, if it has one.
	Group string
	// CrossNamespaceAffinity is true if a pod affinity term looks into other namespaces.
	CrossNamespaceAffinity bool
}

// Container is what controllers read of a container.
type Container struct {
	Name      string
	Ports     []v1.ContainerPort
	Resources v1.ResourceRequirements
	// Sidecar marks an init container that keeps running.
	Sidecar bool
}

// Details is the part of a status that healthy pods do not have.
type Details struct {
	Reason, Message string
	// Conditions leaves out, unless the pod failed, the kubelet's routine ones and a true PodScheduled.
	Conditions []v1.PodCondition
	// Exits lists the containers, init containers too, that are now terminated.
	// It is kept once the pod has ended or is being deleted.
	Exits                 []Exit
	ResourceClaimStatuses []v1.PodResourceClaimStatus
	// ExtendedClaim names the ResourceClaim that the scheduler made for the pod's extended resources.
	ExtendedClaim string
	// Resizes lists the containers, init containers too, whose resources on the node are not those of their spec.
	Resizes []Resize
}

// Resize is what a container has while it is being resized in place.
type Resize struct {
	Container string
	// Allocated is the requests that the kubelet has admitted.
	Allocated v1.ResourceList
	// Actual is what the container runs with.
	Actual v1.ResourceRequirements
}

// Exit is how a container ended.
type Exit struct {
	Container  string
	Code       int32
	Message    string
	FinishedAt Instant
}

// Instant is an API timestamp, in a third of the space of a time.Time. Zero means none.
type Instant int64

// InstantOf converts an API timestamp, which may be nil.
func InstantOf(t *metav1.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(t.Unix())
}

// Time returns the instant, or the zero time.
func (i Instant) Time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(int64(i), 0)
}

// Scheduled reports whether the pod has a node.
func (p *Pod) Scheduled() bool { return p.NodeName != "" }

// Terminating reports whether the pod is being deleted.
func (p *Pod) Terminating() bool { return p.DeletionTimestamp != nil }

// GraceOver is true of a deleted pod whose kubelet has let it go, or that was deleted by force.
func (p *Pod) GraceOver() bool {
	return p.Terminating() && p.DeletionGracePeriodSeconds != nil && *p.DeletionGracePeriodSeconds == 0
}

// Ended reports whether the pod has succeeded or failed.
func (p *Pod) Ended() bool { return p.Phase == v1.PodSucceeded || p.Phase == v1.PodFailed }

// Active reports whether the pod counts as a replica.
func (p *Pod) Active() bool { return !p.Ended() && !p.Terminating() }

// IsReady reports whether the Ready condition is true.
func (p *Pod) IsReady() bool { return p.Ready == v1.ConditionTrue }

// AvailableIn returns how much longer a ready pod needs to count as available:
// zero if it does. For a pod that is not on its way there, ok is false.
func (p *Pod) AvailableIn(minReadySeconds int32, now time.Time) (_ time.Duration, ok bool) {
	switch {
	case !p.IsReady():
		return 0, false
	case minReadySeconds == 0:
		return 0, true
	case p.ReadyChanged == 0:
		return 0, false
	default:
		return max(0, p.ReadyChanged.Time().Add(time.Duration(minReadySeconds)*time.Second).Sub(now)), true
	}
}

// Available reports whether the pod has been ready for long enough.
func (p *Pod) Available(minReadySeconds int32, now time.Time) bool {
	left, ok := p.AvailableIn(minReadySeconds, now)
	return ok && left == 0
}

// Condition returns one of Details.Conditions, or nil.
func (p *Pod) Condition(t v1.PodConditionType) *v1.PodCondition {
	if i := slices.IndexFunc(p.Details.Conditions, func(c v1.PodCondition) bool { return c.Type == t }); i >= 0 {
		return &p.Details.Conditions[i]
	}
	return nil
}

// ClaimKeys returns the claims that the pod mounts, ephemeral ones included.
func (p *Pod) ClaimKeys() []kube.Key {
	var keys []kube.Key
	for _, volume := range p.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			keys = append(keys, kube.Key{Namespace: p.Namespace, Name: volume.PersistentVolumeClaim.ClaimName})
		case volume.Ephemeral != nil:
			keys = append(keys, kube.Key{Namespace: p.Namespace, Name: p.Name + "-" + volume.Name})
		}
	}
	return keys
}

// GroupKeys returns the key of the pod's PodGroup, if it has one.
func (p *Pod) GroupKeys() []kube.Key {
	if p.Spec.Group == "" {
		return nil
	}
	return []kube.Key{{Namespace: p.Namespace, Name: p.Spec.Group}}
}

// NodeKeys returns the key of the pod's node, if it has one.
func (p *Pod) NodeKeys() []kube.Key {
	if !p.Scheduled() {
		return nil
	}
	return []kube.Key{{Name: string(p.NodeName)}}
}

// FailedByItself is true of a pod that failed or was evicted, and not of one that a person deleted or drained.
func (p *Pod) FailedByItself() bool {
	if !p.Terminating() {
		return p.Phase == v1.PodFailed
	}
	// A kubelet also fails a pod that someone simply deleted.
	disruption := p.Condition(v1.DisruptionTarget)
	return disruption != nil && disruption.Status == v1.ConditionTrue && disruption.Reason != "EvictionByEvictionAPI" ||
		p.Phase == v1.PodFailed && p.Details.Reason != ""
}

// Failure says why the pod failed or was evicted.
func (p *Pod) Failure() string {
	reason, message := p.Details.Reason, p.Details.Message
	if disruption := p.Condition(v1.DisruptionTarget); reason == "" && disruption != nil {
		reason, message = disruption.Reason, disruption.Message
	}
	return cmp.Or(strings.Trim(reason+": "+message, ": "), "no reason given")
}

// GroupVersionKind returns that of a v1.Pod.
func (*Pod) GroupVersionKind() schema.GroupVersionKind { return v1.SchemeGroupVersion.WithKind("Pod") }
