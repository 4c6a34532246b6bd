package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/kube/store"
)

// Index finds a resource's objects by keys derived from them.
type Index[T Object] struct {
	store *store.Store
	by    *store.Indexer
}

// Index declares an index, for the term. Keys must be a pure function of the object.
func (v View[T]) Index(keys func(T) []Key) Index[T] {
	return Index[T]{store: v.cache.Store, by: v.forTheTerm(store.ByKeys(keys))}
}

// MetadataIndex is Index for keys that follow from the metadata. It is quicker to build.
func (v View[T]) MetadataIndex(keys func(Object) []Key) Index[T] {
	return Index[T]{store: v.cache.Store, by: v.forTheTerm(store.ByMetadata(keys))}
}

func (v View[T]) forTheTerm(by *store.Indexer) *store.Indexer {
	v.cluster.access.Term.AtEnd(func() { v.cache.Store.Retire(by) })
	return by
}

// Get returns the objects filed under key, in no order.
func (ix Index[T]) Get(key Key) []T { return typed[T](ix.store.Filed(ix.by, key)) }

// Count returns how many objects are filed under key.
func (ix Index[T]) Count(key Key) int { return ix.store.Count(ix.by, key) }

func typed[T Object](objects []Object) []T {
	out := make([]T, len(objects))
	for i, o := range objects {
		out[i] = o.(T)
	}
	return out
}

// Selected returns the objects in the namespace that the selector selects, in no order.
func (v View[T]) Selected(namespace string, selector *metav1.LabelSelector) []T {
	return typed[T](v.cache.Store.Selected(namespace, selector))
}

// Orphans returns those of the selected objects that have no controller.
func (v View[T]) Orphans(namespace string, selector *metav1.LabelSelector) []T {
	return typed[T](v.cache.Store.Orphans(namespace, selector))
}

// Selectors answers the reverse question: which objects select this one?
type Selectors[T Object] struct {
	index      Index[T]
	selectorOf func(T) *metav1.LabelSelector
}

// Selectors indexes the resource by its objects' selectors.
func (v View[T]) Selectors(selectorOf func(T) *metav1.LabelSelector) Selectors[T] {
	return Selectors[T]{index: Index[T]{store: v.cache.Store, by: v.forTheTerm(store.BySelector(selectorOf))}, selectorOf: selectorOf}
}

// Selecting returns the objects in o's namespace whose selector matches it, in no order.
func (s Selectors[T]) Selecting(o Object) []T {
	return typed[T](store.Selecting(s.index.store, s.index.by, s.selectorOf, o))
}
