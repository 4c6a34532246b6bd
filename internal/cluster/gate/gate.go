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

// Gate admits mutations. It starts closed.
type Gate struct {
	clock  clock.Clock
	record func(Mutation)
	lanes  *lanes

	mu       sync.Mutex
	open     bool
	permit   Permit // zero while open: no Lease is in use
	inFlight map[*flight]struct{}
	idle     chan struct{} // closed when the last flight lands; nil if nobody waits
}

type flight struct{ abort context.CancelFunc }

// New returns a closed gate.
func New(clock clock.Clock) *Gate {
	return &Gate{clock: clock, lanes: newLanes(), inFlight: map[*flight]struct{}{}}
}

// NewRecording returns a gate that hands each mutation to record and sends none.
func NewRecording(clock clock.Clock, record func(Mutation)) *Gate {
	g := New(clock)
	g.record = record
	return g
}

// Open admits mutations under the permit. The zero Permit never runs out.
func (g *Gate) Open(permit Permit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open, g.permit = true, permit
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
// many renewals, so it gets no fixed deadline: it ends with ctx or with Close.
func (g *Gate) Do(ctx context.Context, m Mutation, call func(context.Context) error) error {
	if g.record != nil {
		g.record(m)
		return ErrRecorded
	}
	admitted, _, land, err := g.admit(ctx)
	if err != nil {
		return err
	}
	defer land()
	admitted, cancel := context.WithCancel(admitted)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	return call(admitted)
}

// admit starts a flight. Its context outlives the caller's, because cutting a
// write short only turns a known outcome into an unknown one.
func (g *Gate) admit(ctx context.Context) (_ context.Context, finishBy time.Time, land func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	expired := !g.permit.AdmitUntil.IsZero() && !g.clock.Now().Before(g.permit.AdmitUntil)
	if !g.open || expired || ctx.Err() != nil {
		return nil, time.Time{}, nil, ErrClosed
	}
	admitted, abort := context.WithCancel(context.WithoutCancel(ctx))
	f := &flight{abort: abort}
	g.inFlight[f] = struct{}{}
	return admitted, g.permit.FinishBy, func() { g.land(f) }, nil
}

func (g *Gate) land(f *flight) {
	f.abort()
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.inFlight, f)
	if len(g.inFlight) == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}
