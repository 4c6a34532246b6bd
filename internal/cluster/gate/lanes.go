package gate

import (
	"context"
	"sync"

	"golang.org/x/time/rate"
)

// Lane is a share of the write capacity that no other lane can use up.
// Lease renewals need none: they do not pass the gate.
type Lane int

// The lanes.
const (
	Ordinary Lane = iota
	NodeHealth
	Events
)

const (
	ordinarySlots   = 64
	nodeHealthSlots = 16
	eventSlots      = 1
	// One namespace behind a slow webhook must leave room for the others.
	namespaceSlots = ordinarySlots / 2

	eventsPerSecond = 50
	eventBurst      = 200
)

type slots chan struct{}

func (s slots) take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ErrClosed
	}
}

func (s slots) give() { <-s }

type lanes struct {
	slots       map[Lane]slots
	eventBudget *rate.Limiter

	mu         sync.Mutex
	namespaces map[string]*namespaceShare
}

type namespaceShare struct {
	slots slots
	users int
}

func newLanes() *lanes {
	return &lanes{
		slots: map[Lane]slots{
			Ordinary:   make(slots, ordinarySlots),
			NodeHealth: make(slots, nodeHealthSlots),
			Events:     make(slots, eventSlots),
		},
		eventBudget: rate.NewLimiter(eventsPerSecond, eventBurst),
		namespaces:  map[string]*namespaceShare{},
	}
}

// enter waits for room in the lane.
func (l *lanes) enter(ctx context.Context, lane Lane, namespace string) (leave func(), err error) {
	leaveNamespace := func() {}
	switch lane {
	case Events:
		if l.eventBudget.Wait(ctx) != nil {
			return nil, ErrClosed
		}
	case Ordinary:
		if leaveNamespace, err = l.enterNamespace(ctx, namespace); err != nil {
			return nil, err
		}
	case NodeHealth:
	}
	if err := l.slots[lane].take(ctx); err != nil {
		leaveNamespace()
		return nil, err
	}
	return func() { l.slots[lane].give(); leaveNamespace() }, nil
}

func (l *lanes) enterNamespace(ctx context.Context, namespace string) (leave func(), _ error) {
	l.mu.Lock()
	share := l.namespaces[namespace]
	if share == nil {
		share = &namespaceShare{slots: make(slots, namespaceSlots)}
		l.namespaces[namespace] = share
	}
	share.users++
	l.mu.Unlock()

	forget := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if share.users--; share.users == 0 {
			delete(l.namespaces, namespace)
		}
	}
	if err := share.slots.take(ctx); err != nil {
		forget()
		return nil, err
	}
	return func() { share.slots.give(); forget() }, nil
}
