// Package store holds one resource's objects, with indexes, and tells when it shows a write.
package store

import (
	"cmp"
	"slices"
	"sync"

	"github.com/trimtab/controller-manager/internal/kube"
)

// Change is one step in a cached object's life. Old is nil when it appears and
// New when it goes. The two always have one UID: a replacement is two changes.
type Change[T kube.Object] struct {
	Old, New T
	// Initial marks an object that was there before the subscriber was.
	Initial bool
}

// Replay is what a subscriber is shown of the objects that were there before it.
type Replay int

const (
	ReplayWhole    Replay = iota
	ReplayMetadata        // it may get no more than their metadata
	ReplayNothing
)

type subscriber struct {
	notify func(Change[kube.Object])
	replay Replay
}

func (sub *subscriber) showInitial(e entry) {
	if sub.replay == ReplayMetadata {
		sub.notify(Change[kube.Object]{New: e.metadata(), Initial: true})
	} else {
		sub.notify(Change[kube.Object]{New: e.object(), Initial: true})
	}
}

// Store holds one resource's objects. Subscribers are called in line, so no
// notification is ever buffered.
type Store struct {
	// delivery orders changes. It is held while subscribers run, which mu is
	// not, so that they may read any store.
	delivery    sync.Mutex
	subscribers []*subscriber
	progress    Progress

	mu          sync.RWMutex
	byNamespace map[string]map[string]*entry
	indexes     map[*Indexer]*index
}

func New() *Store {
	s := &Store{byNamespace: map[string]map[string]*entry{}, indexes: map[*Indexer]*index{}}
	s.progress.get = s.Get
	return s
}

func (s *Store) Get(key kube.Key) kube.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e := s.byNamespace[key.Namespace][key.Name]; e != nil {
		return e.object()
	}
	return nil
}

// Standing is Get without unpacking.
func (s *Store) Standing(key kube.Key) (_ Standing, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if e := s.byNamespace[key.Namespace][key.Name]; e != nil {
		return e.standing(), true
	}
	return Standing{}, false
}

// List returns a namespace's objects, or all of them for the empty namespace.
func (s *Store) List(namespace string) []kube.Object { return s.list(namespace, entry.object) }

// ListMetadata is List for a reader of metadata alone, who may get no more than that.
func (s *Store) ListMetadata(namespace string) []kube.Object {
	return s.list(namespace, entry.metadata)
}

func (s *Store) list(namespace string, read func(entry) kube.Object) []kube.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var objects []kube.Object
	collect := func(entries map[string]*entry) {
		objects = slices.Grow(objects, len(entries))
		for _, e := range entries {
			objects = append(objects, read(*e))
		}
	}
	if namespace != "" {
		collect(s.byNamespace[namespace])
		return objects
	}
	for _, entries := range s.byNamespace {
		collect(entries)
	}
	return objects
}

// Subscribe replays the store to notify, then passes it each change until cancelled.
func (s *Store) Subscribe(replay Replay, notify func(Change[kube.Object])) (cancel func()) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	sub := &subscriber{notify: notify, replay: replay}
	if replay != ReplayNothing {
		// Nothing changes while delivery is held. One at a time, so that not all is unpacked at once.
		for _, entries := range s.byNamespace {
			for _, e := range entries {
				sub.showInitial(*e)
			}
		}
	}
	s.subscribers = append(s.subscribers, sub)
	return func() {
		s.delivery.Lock()
		defer s.delivery.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other *subscriber) bool { return other == sub })
	}
}

// Apply takes in one watch event. A nil object is a deletion.
func (s *Store) Apply(key kube.Key, object kube.Object, version kube.Version) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	next := entryOf(object)
	s.mu.Lock()
	old := s.swap(key, next)
	s.mu.Unlock()
	if len(s.subscribers) > 0 {
		s.announce(old.object(), object, false)
	}
	if known := cmp.Or(next, old); known != (entry{}) {
		s.progress.Landmark = Landmark{Key: key, UID: known.standing().UID, Version: version, Object: object}
	}
	s.progress.changed(key, version)
}

// Replace takes in a whole list at once, so that no reader sees a mix of two moments.
func (s *Store) Replace(objects []kube.Object, version kube.Version) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	type change struct{ old, next entry }
	var changes []change
	var latest entry
	missing := map[kube.Key]struct{}{}
	for namespace, entries := range s.byNamespace {
		for name := range entries {
			missing[kube.Key{Namespace: namespace, Name: name}] = struct{}{}
		}
	}
	s.mu.Lock()
	for _, o := range objects {
		key, next := kube.KeyOf(o), entryOf(o)
		delete(missing, key)
		if version := kube.VersionOf(o); version >= s.progress.Landmark.Version {
			s.progress.Landmark, latest = Landmark{Key: key, UID: o.GetUID(), Version: version}, next
		}
		old := s.swap(key, next)
		if len(s.subscribers) > 0 && (old == entry{} || old.metadata().GetResourceVersion() != o.GetResourceVersion()) {
			changes = append(changes, change{old, next})
		}
	}
	if latest != (entry{}) {
		s.progress.Landmark.Object = latest.object()
	}
	for key := range missing {
		changes = append(changes, change{old: s.swap(key, entry{})})
	}
	s.mu.Unlock()
	first := s.progress.Version() == 0
	for _, c := range changes {
		if !first || c.old != (entry{}) {
			s.announce(c.old.object(), c.next.object(), first)
			continue
		}
		for _, sub := range s.subscribers {
			sub.showInitial(c.next)
		}
	}
	s.progress.listed(version)
}

func (s *Store) announce(old, object kube.Object, initial bool) {
	if old != nil && object != nil && old.GetUID() != object.GetUID() {
		s.announce(old, nil, initial)
		old = nil
	}
	if old == nil && object == nil {
		return
	}
	for _, sub := range s.subscribers {
		sub.notify(Change[kube.Object]{Old: old, New: object, Initial: initial})
	}
}

// swap puts next, which may be empty, under key and returns what was there.
func (s *Store) swap(key kube.Key, next entry) (old entry) {
	entries := s.byNamespace[key.Namespace]
	e := entries[key.Name]
	switch {
	case e == nil && next == entry{}:
		return entry{}
	case next == entry{}:
		if delete(entries, key.Name); len(entries) == 0 {
			delete(s.byNamespace, key.Namespace)
		}
	default:
		if entries == nil {
			entries = map[string]*entry{}
			s.byNamespace[key.Namespace] = entries
		}
		if e == nil {
			e = &entry{}
		}
		entries[key.Name] = e // again, so that the map keeps the new object's copy of the name, and not both
	}
	old, *e = *e, next
	s.reindex(e, old)
	return old
}

// reindex unpacks both sides once, and only as far as the indexes need.
func (s *Store) reindex(e *entry, old entry) {
	if len(s.indexes) == 0 {
		return
	}
	read := entry.metadata
	for by := range s.indexes {
		if !by.ofMetadata {
			read = entry.object
		}
	}
	before, after := read(old), read(*e)
	for _, ix := range s.indexes {
		ix.update(e, before, after)
	}
}

// Await calls w.done once the store shows what w waits for, which may be at once.
func (s *Store) Await(w *Wait) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	s.progress.add(w)
}

// WithProgress runs f while no change is being delivered.
func (s *Store) WithProgress(f func(*Progress)) {
	s.delivery.Lock()
	defer s.delivery.Unlock()
	f(&s.progress)
}
