package scenario

import (
	"maps"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// History records every change to one kind, so that a test can say "never".
type History[T Object] struct {
	scenario *Scenario

	mu      sync.Mutex
	changes []change[T]
	current map[types.UID]T
	version string
	initial int // how many changes make up the state at the start
	broken  bool
}

type change[T Object] struct {
	object  T
	deleted bool
}

// Record starts recording the objects that List would return.
func Record[T Object](s *Scenario) *History[T] {
	s.T.Helper()
	objects, version, err := fetchAll[T](s)
	s.Must(err)
	list, err := newList[T](s)
	s.Must(err)
	h := &History[T]{scenario: s, current: map[types.UID]T{}}
	for _, o := range objects {
		h.add(change[T]{object: o})
	}
	h.version, h.initial = version, len(objects)
	go func() {
		// The server drops a watcher that falls behind; going on from the last version loses nothing.
		for s.Context().Err() == nil {
			w, err := s.Client.Watch(s.Context(), list, client.InNamespace(s.Namespace), &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: h.version}})
			if err != nil || !h.follow(w) {
				h.mu.Lock()
				defer h.mu.Unlock()
				h.broken = true
				return
			}
		}
	}()
	return h
}

func (h *History[T]) follow(w watch.Interface) (intact bool) {
	defer w.Stop()
	for event := range w.ResultChan() {
		o, ok := event.Object.(T)
		if !ok {
			return false
		}
		h.add(change[T]{object: o, deleted: event.Type == watch.Deleted})
	}
	return true
}

func (h *History[T]) add(c change[T]) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes, h.version = append(h.changes, c), c.object.GetResourceVersion()
	c.applyTo(h.current)
}

func (c change[T]) applyTo(state map[types.UID]T) {
	if c.deleted {
		delete(state, c.object.GetUID())
	} else {
		state[c.object.GetUID()] = c.object
	}
}

func versionOf(text string) uint64 {
	version, _ := strconv.ParseUint(text, 10, 64) // a real API server's are numbers
	return version
}

// upToNow returns the changes, having waited until they include all up to this call.
func (h *History[T]) upToNow() (changes []change[T]) {
	s := h.scenario
	s.T.Helper()
	objects, version, err := fetchAll[T](s)
	s.Must(err)
	var newest uint64
	listed := map[types.UID]bool{}
	for _, o := range objects {
		newest, listed[o.GetUID()] = max(newest, versionOf(o.GetResourceVersion())), true
	}
	var broken bool
	s.Await(That("the history to catch up", func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		changes, broken = h.changes, h.broken
		for uid, o := range h.current {
			if !listed[uid] && versionOf(o.GetResourceVersion()) <= versionOf(version) {
				return broken
			}
		}
		return broken || versionOf(h.version) >= newest
	}))
	if broken {
		s.T.Fatal("the history's watch broke, so it proves nothing")
	}
	return changes
}

// Always ends the test unless the objects, in no order, have passed the test after every change so far.
func (h *History[T]) Always(want string, holds func([]T) bool) {
	h.scenario.T.Helper()
	state := map[types.UID]T{}
	for i, c := range h.upToNow() {
		c.applyTo(state)
		if objects := slices.Collect(maps.Values(state)); i+1 >= h.initial && !holds(objects) {
			h.scenario.T.Fatalf("after change %d, to %s: %v", i, c.object.GetName(), mismatch[T]{want: "always " + want, saw: objects})
		}
	}
}

// Versions returns every state that any object has been in, oldest first.
func (h *History[T]) Versions() (versions []T) {
	h.scenario.T.Helper()
	for _, c := range h.upToNow() {
		versions = append(versions, c.object)
	}
	return versions
}

// Distinct returns how many objects have existed.
func (h *History[T]) Distinct() int {
	h.scenario.T.Helper()
	seen := map[types.UID]bool{}
	for _, o := range h.Versions() {
		seen[o.GetUID()] = true
	}
	return len(seen)
}

// Seen returns how many objects the history has heard to exist now. It asks the server nothing.
func (h *History[T]) Seen() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.current)
}
