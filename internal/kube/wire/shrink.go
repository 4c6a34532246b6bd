package wire

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/pod"
)

// Shrinker is what the caches of a process have in common.
type Shrinker struct {
	pods  *pod.Compactor
	nodes nodeShrinker
}

func NewShrinker() Shrinker { return Shrinker{pods: pod.NewCompactor(), nodes: newNodeShrinker()} }

// Shrink turns an object fresh off the wire into what the cache keeps of it.
func (s Shrinker) Shrink(k kube.Kind, o kube.Object) kube.Object {
	o.SetManagedFields(nil)
	switch o := o.(type) {
	case *v1.Pod:
		if k.Form == kube.Trimmed {
			return s.pods.Compact(o)
		}
	case *replica:
		return o.Pod
	case *v1.Node:
		s.nodes.shrink(o)
	case *metav1.PartialObjectMetadata:
		o.Annotations = nil // last-applied would hold a Secret's data
		o.SetGroupVersionKind(k.GroupVersion().WithKind(k.Kind))
	}
	// A quantity stores its text when it is first encoded. That must happen before the object is shared.
	if sized, ok := o.(interface{ Size() int }); ok && k.Form == kube.InFull {
		sized.Size()
	}
	return o
}
