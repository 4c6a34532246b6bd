package wire

import (
	"bytes"
	"iter"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/pod"
)

// Replicas differ in only a few fields, so the rest is looked up by its bytes and decoded only once.
// Together with shorter replays, that saves a third of the CPU to start at 20,000 pods.
// A test holds the result to that of a full decoding.

const (
	podMetadata, podSpec, podStatus         protowire.Number = 1, 2, 3
	specVolumes, specNodeName, specHostname protowire.Number = 1, 10, 16
	metaAnnotations, volumeSource           protowire.Number = 12, 2
)

var (
	// hostPath, emptyDir, secret, downwardAPI, configMap, projected, image: those that a compact pod leaves out
	nodeLocalSources = []protowire.Number{1, 2, 6, 16, 19, 26, 30}

	commonMetaCuts = allBut(2, 3, 11, 13, 14) // generateName, namespace, labels, ownerReferences, finalizers

	unmounted = containerCuts.and(cuts{9: nil})
	sizes     = allBut(1, 10, 11) // of a container's status: name, allocatedResources, resources
	// The sizes go with the spec, since they only show whether a resize is under way.
	commonSpecCuts = cuts{
		podMetadata: nil,
		podSpec:     podCuts[podSpec].and(cuts{specVolumes: nil, specNodeName: nil, specHostname: nil, 2: unmounted, 20: unmounted}),
		podStatus:   allBut().and(cuts{8: sizes, 10: sizes}),
	}

	unsized = containerStatusCuts.and(cuts{10: nil, 11: nil})
	ownCuts = cuts{
		podMetadata: podCuts[podMetadata].and(cuts{2: nil, 3: nil, 11: nil, metaAnnotations: nil, 13: nil, 14: nil}),
		podSpec:     allBut(specNodeName, specHostname),
		podStatus:   podCuts[podStatus].and(cuts{8: unsized, 10: unsized}),
	}

	scratchPods = sync.Pool{New: func() any { return new(v1.Pod) }}
)

// replica is a compact pod on its way to Shrink.
type replica struct {
	*pod.Pod
	kind metav1.TypeMeta
}

func (r *replica) GetObjectKind() schema.ObjectKind { return &r.kind }

func (r *replica) DeepCopyObject() runtime.Object { return new(*r) } // a compact pod never changes

// commonParts finds what replicas share. Its methods return nil for a pod that needs the usual decoding.
type commonParts struct {
	metas *kube.Pool[pod.Meta]
	// sized finds by spec and sizes what specs has by spec alone. A pod must keep its Spec
	// as its containers start: quota would take another for a new charge, and count again.
	sized, specs *kube.Pool[pod.Spec]
}

// sharingParts is shrinkingCuts.unmarshal, but gives a replica for a pod that has only its node's own volumes.
func sharingParts() unmarshaler {
	common := commonParts{metas: kube.NewPool[pod.Meta](), sized: kube.NewPool[pod.Spec](), specs: kube.NewPool[pod.Spec]()}
	return func(gvk schema.GroupVersionKind, raw []byte) (runtime.Object, error) {
		if gvk == podKind && onlyNodeLocalVolumes(raw) {
			if compact := common.compact(raw); compact != nil {
				return &replica{Pod: compact}, nil
			}
		}
		return shrinkingCuts.unmarshal(gvk, raw)
	}
}

func (c commonParts) compact(raw []byte) *pod.Pod {
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	buffer.Grow(len(raw))
	room := buffer.AvailableBuffer()
	meta, spec := c.meta(room, raw), c.spec(room, raw)
	own, ok := ownCuts.appendCut(room, raw)

	scratch := scratchPods.Get().(*v1.Pod)
	defer scratchPods.Put(scratch)
	*scratch = v1.Pod{Status: v1.PodStatus{Conditions: scratch.Status.Conditions[:0], ContainerStatuses: scratch.Status.ContainerStatuses[:0]}}
	if meta == nil || spec == nil || !ok || scratch.Unmarshal(own) != nil {
		return nil
	}
	return pod.Replica(scratch, meta, spec)
}

func (c commonParts) meta(common, raw []byte) *pod.Meta {
	for metadata := range fields(raw, podMetadata) {
		var ok bool
		if common, ok = commonMetaCuts.appendCut(common, metadata); !ok {
			return nil
		}
		for annotation := range fields(metadata, metaAnnotations) {
			if key, _ := firstTwo(annotation); key == nil || pod.KeepsAnnotation(string(key)) {
				common = protowire.AppendBytes(protowire.AppendTag(common, metaAnnotations, protowire.BytesType), annotation)
			}
		}
	}
	return c.metas.GetEncoded(common, func() *pod.Meta {
		var alone metav1.ObjectMeta
		if alone.Unmarshal(common) != nil {
			return nil
		}
		return pod.MetaOf(&alone)
	})
}

func (c commonParts) spec(room, raw []byte) *pod.Spec {
	common, ok := commonSpecCuts.appendCut(room, raw)
	if !ok {
		return nil
	}
	return c.sized.GetEncoded(common, func() *pod.Spec {
		var alone v1.Pod
		if alone.Unmarshal(common) != nil {
			return nil
		}
		spec := c.specs.Get(&alone.Spec, func() *pod.Spec { return pod.SpecOf(&alone.Spec) })
		if len(spec.Resizes(&alone.Status)) > 0 {
			return nil
		}
		return spec
	})
}

func onlyNodeLocalVolumes(pod []byte) bool {
	for spec := range fields(pod, podSpec) {
		for volume := range fields(spec, specVolumes) {
			if !nodeLocal(volume) {
				return false
			}
		}
	}
	return true
}

func nodeLocal(volume []byte) bool {
	for source := range fields(volume, volumeSource) {
		for _, number := range nodeLocalSources {
			for range fields(source, number) {
				return true
			}
		}
	}
	return false
}

// fields yields the values of one number, as far as the message is well-formed.
func fields(message []byte, wanted protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(message) > 0 {
			number, value, size := nextField(message)
			if size < 0 || number == wanted && value != nil && !yield(value) {
				return
			}
			message = message[size:]
		}
	}
}
