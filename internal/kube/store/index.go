package store

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/kube"
)

// term is what an index files an object under.
type term struct{ scope, name, value string }

// Indexer says how to build an index. Indexes are built on first use and
// then kept up, so terms must depend on the object alone.
type Indexer struct {
	terms func(kube.Object) []term
	// ofMetadata is true if the terms depend on nothing else.
	ofMetadata bool
	// anyOne files an object under its least crowded term only.
	anyOne bool
	// retired marks one whose term is over. The store's lock guards it.
	retired bool
}

type index struct {
	*Indexer
	buckets map[term]bucket
}

func (ix *index) update(e *entry, old, object kube.Object) {
	var before, after []term
	if old != nil {
		before = ix.terms(old)
	}
	if object != nil {
		after = ix.terms(object)
	}
	if within(before, after) && within(after, before) {
		return
	}
	for _, t := range before {
		if rest := ix.buckets[t].without(e); rest.len() > 0 {
			ix.buckets[t] = rest
		} else {
			delete(ix.buckets, t)
		}
	}
	if ix.anyOne && len(after) > 1 {
		after = []term{ix.leastCrowded(after)}
	}
	for i, t := range after {
		if !slices.Contains(after[:i], t) {
			ix.buckets[t] = ix.buckets[t].with(e)
		}
	}
}

func within(some, all []term) bool {
	return !slices.ContainsFunc(some, func(t term) bool { return !slices.Contains(all, t) })
}

func (ix *index) leastCrowded(terms []term) term {
	return slices.MinFunc(terms, func(a, b term) int { return ix.buckets[a].len() - ix.buckets[b].len() })
}

func (ix *index) appendTo(objects []kube.Object, t term) []kube.Object {
	objects = slices.Grow(objects, ix.buckets[t].len())
	for e := range ix.buckets[t].all {
		objects = append(objects, e.object())
	}
	return objects
}

// read runs f on the index, under the store's read lock.
func (s *Store) read(by *Indexer, f func(*index)) {
	s.mu.RLock()
	ix := s.indexes[by]
	if ix == nil {
		s.mu.RUnlock()
		ix = s.build(by)
		s.mu.RLock()
	}
	defer s.mu.RUnlock()
	f(ix)
}

func (s *Store) build(by *Indexer) *index {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ix := s.indexes[by]; ix != nil {
		return ix
	}
	ix := &index{Indexer: by, buckets: map[term]bucket{}}
	read := entry.object
	if by.ofMetadata {
		read = entry.metadata
	}
	for _, entries := range s.byNamespace {
		for _, e := range entries {
			ix.update(e, nil, read(*e))
		}
	}
	if !by.retired {
		s.indexes[by] = ix
	}
	return ix
}

// Retire drops an index for good.
func (s *Store) Retire(by *Indexer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	by.retired = true
	delete(s.indexes, by)
}

func (s *Store) lookup(by *Indexer, terms ...term) (objects []kube.Object) {
	s.read(by, func(ix *index) {
		for _, t := range terms {
			objects = ix.appendTo(objects, t)
		}
	})
	return objects
}

// ByKeys indexes objects by keys derived from them.
func ByKeys[T kube.Object](keys func(T) []kube.Key) *Indexer {
	return &Indexer{terms: func(o kube.Object) (terms []term) {
		for _, key := range keys(o.(T)) {
			terms = append(terms, term{scope: key.Namespace, name: key.Name})
		}
		return terms
	}}
}

// ByMetadata is ByKeys for keys that follow from the metadata alone.
func ByMetadata(keys func(kube.Object) []kube.Key) *Indexer {
	by := ByKeys(keys)
	by.ofMetadata = true
	return by
}

var byOwner = &Indexer{ofMetadata: true, terms: func(o kube.Object) []term {
	var terms []term
	for _, ref := range o.GetOwnerReferences() {
		terms = append(terms, term{name: string(ref.UID)})
	}
	return terms
}}

// Filed returns the objects that an index of keys has under one.
func (s *Store) Filed(by *Indexer, key kube.Key) []kube.Object {
	return s.lookup(by, term{scope: key.Namespace, name: key.Name})
}

// Count returns how many those are.
func (s *Store) Count(by *Indexer, key kube.Key) (n int) {
	s.read(by, func(built *index) { n = built.buckets[term{scope: key.Namespace, name: key.Name}].len() })
	return n
}

// Dependents returns the objects with an owner reference to the UID.
func (s *Store) Dependents(owner types.UID) []kube.Object {
	return s.lookup(byOwner, term{name: string(owner)})
}
