package pod

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/kube"
)

// keptAnnotationPrefixes cover the pod annotations that controllers read.
var keptAnnotationPrefixes = []string{
	"controller.kubernetes.io/", "batch.kubernetes.io/", v1.MirrorPodAnnotationKey, "trimtab.io/",
}

// KeepsAnnotation reports whether a compact pod has the annotation.
func KeepsAnnotation(key string) bool {
	return slices.ContainsFunc(keptAnnotationPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// Meta is the part of the metadata that replicas have in common.
type Meta struct {
	namespace, generateName string
	labels, annotations     map[string]string
	owners                  []metav1.OwnerReference
	finalizers              []string
}

// noDetails is shared by all healthy pods.
var noDetails = &Details{}

// Compactor turns pods into their compact form.
type Compactor struct {
	metas *kube.Pool[Meta]
	specs *kube.Pool[Spec]
}

func NewCompactor() *Compactor {
	return &Compactor{metas: kube.NewPool[Meta](), specs: kube.NewPool[Spec]()}
}

// Of returns what a cache would hold of the pod, sharing nothing. It
// is for tests of decisions.
func Of(pod *v1.Pod) *Pod { return NewCompactor().Compact(pod.DeepCopy()) }

// Compact takes the pod apart: the caller must not use it again.
func (c *Compactor) Compact(in *v1.Pod) *Pod {
	volumes := slices.Clone(slices.DeleteFunc(in.Spec.Volumes, func(v v1.Volume) bool { return nodeLocal(&v.VolumeSource) }))
	seLinux := seLinuxOf(&in.Spec, volumes) // before the containers are stripped
	pod := Replica(in, c.sharedMeta(&in.ObjectMeta), c.sharedSpec(&in.Spec))
	if len(volumes) > 0 {
		pod.Volumes, pod.SELinux = volumes, seLinux
	}
	return pod
}

// Replica is Compact for a pod whose common parts are known, and whose volumes are all its node's own.
// It keeps neither the pod nor the arrays of its conditions and container statuses.
func Replica(in *v1.Pod, meta *Meta, spec *Spec) *Pod {
	pod := &Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: in.Name, UID: in.UID, ResourceVersion: in.ResourceVersion, Generation: in.Generation,
			CreationTimestamp: in.CreationTimestamp,
			DeletionTimestamp: in.DeletionTimestamp, DeletionGracePeriodSeconds: in.DeletionGracePeriodSeconds,
			Namespace: meta.namespace, GenerateName: meta.generateName,
			Labels: meta.labels, Annotations: meta.annotations, OwnerReferences: meta.owners, Finalizers: meta.finalizers,
		},
		sharedMeta: meta,
		Spec:       spec,
		NodeName:   types.NodeName(in.Spec.NodeName),
		Hostname:   in.Spec.Hostname,
		Phase:      constant(in.Status.Phase, v1.PodRunning, v1.PodPending, v1.PodSucceeded, v1.PodFailed),
		StartedAt:  InstantOf(in.Status.StartTime),
	}
	for _, ip := range in.Status.PodIPs {
		pod.IPs = append(pod.IPs, ip.IP)
	}
	details := Details{Reason: in.Status.Reason, Message: in.Status.Message, ResourceClaimStatuses: in.Status.ResourceClaimStatuses}
	details.Conditions = pod.takeConditions(in.Status.Conditions)
	details.Exits = pod.takeContainerStatuses(&in.Status)
	details.Resizes = spec.Resizes(&in.Status)
	if extended := in.Status.ExtendedResourceClaimStatus; extended != nil {
		details.ExtendedClaim = extended.ResourceClaimName
	}
	pod.Details = noDetails
	if details.Reason != "" || details.Message != "" || details.ExtendedClaim != "" ||
		len(details.Conditions)+len(details.Exits)+len(details.ResourceClaimStatuses)+len(details.Resizes) > 0 {
		pod.Details = new(details)
	}
	return pod
}

// constant returns the program's own copy of a usual value, so that no pod keeps another.
func constant[T ~string](value T, usual ...T) T {
	if at := slices.Index(usual, value); at >= 0 {
		return usual[at]
	}
	return value
}

func nodeLocal(s *v1.VolumeSource) bool {
	return s.Projected != nil || s.ConfigMap != nil || s.Secret != nil || s.EmptyDir != nil ||
		s.DownwardAPI != nil || s.HostPath != nil || s.Image != nil
}

func (p *Pod) takeConditions(conditions []v1.PodCondition) (notable []v1.PodCondition) {
	for _, c := range conditions {
		routine := true
		switch c.Type {
		case v1.PodReady:
			p.Ready, p.ReadyChanged = constant(c.Status, v1.ConditionTrue, v1.ConditionFalse), InstantOf(&c.LastTransitionTime)
		case v1.PodScheduled:
			if routine = c.Status == v1.ConditionTrue; routine {
				p.ScheduledAt = InstantOf(&c.LastTransitionTime)
			}
		case v1.PodInitialized, v1.ContainersReady, v1.PodReadyToStartContainers:
		default:
			routine = false
		}
		if !routine || p.Phase == v1.PodFailed {
			notable = append(notable, c)
		}
	}
	return notable
}

func (p *Pod) takeContainerStatuses(status *v1.PodStatus) (exits []Exit) {
	take := func(s *v1.ContainerStatus) {
		p.TotalRestarts += s.RestartCount
		ended := s.State.Terminated
		p.Ran = p.Ran || s.State.Running != nil || started(ended) || started(s.LastTerminationState.Terminated)
		if ended != nil && !p.Active() {
			exits = append(exits, Exit{Container: s.Name, Code: ended.ExitCode, Message: ended.Message, FinishedAt: InstantOf(&ended.FinishedAt)})
		}
	}
	for i := range status.ContainerStatuses {
		take(&status.ContainerStatuses[i])
		p.Restarts = max(p.Restarts, status.ContainerStatuses[i].RestartCount)
	}
	for i := range status.InitContainerStatuses {
		s := &status.InitContainerStatuses[i]
		take(s)
		if slices.ContainsFunc(p.Spec.InitContainers, func(c Container) bool { return c.Sidecar && c.Name == s.Name }) {
			p.SidecarRestarts = max(p.SidecarRestarts, s.RestartCount)
		}
	}
	return exits
}

// Resizes returns the containers that the status shows with other resources than the spec's.
func (s *Spec) Resizes(status *v1.PodStatus) []Resize {
	return append(resizes(s.Containers, status.ContainerStatuses), resizes(s.InitContainers, status.InitContainerStatuses)...)
}

func resizes(containers []Container, statuses []v1.ContainerStatus) (found []Resize) {
	// What a status leaves out is as the spec has it.
	differs := func(want, has v1.ResourceList) bool {
		return len(has) > 0 && !maps.EqualFunc(want, has, resource.Quantity.Equal)
	}
	for i := range statuses {
		s := &statuses[i]
		at := slices.IndexFunc(containers, func(c Container) bool { return c.Name == s.Name })
		if at < 0 {
			continue
		}
		want, actual := containers[at].Resources, ptr.Deref(s.Resources, v1.ResourceRequirements{})
		// A running container that lacks all that it asks for is being given its first request or limit.
		bare := s.Resources != nil && (len(actual.Requests) == 0 && len(want.Requests) > 0 || len(actual.Limits) == 0 && len(want.Limits) > 0)
		if bare || differs(want.Requests, actual.Requests) || differs(want.Limits, actual.Limits) || differs(want.Requests, s.AllocatedResources) {
			found = append(found, Resize{Container: s.Name, Allocated: s.AllocatedResources, Actual: actual})
		}
	}
	return found
}

// started tells a real exit from the one that a kubelet invents for a container that it never found.
func started(t *v1.ContainerStateTerminated) bool { return t != nil && !t.StartedAt.IsZero() }

func (c *Compactor) sharedMeta(in *metav1.ObjectMeta) *Meta {
	common := metav1.ObjectMeta{
		Namespace: in.Namespace, GenerateName: in.GenerateName,
		Labels: in.Labels, Annotations: keptAnnotations(in), OwnerReferences: in.OwnerReferences, Finalizers: in.Finalizers,
	}
	return c.metas.Get(&common, func() *Meta { return MetaOf(&common) })
}

// MetaOf returns what replicas have in common. It points into the metadata.
func MetaOf(in *metav1.ObjectMeta) *Meta {
	return &Meta{
		namespace: in.Namespace, generateName: in.GenerateName, labels: in.Labels, annotations: keptAnnotations(in),
		// Clipped, so that an append by one reader cannot reach another.
		owners: slices.Clip(in.OwnerReferences), finalizers: slices.Clip(in.Finalizers),
	}
}

// keptAnnotations returns a new map, since one keeps the room of what is deleted from it.
func keptAnnotations(in *metav1.ObjectMeta) (kept map[string]string) {
	for key, value := range in.Annotations {
		if !KeepsAnnotation(key) {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[key] = value
	}
	return kept
}

// sharedSpec finds the PodSpec by the encoding of just the fields that it keeps.
func (c *Compactor) sharedSpec(in *v1.PodSpec) *Spec {
	kept := v1.PodSpec{
		InitContainers: keptOfContainers(in.InitContainers), Containers: keptOfContainers(in.Containers),
		Tolerations: in.Tolerations, Affinity: in.Affinity, Subdomain: in.Subdomain,
		ServiceAccountName: in.ServiceAccountName, PriorityClassName: in.PriorityClassName, RestartPolicy: in.RestartPolicy,
		ActiveDeadlineSeconds: in.ActiveDeadlineSeconds, TerminationGracePeriodSeconds: in.TerminationGracePeriodSeconds,
		HostNetwork: in.HostNetwork, Overhead: in.Overhead, Resources: in.Resources, ResourceClaims: in.ResourceClaims,
		SchedulingGroup: in.SchedulingGroup,
	}
	return c.specs.Get(&kept, func() *Spec { return SpecOf(&kept) })
}

// SpecOf returns what replicas have in common. It points into the spec.
func SpecOf(in *v1.PodSpec) *Spec {
	spec := &Spec{
		InitContainers: compactContainers(in.InitContainers), Containers: compactContainers(in.Containers),
		Tolerations: in.Tolerations, Subdomain: in.Subdomain,
		ServiceAccountName: in.ServiceAccountName, PriorityClassName: in.PriorityClassName, RestartPolicy: in.RestartPolicy,
		ActiveDeadlineSeconds: in.ActiveDeadlineSeconds, TerminationGracePeriodSeconds: in.TerminationGracePeriodSeconds,
		HostNetwork: in.HostNetwork, Overhead: in.Overhead, Resources: in.Resources, ResourceClaims: in.ResourceClaims,
		CrossNamespaceAffinity: crossesNamespaces(in.Affinity),
	}
	if in.SchedulingGroup != nil {
		spec.Group = ptr.Deref(in.SchedulingGroup.PodGroupName, "")
	}
	if in.Affinity != nil && in.Affinity.NodeAffinity != nil {
		spec.NodeAffinity = in.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return spec
}

func keptOfContainers(containers []v1.Container) []v1.Container {
	for i := range containers {
		c := &containers[i]
		*c = v1.Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
	}
	return containers
}

func compactContainers(in []v1.Container) (out []Container) {
	for _, c := range in {
		sidecar := c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
		out = append(out, Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, Sidecar: sidecar})
	}
	return out
}

func crossesNamespaces(affinity *v1.Affinity) bool {
	if affinity == nil {
		return false
	}
	crosses := func(t v1.PodAffinityTerm) bool { return len(t.Namespaces) > 0 || t.NamespaceSelector != nil }
	anyCrosses := func(required []v1.PodAffinityTerm, preferred []v1.WeightedPodAffinityTerm) bool {
		return slices.ContainsFunc(required, crosses) ||
			slices.ContainsFunc(preferred, func(w v1.WeightedPodAffinityTerm) bool { return crosses(w.PodAffinityTerm) })
	}
	toward, away := affinity.PodAffinity, affinity.PodAntiAffinity
	return toward != nil && anyCrosses(toward.RequiredDuringSchedulingIgnoredDuringExecution, toward.PreferredDuringSchedulingIgnoredDuringExecution) ||
		away != nil && anyCrosses(away.RequiredDuringSchedulingIgnoredDuringExecution, away.PreferredDuringSchedulingIgnoredDuringExecution)
}
