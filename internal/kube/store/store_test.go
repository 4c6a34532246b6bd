package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/kube"
)

func TestListAnnouncesOnlyDifferencesAndAReplacementAsTwo(t *testing.T) {
	s := New()
	relist(s, 3, object("same", "s", 1), object("replaced", "r1", 2), object("deleted", "d", 3))
	var got []string
	s.Subscribe(ReplayWhole, func(c Change[kube.Object]) {
		if c.New == nil {
			got = append(got, "-"+string(c.Old.GetUID()))
		} else if !c.Initial {
			got = append(got, "+"+string(c.New.GetUID()))
		}
	})
	relist(s, 9, object("same", "s", 1), object("replaced", "r2", 8))
	if want := "[-r1 +r2 -d]"; fmt.Sprint(got) != want {
		t.Fatalf("got %v, want %s", got, want)
	}
}

func TestIndexedLookupsAgreeWithAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return string(rune('a' + random.IntN(3))) }
	someLabels := func() map[string]string {
		set := map[string]string{}
		for range random.IntN(3) {
			set[word()] = word()
		}
		return set
	}
	operators := []metav1.LabelSelectorOperator{metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist}
	selectors := map[types.UID]*metav1.LabelSelector{}
	selectorOf := func(o *v1.ConfigMap) *metav1.LabelSelector { return selectors[o.UID] }
	s := New()
	by := BySelector(selectorOf)
	selects := func(owner, selected *v1.ConfigMap) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selectorOf(owner))
		return err == nil && owner.Namespace == selected.Namespace && parsed.Matches(labels.Set(selected.Labels))
	}
	for step := range 3000 {
		o := object(word()+word(), types.UID(strconv.Itoa(step)), kube.Version(step+1))
		o.Namespace, o.Labels = word(), someLabels()
		if random.IntN(2) == 0 {
			o.OwnerReferences = []metav1.OwnerReference{{UID: "owner", Controller: new(true)}}
		}
		if op := random.IntN(7); op < 6 {
			selectors[o.UID] = &metav1.LabelSelector{MatchLabels: someLabels()}
			if op < 4 {
				r := metav1.LabelSelectorRequirement{Key: word(), Operator: operators[op]}
				if op < 2 {
					r.Values = []string{word(), word()}[:1+random.IntN(2)]
				}
				selectors[o.UID].MatchExpressions = []metav1.LabelSelectorRequirement{r}
			}
		}
		if random.IntN(4) == 0 {
			s.Apply(kube.KeyOf(o), nil, kube.VersionOf(o))
		} else {
			put(s, o)
		}
		check := func(lookup string, got []kube.Object, wanted func(*v1.ConfigMap) bool) {
			want := slices.DeleteFunc(s.List(""), func(other kube.Object) bool { return !wanted(other.(*v1.ConfigMap)) })
			if len(got) != len(want) || slices.ContainsFunc(want, func(w kube.Object) bool { return !slices.Contains(got, w) }) {
				t.Fatalf("step %d: %s gave %v, a scan %v", step, lookup, got, want)
			}
		}
		check("Selected", s.Selected(o.Namespace, selectorOf(o)), func(other *v1.ConfigMap) bool { return selects(o, other) })
		check("Orphans", s.Orphans(o.Namespace, selectorOf(o)), func(other *v1.ConfigMap) bool { return selects(o, other) && other.OwnerReferences == nil })
		check("Selecting", Selecting(s, by, selectorOf, o), func(other *v1.ConfigMap) bool { return selects(other, o) })
		check("Dependents", s.Dependents("owner"), func(other *v1.ConfigMap) bool { return other.OwnerReferences != nil })
	}
}

func TestPodEventLooksAtFewOfManySelectorsThatShareALabel(t *testing.T) {
	s := New()
	var examined int
	selectorOf := func(o *v1.ConfigMap) *metav1.LabelSelector {
		examined++
		return &metav1.LabelSelector{MatchLabels: o.Labels}
	}
	by := BySelector(selectorOf)
	var last *v1.ConfigMap
	for i := range 3000 {
		last = object(strconv.Itoa(i), types.UID(strconv.Itoa(i)), 1)
		last.Labels = map[string]string{"part-of": "shop", "name": last.Name}
		put(s, last)
	}
	Selecting(s, by, selectorOf, last) // builds the index
	examined = 0
	if found := Selecting(s, by, selectorOf, last); len(found) != 1 || examined > 2 {
		t.Fatalf("found %d after examining %d selectors", len(found), examined)
	}
}

func put(s *Store, o kube.Object) { s.Apply(kube.KeyOf(o), o, kube.VersionOf(o)) }

func relist(s *Store, version kube.Version, objects ...kube.Object) {
	s.WithProgress(func(p *Progress) { p.ListsBegun++ })
	s.Replace(objects, version)
}

func object(name string, uid types.UID, version kube.Version) *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: uid, ResourceVersion: strconv.Itoa(int(version))}}
}
