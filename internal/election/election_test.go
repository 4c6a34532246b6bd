package election

import (
	"maps"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
)

func TestHandoverIsTrustedOnlyForTheReleaseThatWroteIt(t *testing.T) {
	const stored = `{"format":1,"transitions":3,"versions":{"pods":42}}` // as released: later versions must read it
	for name, test := range map[string]struct {
		note, holder string
		transitions  int32
		want         cluster.Handover
	}{
		"just released":            {stored, "", 3, cluster.Handover{"pods": 42}},
		"upstream holds it":        {stored, "upstream", 4, nil},
		"upstream came and went":   {stored, "", 4, nil},
		"a format from the future": {`{"format":2,"transitions":3,"versions":{"pods":42}}`, "", 3, nil},
		"rubbish":                  {"{", "", 3, nil},
		"none":                     {"", "", 0, nil},
	} {
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{handoverAnnotation: test.note}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &test.holder, LeaseTransitions: &test.transitions},
		}
		if got := readHandover(lease); !maps.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
		if writeHandover(lease, test.want); test.want != nil && lease.Annotations[handoverAnnotation] != stored {
			t.Errorf("wrote %s", lease.Annotations[handoverAnnotation])
		}
	}
}
