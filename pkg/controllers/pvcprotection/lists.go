package pvcprotection

import (
	"sync"

	"github.com/trimtab/controller-manager/internal/cluster"
)

// sharedLists lets the claims of a namespace share a live list of its pods.
// The server cannot select pods by claim, so each list is of them all.
type sharedLists struct {
	mu         sync.Mutex
	namespaces map[string]*namespaceList
}

type namespaceList struct {
	// sharedLists.mu guards these. Callers are numbered as they arrive.
	arrived, present int

	mu     sync.Mutex
	covers int // the last caller to arrive before the list began
	pods   []*cluster.Pod
	err    error
}

// fresh returns the result of a list that began after this call did.
func (s *sharedLists) fresh(namespace string, list func() ([]*cluster.Pod, error)) ([]*cluster.Pod, error) {
	l, number := s.arrive(namespace)
	defer s.leave(namespace, l)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.covers < number {
		s.mu.Lock()
		covers := l.arrived
		s.mu.Unlock()
		l.pods, l.err = list()
		l.covers = covers
	}
	return l.pods, l.err
}

func (s *sharedLists) arrive(namespace string) (_ *namespaceList, number int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces == nil {
		s.namespaces = map[string]*namespaceList{}
	}
	if s.namespaces[namespace] == nil {
		s.namespaces[namespace] = &namespaceList{}
	}
	l := s.namespaces[namespace]
	l.arrived++
	l.present++
	return l, l.arrived
}

func (s *sharedLists) leave(namespace string, l *namespaceList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.present--; l.present == 0 {
		delete(s.namespaces, namespace)
	}
}
