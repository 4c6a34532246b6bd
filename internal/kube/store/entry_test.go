package store

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"weak"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/trimtab/controller-manager/internal/kube"
)

func TestPackedObjectIsFreedAndReadsTheSame(t *testing.T) {
	key, s := kube.Key{Namespace: "shop", Name: "web"}, New()
	want := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, OwnerReferences: []metav1.OwnerReference{{UID: "owner"}}},
		Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(0)), Template: v1.PodTemplateSpec{Spec: v1.PodSpec{SecurityContext: &v1.PodSecurityContext{}}}},
	}
	s.Replace([]kube.Object{Stow(want.DeepCopy())}, 1)
	s.Apply(kube.Key{Name: "later"}, &appsv1.ReplicaSet{}, 2) // the latest change stays decoded
	first := weak.Make(s.Get(key).(*appsv1.ReplicaSet))
	if runtime.GC(); first.Value() != nil {
		t.Error("the store keeps the decoded object")
	}
	if !slices.ContainsFunc(s.ListMetadata("shop"), func(o kube.Object) bool { return reflect.DeepEqual(o, &want.ObjectMeta) }) {
		t.Errorf("the metadata is %v; want %v", s.ListMetadata("shop"), want.ObjectMeta)
	}
	held := s.Get(key)
	if !reflect.DeepEqual(held, want) {
		t.Errorf("read %v; want %v", held, want)
	}
	if runtime.GC(); s.Get(key) != held || s.Dependents("owner")[0] != held {
		t.Error("a reader got another object than the one that is still held")
	}
}

func TestCrowdedIndexHasEachObjectOnce(t *testing.T) {
	s, random, want := New(), rand.New(rand.NewPCG(1, 1)), sets.New[string]()
	s.Dependents("owner") // builds the index
	for range 8 * longestScan {
		key := kube.Key{Name: fmt.Sprint(random.IntN(3 * longestScan))}
		if random.IntN(4) == 0 {
			s.Apply(key, nil, 1)
			want.Delete(key.Name)
			continue
		}
		second := types.UID([]string{"owner", "other"}[random.IntN(2)])
		s.Apply(key, &metav1.ObjectMeta{Name: key.Name, OwnerReferences: []metav1.OwnerReference{{UID: "owner"}, {UID: second}}}, 1)
		want.Insert(key.Name)
	}
	got, names := s.Dependents("owner"), sets.New[string]()
	for _, o := range got {
		names.Insert(o.GetName())
	}
	if len(got) <= longestScan || len(got) != want.Len() || !names.Equal(want) {
		t.Errorf("the index has %d entries for %d names; want %d", len(got), names.Len(), want.Len())
	}
}

func TestSubscriberIsShownWhatItAskedForOfEarlierObjects(t *testing.T) {
	set := func(name string) *appsv1.ReplicaSet {
		return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), DeletionTimestamp: new(metav1.Unix(1, 0))}}
	}
	for replay, want := range map[Replay]string{
		ReplayWhole:    "[old *v1.ReplicaSet true new *v1.ReplicaSet false]",
		ReplayMetadata: "[old *v1.ObjectMeta true new *v1.ReplicaSet false]",
		ReplayNothing:  "[new *v1.ReplicaSet false]",
	} {
		s := New()
		s.Replace([]kube.Object{Stow(set("old"))}, 1)
		s.Apply(kube.Key{Name: "later"}, set("later"), 2) // the latest change stays decoded
		s.Apply(kube.Key{Name: "later"}, nil, 3)
		runtime.GC()
		var got []string
		s.Subscribe(replay, func(c Change[kube.Object]) {
			got = append(got, fmt.Sprintf("%s %T %t", c.New.GetName(), c.New, c.Initial))
		})
		s.Apply(kube.Key{Name: "new"}, set("new"), 4)
		if fmt.Sprint(got) != want {
			t.Errorf("replay %d showed %v; want %s", replay, got, want)
		}
		if standing, found := s.Standing(kube.Key{Name: "old"}); !found || standing != (Standing{UID: "old", Deleting: true}) {
			t.Errorf("the standing is %v, found %t", standing, found)
		}
	}
}
