package garbagecollector

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/engine"
)

// fewNeeded has a dependent of owner 0, and serves only ConfigMaps.
type fewNeeded struct{}

func (fewNeeded) isReferredTo(uid types.UID) bool   { return uid == "0" }
func (fewNeeded) serves(kind schema.GroupKind) bool { return kind.Kind == "ConfigMap" }

func TestDeletedOwnersThatNobodyNeedsDoNotPileUp(t *testing.T) {
	const period = 10 * time.Second
	const perNote = int(longestNote / period)
	var deleted deletedOwners
	uid := func(i int) types.UID { return types.UID(fmt.Sprint(i)) }
	for i := range 20 * perNote {
		var resource engine.ServedResource
		if resource.Kind = "ConfigMap"; i == 1 {
			resource.Kind = "Gone"
		}
		deleted.add(fewNeeded{}, &metav1.ObjectMeta{UID: uid(i)}, resource, time.Unix(0, 0).Add(time.Duration(i)*period))
		notes := deleted.owners.All()
		if len(notes) > 2*perNote+2 {
			t.Fatalf("after %d deletions there are %d notes", i, len(notes))
		}
		for _, needed := range []int{0, min(i, 1), max(0, i-perNote+1)} {
			if _, found := notes[uid(needed)]; !found {
				t.Fatalf("after %d deletions, owner %d is forgotten", i, needed)
			}
		}
	}
}
