package wire

import (
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/kube"
)

func TestEveryTypedKindIsKnownToTheCodec(t *testing.T) {
	for _, k := range kube.TypedKinds {
		if !kube.Scheme().Recognizes(k.GroupVersion().WithKind(k.Kind)) {
			t.Errorf("%s cannot be decoded", k)
		}
	}
}

func TestShrinkingDropsWhatNoControllerReads(t *testing.T) {
	meta := metav1.ObjectMeta{Annotations: map[string]string{v1.LastAppliedConfigAnnotation: "secret"}, ManagedFields: make([]metav1.ManagedFieldsEntry, 1)}
	secrets := kube.KindFor(kube.API{GroupVersionResource: v1.SchemeGroupVersion.WithResource("secrets"), Kind: "Secret", Namespaced: true})
	secret := Shrinker{}.Shrink(secrets, &metav1.PartialObjectMetadata{ObjectMeta: meta})
	if secrets.Form != kube.MetadataOnly || secret.GetAnnotations() != nil || secret.GetManagedFields() != nil || kube.KindOf(secret).Kind != "Secret" {
		t.Errorf("a Secret is cached as %+v", secret)
	}
	node := NewShrinker().Shrink(kube.Kind{}, &v1.Node{ObjectMeta: meta, Status: v1.NodeStatus{Images: make([]v1.ContainerImage, 1)}}).(*v1.Node)
	if node.Status.Images != nil || node.ManagedFields != nil || node.Annotations == nil {
		t.Errorf("a Node is cached as %+v", node)
	}
}

// Several controllers encode one cached object at once, so any write would be a race.
func TestComparingLeavesACachedObjectUntouched(t *testing.T) {
	set := &appsv1.ReplicaSet{}
	set.Spec.Template.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("64Mi"))}}}}
	cached := NewShrinker().Shrink(kube.Kind{Form: kube.InFull}, set).(*appsv1.ReplicaSet)
	before := cached.DeepCopy()
	if !kube.SameEncoding(cached, cached.DeepCopy()) || !reflect.DeepEqual(cached, before) {
		t.Error("the object differs from its copy, or was changed by the comparison")
	}
}

func TestUnmanagedObjectsOfEveryKindLackOnlyTheirManagedFields(t *testing.T) {
	for seed, k := range kube.TypedKinds {
		empty, _ := kube.Scheme().New(k.GroupVersion().WithKind(k.Kind))
		sent := filled(empty, int64(seed)).(kube.Whole)
		sent.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kubectl"}})
		wire := encoded(t, sent)
		want := decoded[kube.Whole](t, wholeSerializer, wire)
		want.SetManagedFields(nil)
		if got := decoded[kube.Whole](t, Unmanaged(), wire); !kube.SameEncoding(got, want) {
			t.Errorf("%s: got %v, want %v", k, got, want)
		}
	}
}
