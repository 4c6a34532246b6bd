package wire

import (
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trimtab/controller-manager/internal/kube"
)

func TestShrunkNodeLacksOnlyItsImagesAndManagedFields(t *testing.T) {
	shrinker := NewShrinker()
	for seed := range int64(2 * nodeSizes) {
		wire := encoded(t, filled(&v1.Node{}, seed))
		shrink := func() *v1.Node {
			return shrinker.Shrink(kube.Kind{Form: kube.Trimmed}, decoded[*v1.Node](t, Sharing(), wire)).(*v1.Node)
		}
		want := decoded[*v1.Node](t, runtime.WithoutVersionDecoder{Decoder: wholeSerializer}, wire)
		want.Status.Images, want.ManagedFields = nil, nil
		got, twin := shrink(), shrink()
		if !kube.SameEncoding(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
		if reflect.ValueOf(got.Status.Capacity).Pointer() != reflect.ValueOf(twin.Status.Capacity).Pointer() {
			t.Fatalf("seed %d: two nodes of one size do not share it", seed)
		}
	}
}
