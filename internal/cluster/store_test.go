package cluster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

func object(name string, uid types.UID, version Version) *v1.ConfigMap {
	return &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: uid, ResourceVersion: strconv.Itoa(int(version))}}
}

func put(s *store, o Object) { s.apply(KeyOf(o), o, VersionOf(o)) }

func relist(s *store, version Version, objects ...Object) {
	s.withProgress(func(p *progress) { p.listsBegun++ })
	s.replace(objects, version)
}

func TestWriteIsSeenOnlyWhenTheStoreShowsIt(t *testing.T) {
	a := Key{Namespace: "ns", Name: "a"}
	deletion := wait{version: 10, key: a, uid: "a1", shows: func(o Object) bool { return showsDeletion(o, nil) }}
	terminating := object("a", "a1", 12)
	terminating.DeletionTimestamp = new(metav1.Now())
	nothing := func(*store) {}
	for name, test := range map[string]struct {
		wait wait
		then func(*store)
		seen bool
	}{
		"a write that changed nothing":       {wait{version: 10}, nothing, true},
		"a later version, however long":      {wait{version: 12}, func(*store) { time.Sleep(24 * time.Hour) }, false},
		"an earlier event":                   {wait{version: 12}, func(s *store) { put(s, object("b", "b1", 11)) }, false},
		"its event":                          {wait{version: 12}, func(s *store) { put(s, object("a", "a1", 12)) }, true},
		"a bookmark":                         {wait{version: 12}, func(s *store) { s.withProgress(func(p *progress) { p.advance(13) }) }, true},
		"a list after etcd was restored":     {wait{version: 12}, func(s *store) { relist(s, 5) }, true},
		"a list that began before the write": {wait{version: 12}, func(s *store) { s.replace(nil, 11) }, false},
		"a stopped watch":                    {wait{version: 12}, func(s *store) { s.withProgress((*progress).stop) }, true},
		"a delete, and other news":           {deletion, func(s *store) { put(s, object("a", "a1", 99)) }, false},
		"a delete, now terminating":          {deletion, func(s *store) { put(s, terminating) }, true},
		"a delete, now gone":                 {deletion, func(s *store) { s.apply(a, nil, 11) }, true},
		"a delete, and a successor":          {deletion, func(s *store) { put(s, object("a", "a2", 11)) }, true},
		"a delete of what is not cached yet": {wait{version: 11, key: Key{Namespace: "ns", Name: "b"}, uid: "b1", shows: never}, nothing, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &cache{store: newStore()}
				relist(c.store, 10, object("a", "a1", 10))
				var journal Journal
				journal.await(c, test.wait)
				var woken bool
				atOnce := journal.Settled(func() { woken = true })
				test.then(c.store)
				if seen := journal.Settled(nil); seen != test.seen || (atOnce || woken) != test.seen {
					t.Fatalf("seen is %v and woken %v, want %v", seen, woken, test.seen)
				}
			})
		})
	}
}

func TestListAnnouncesOnlyDifferencesAndAReplacementAsTwo(t *testing.T) {
	s := newStore()
	relist(s, 3, object("same", "s", 1), object("replaced", "r1", 2), object("deleted", "d", 3))
	var got []string
	s.subscribe(func(c Change[Object]) {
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
	view := View[*v1.ConfigMap]{cache: &cache{store: newStore()}}
	reverse := view.Selectors(selectorOf)
	selects := func(selecting, selected *v1.ConfigMap) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selectorOf(selecting))
		return err == nil && selecting.Namespace == selected.Namespace && parsed.Matches(labels.Set(selected.Labels))
	}
	for step := range 3000 {
		o := object(word()+word(), types.UID(strconv.Itoa(step)), Version(step+1))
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
			view.cache.store.apply(KeyOf(o), nil, VersionOf(o))
		} else {
			put(view.cache.store, o)
		}
		check := func(lookup string, got []*v1.ConfigMap, wanted func(*v1.ConfigMap) bool) {
			want := slices.DeleteFunc(view.All(), func(other *v1.ConfigMap) bool { return !wanted(other) })
			if len(got) != len(want) || slices.ContainsFunc(want, func(w *v1.ConfigMap) bool { return !slices.Contains(got, w) }) {
				t.Fatalf("step %d: %s gave %v, a scan %v", step, lookup, Keys(got), Keys(want))
			}
		}
		check("Selected", view.Selected(o.Namespace, selectorOf(o)), func(other *v1.ConfigMap) bool { return selects(o, other) })
		check("Orphans", view.Orphans(o.Namespace, selectorOf(o)), func(other *v1.ConfigMap) bool { return selects(o, other) && other.OwnerReferences == nil })
		check("Selecting", reverse.Selecting(o), func(other *v1.ConfigMap) bool { return selects(other, o) })
		check("Dependents", view.Dependents("owner"), func(other *v1.ConfigMap) bool { return other.OwnerReferences != nil })
	}
}

func TestPodEventLooksAtFewOfManySelectorsThatShareALabel(t *testing.T) {
	view := View[*v1.ConfigMap]{cache: &cache{store: newStore()}}
	var examined int
	reverse := view.Selectors(func(o *v1.ConfigMap) *metav1.LabelSelector {
		examined++
		return &metav1.LabelSelector{MatchLabels: o.Labels}
	})
	var last *v1.ConfigMap
	for i := range 3000 {
		last = object(strconv.Itoa(i), types.UID(strconv.Itoa(i)), 1)
		last.Labels = map[string]string{"part-of": "shop", "name": last.Name}
		put(view.cache.store, last)
	}
	reverse.Selecting(last) // builds the index
	examined = 0
	if found := reverse.Selecting(last); len(found) != 1 || examined > 2 {
		t.Fatalf("found %d after examining %d selectors", len(found), examined)
	}
}

func TestEveryTypedKindIsKnownToTheCodec(t *testing.T) {
	for _, k := range typedKinds {
		if !codecScheme().Recognizes(k.GroupVersion().WithKind(k.Kind)) {
			t.Errorf("%s cannot be decoded", k)
		}
	}
}

func TestShrinkingDropsWhatNoControllerReads(t *testing.T) {
	meta := metav1.ObjectMeta{Annotations: map[string]string{v1.LastAppliedConfigAnnotation: "secret"}, ManagedFields: make([]metav1.ManagedFieldsEntry, 1)}
	secrets := kindFor(API{GroupVersionResource: v1.SchemeGroupVersion.WithResource("secrets"), Kind: "Secret", Namespaced: true})
	secret := secrets.shrink(&metav1.PartialObjectMetadata{ObjectMeta: meta}, sharing{})
	if secrets.form != metadata || secret.GetAnnotations() != nil || secret.GetManagedFields() != nil || KindOf(secret).Kind != "Secret" {
		t.Errorf("a Secret is cached as %+v", secret)
	}
	node := kind{}.shrink(&v1.Node{ObjectMeta: meta, Status: v1.NodeStatus{Images: make([]v1.ContainerImage, 1)}}, sharing{}).(*v1.Node)
	if node.Status.Images != nil || node.ManagedFields != nil || node.Annotations == nil {
		t.Errorf("a Node is cached as %+v", node)
	}
}
