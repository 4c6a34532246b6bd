package cluster

import (
	"reflect"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Several controllers encode one cached object at once, so any write would be a race.
func TestComparingLeavesACachedObjectUntouched(t *testing.T) {
	set := &appsv1.ReplicaSet{}
	set.Spec.Template.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("64Mi"))}}}}
	cached := kind{form: whole}.shrink(set, newSharing()).(*appsv1.ReplicaSet)
	before := cached.DeepCopy()
	if !SameEncoding(cached, cached.DeepCopy()) || !reflect.DeepEqual(cached, before) {
		t.Error("the object differs from its copy, or was changed by the comparison")
	}
}
