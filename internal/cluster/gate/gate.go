// Package gate is the one door that every mutation passes: API writes, cloud
// calls and driver calls. It is open only while this replica holds the Lease.
package gate

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

var (
	// ErrClosed means that the mutation was not sent, because this replica does not lead.
	ErrClosed = errors.New("this replica does not hold the lease")
	// ErrRecorded means that the mutation was recorded instead of sent.
	ErrRecorded = errors.New("dry run: the write was recorded, not sent")
)

// expiryCheck is how often a call without a deadline is held against the permit.
const expiryCheck = 200 * time.Millisecond

// Mutation describes one change to the world.
type Mutation struct {
	Verb   string // an HTTP method, or a plugin's operation
	Target string // a URL path, or what the plugin acts on
	Body   []byte // may hold secrets: never log it
}

// Permit is the right to write for a while. Both times must carry a monotonic
// reading, so that setting the wall clock cannot stretch them.
type Permit struct {
	AdmitUntil time.Time // no mutation starts after this
	FinishBy   time.Time // the deadline of API writes, before the Lease ends
}

// within returns the part of the permit that the other also gives.
func (p Permit) within(other Permit) Permit {
	return Permit{AdmitUntil: sooner(p.AdmitUntil, other.AdmitUntil), FinishBy: sooner(p.FinishBy, other.FinishBy)}
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Gate admits mutations. It starts closed.
type Gate struct {
	clock  clock.Clock
	record func(context.Context, Mutation)
	lanes  *lanes

	mu       sync.Mutex
	open     bool
	permit   Permit // zero while open: no Lease is in use
	limit    func() Permit
	overran  time.Time
	inFlight map[*flight]struct{}
	idle     chan struct{} // closed when the last flight lands; nil if nobody waits
}

type flight struct {
	abort    context.CancelFunc
	finishBy time.Time // zero if it has no deadline
}

// New returns a closed gate.
func New(clock clock.Clock) *Gate {
	return &Gate{clock: clock, lanes: newLanes(), limit: func() Permit { return Permit{} }, inFlight: map[*flight]struct{}{}}
}

// NewRecording returns a gate that hands each mutation to record and sends none.
func NewRecording(clock clock.Clock, record func(context.Context, Mutation)) *Gate {
	g := New(clock)
	g.record = record
	return g
}

// Recording reports whether the gate records mutations instead of sending them.
func (g *Gate) Recording() bool { return g.record != nil }

// Open admits mutations under the permit. The zero Permit never runs out.
func (g *Gate) Open(permit Permit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open, g.permit = true, permit
}

// Limit narrows every permit by another, which is asked for at each admission.
func (g *Gate) Limit(limit func() Permit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = limit
}

// InFlightPast reports whether an API write is in flight whose deadline is after t.
func (g *Gate) InFlightPast(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.inFlight {
		if f.finishBy.After(t) {
			return true
		}
	}
	return false
}

// LastOverrun returns when an API write last ran into its deadline, or the zero time.
func (g *Gate) LastOverrun() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.overran
}

// Close refuses new mutations and lets those in flight end. When ctx ends
// first, it aborts them and reports false: they may still land.
func (g *Gate) Close(ctx context.Context) (drained bool) {
	g.mu.Lock()
	g.open = false
	if len(g.inFlight) == 0 {
		g.mu.Unlock()
		return true
	}
	if g.idle == nil {
		g.idle = make(chan struct{})
	}
	idle := g.idle
	g.mu.Unlock()

	select {
	case <-idle:
		return true
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.inFlight {
		f.abort()
	}
	return false
}

// Do runs a mutation that is not an API write. Such a call may rightly outlast
// many renewals, so it gets no fixed deadline: it ends with ctx, with Close, or
// when the permit runs out unrenewed.
func (g *Gate) Do(ctx context.Context, m Mutation, call func(context.Context) error) error {
	if g.record != nil {
		g.record(ctx, m)
		return ErrRecorded
	}
	admitted, f, err := g.admit(ctx, false)
	if err != nil {
		return err
	}
	defer g.land(f)
	defer context.AfterFunc(ctx, f.abort)()
	go g.abortOnExpiry(admitted, f)
	return call(admitted)
}

func (g *Gate) abortOnExpiry(admitted context.Context, f *flight) {
	for {
		select {
		case <-g.clock.After(expiryCheck):
		case <-admitted.Done():
			return
		}
		g.mu.Lock()
		finishBy := g.permit.within(g.limit()).FinishBy
		g.mu.Unlock()
		if g.passed(finishBy.Add(-expiryCheck)) && !finishBy.IsZero() {
			f.abort()
		}
	}
}

func (g *Gate) passed(t time.Time) bool { return !t.IsZero() && !g.clock.Now().Before(t) }

// admit starts a flight. Its context outlives the caller's, because cutting a
// write short only turns a known outcome into an unknown one.
func (g *Gate) admit(ctx context.Context, withDeadline bool) (context.Context, *flight, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	permit := g.permit.within(g.limit())
	if !g.open || g.passed(permit.AdmitUntil) || ctx.Err() != nil {
		return nil, nil, ErrClosed
	}
	admitted, abort := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{abort: abort}
	if withDeadline {
		f.finishBy = permit.FinishBy
	}
	g.inFlight[f] = struct{}{}
	return admitted, f, nil
}

func (g *Gate) land(f *flight) {
	f.abort()
	g.mu.Lock()
	defer g.mu.Unlock()
	// The server's own timeout, which is the same, may answer a moment before ours.
	if !f.finishBy.IsZero() && g.passed(f.finishBy.Add(-expiryCheck)) {
		g.overran = g.clock.Now()
	}
	delete(g.inFlight, f)
	if len(g.inFlight) == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}
