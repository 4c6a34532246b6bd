// Package backends says which pods stand behind a Service, at which addresses
// and ports. Endpoints and EndpointSlices are two renderings of that.
package backends

import (
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
)

// Selects reports whether the Service's endpoints come from pods. Those of any other are someone else's.
func Selects(service *v1.Service) bool {
	return len(service.Spec.Selector) > 0 && service.Spec.Type != v1.ServiceTypeExternalName
}

func selectorOf(service *v1.Service) *metav1.LabelSelector {
	if !Selects(service) {
		return nil
	}
	return &metav1.LabelSelector{MatchLabels: service.Spec.Selector}
}

// Relation ties Services to their pods.
type Relation struct {
	pods      cluster.PodView
	selectors cluster.Selectors[*v1.Service]
}

// New relates the cluster's Services and pods.
func New(c *cluster.Cluster) Relation {
	return Relation{pods: cluster.Pods(c), selectors: cluster.Of[*v1.Service](c).Selectors(selectorOf)}
}

// Pods returns the Service's pods that hold an address, in no order.
func (r Relation) Pods(service *v1.Service) []*cluster.Pod {
	return slices.DeleteFunc(r.pods.Selected(service.Namespace, selectorOf(service)), func(pod *cluster.Pod) bool { return !addressed(pod) })
}

// Services returns the keys of the Services that the pod stands behind.
func (r Relation) Services(pod *cluster.Pod) []cluster.Key {
	if !addressed(pod) {
		return nil
	}
	return cluster.Keys(r.selectors.Selecting(pod))
}

// Watch queues the Services whose endpoints a pod's change alters, once the batch period is over.
func (r Relation) Watch(batchPeriod time.Duration) engine.Watch {
	return engine.Delayed(batchPeriod, engine.Changes(r.pods.FromNow(), func(change cluster.Change[*cluster.Pod]) []cluster.Key {
		old, pod := change.Old, change.New
		switch {
		case old == nil:
			return r.Services(pod)
		case pod == nil:
			return r.Services(old)
		case addressed(old) != addressed(pod) || !maps.Equal(old.Labels, pod.Labels):
			return append(r.Services(old), r.Services(pod)...)
		case old.IsReady() != pod.IsReady() || old.Terminating() != pod.Terminating() || old.NodeName != pod.NodeName || !slices.Equal(old.IPs, pod.IPs):
			return r.Services(pod)
		default:
			return nil
		}
	}))
}

// addressed is false for a pod that has ended: its status still names an
// address, but another pod may have that by now.
func addressed(pod *cluster.Pod) bool { return len(pod.IPs) > 0 && !pod.Ended() }

// Headless reports whether the Service has no cluster IP.
func Headless(service *v1.Service) bool { return service.Spec.ClusterIP == v1.ClusterIPNone }

// Families returns the Service's IP families, the primary one first.
func Families(service *v1.Service) []v1.IPFamily {
	switch {
	case len(service.Spec.IPFamilies) > 0:
		return service.Spec.IPFamilies
	case netutils.IsIPv6String(service.Spec.ClusterIP): // stored before dual stack, and never defaulted
		return []v1.IPFamily{v1.IPv6Protocol}
	default:
		return []v1.IPFamily{v1.IPv4Protocol}
	}
}

// Address returns the pod's address of the family in canonical form, or "".
func Address(pod *cluster.Pod, family v1.IPFamily) string {
	for _, ip := range pod.IPs {
		if plainIPv4 := !strings.Contains(ip, ":") && ip != "" && ip[0] != '0' && !strings.Contains(ip, ".0"); plainIPv4 {
			if family == v1.IPv4Protocol {
				return ip
			}
		} else if parsed := netutils.ParseIPSloppy(ip); parsed != nil && netutils.IsIPv6(parsed) == (family == v1.IPv6Protocol) {
			return parsed.String()
		}
	}
	return ""
}

// Hostname returns the name that the pod has within the Service's DNS domain, or "".
func Hostname(pod *cluster.Pod, service *v1.Service) string {
	if pod.Spec.Subdomain != service.Name {
		return ""
	}
	return pod.Hostname
}

// Target returns the reference by which an endpoint names its pod.
func Target(pod *cluster.Pod) *v1.ObjectReference {
	return &v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

// Labels returns the labels that the Service hands down to its endpoints.
func Labels(service *v1.Service) map[string]string {
	labels := make(map[string]string, len(service.Labels)+3)
	maps.Copy(labels, service.Labels)
	if delete(labels, v1.IsHeadlessService); Headless(service) {
		labels[v1.IsHeadlessService] = ""
	}
	return labels
}

// Class is the pods that serve a Service's ports under the same numbers.
type Class struct {
	// Numbers has an entry for each of the Service's ports: zero if these pods lack it.
	Numbers []int32
	Pods    []*cluster.Pod
}

// Classes divides the pods by their port numbers, in a fixed order.
func Classes(service *v1.Service, pods []*cluster.Pod) []Class {
	var classes []Class
	bySpec := map[*cluster.PodSpec]int{} // replicas share a spec, so ports are looked up once for all
	for _, pod := range pods {
		i, known := bySpec[pod.Spec]
		if !known {
			numbers := make([]int32, len(service.Spec.Ports))
			for p, port := range service.Spec.Ports {
				numbers[p] = number(port, pod.Spec)
			}
			if i = slices.IndexFunc(classes, func(c Class) bool { return slices.Equal(c.Numbers, numbers) }); i < 0 {
				i, classes = len(classes), append(classes, Class{Numbers: numbers})
			}
			bySpec[pod.Spec] = i
		}
		classes[i].Pods = append(classes[i].Pods, pod)
	}
	slices.SortFunc(classes, func(a, b Class) int { return slices.Compare(a.Numbers, b.Numbers) })
	return classes
}

func number(port v1.ServicePort, spec *cluster.PodSpec) int32 {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal
	}
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c cluster.Container) bool { return !c.Sidecar })
	for _, container := range slices.Concat(spec.Containers, sidecars) {
		for _, p := range container.Ports {
			if p.Name == port.TargetPort.StrVal && p.Protocol == port.Protocol {
				return p.ContainerPort
			}
		}
	}
	return 0
}

// TriggerTime returns when the oldest change that a write publishes was made,
// given the pods that it adds or whose readiness it changes. It may be zero.
func TriggerTime(service *v1.Service, firstWrite bool, changed []*cluster.Pod) time.Time {
	if firstWrite {
		return service.CreationTimestamp.Time
	}
	var oldest cluster.Instant
	for _, pod := range changed {
		if pod.ReadyChanged != 0 && (oldest == 0 || pod.ReadyChanged < oldest) {
			oldest = pod.ReadyChanged
		}
	}
	return oldest.Time()
}

// Stamp records the trigger time, from which kube-proxy measures its latency. A zero time removes the last one.
func Stamp(meta *metav1.ObjectMeta, trigger time.Time) {
	if delete(meta.Annotations, v1.EndpointsLastChangeTriggerTime); !trigger.IsZero() {
		metav1.SetMetaDataAnnotation(meta, v1.EndpointsLastChangeTriggerTime, trigger.UTC().Format(time.RFC3339Nano))
	}
}
