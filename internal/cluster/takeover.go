package cluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
)

// A standby's caches may lag behind the old leader's last writes. An update's
// version guards it against that only if it is decided from that object alone.
// Creates, deletes and what calls ConfirmCurrent wait until the controller's
// caches are known to have caught up.

// barrier is the proof that one cache has caught up, within one namespace.
type barrier struct {
	mu       sync.Mutex
	raised   bool
	journal  Journal
	passedAt atomic.Uint64 // a tick; zero until then
}

type barrierKey struct {
	cache     *cache
	namespace string
}

// current reports whether all the controller's caches show what earlier leaders wrote.
func (c *Cluster) current() bool {
	if c.caughtUp.Load() {
		return true
	}
	for _, cache := range c.needs {
		if !c.term.isCurrent(cache) {
			return false
		}
	}
	c.caughtUp.Store(true)
	return true
}

// confirmCurrent lets a create or delete go ahead if the caches had caught up
// when the reconcile began. Otherwise it abandons the reconcile until they have.
func (c *Cluster) confirmCurrent(ctx context.Context, namespace string) error {
	pass := passOf(ctx)
	if pass.current {
		return nil
	}
	confirmed := true
	for _, cache := range c.needs {
		b, err := c.term.barrier(ctx, cache, namespace)
		if err != nil {
			return fmt.Errorf("confirm the last leader's writes: %w", err)
		}
		if at := tick(b.passedAt.Load()); at == 0 || at > pass.began {
			confirmed = false
			if release := pass.journal.hold(); b.journal.Settled(release) {
				release()
			}
		}
	}
	if !confirmed {
		return pass.abandon()
	}
	return nil
}

// barrier returns the cache's barrier for the namespace, asking the server the first time.
func (t *Term) barrier(ctx context.Context, c *cache, namespace string) (*barrier, error) {
	if !c.kind.Namespaced || c.kind.namespace != "" {
		namespace = c.kind.namespace
	}
	key := barrierKey{cache: c, namespace: namespace}
	t.mu.Lock()
	b := t.barriers[key]
	if b == nil {
		b = &barrier{}
		t.barriers[key] = b
	}
	t.mu.Unlock()

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.raised {
		return b, nil
	}
	if !t.isCurrent(c) {
		if err := t.awaitServerState(ctx, &b.journal, c, namespace); err != nil {
			return nil, err
		}
	}
	b.raised = true
	if pass := func() { b.passedAt.Store(uint64(t.now())) }; b.journal.Settled(pass) {
		pass()
	}
	return b, nil
}

// awaitServerState compares the objects themselves. Waiting for the list's own
// version would do, but a quiet watch hears of that only once a minute.
func (t *Term) awaitServerState(ctx context.Context, journal *Journal, c *cache, namespace string) error {
	cached := c.store.list(namespace)
	asMetadata := c.kind
	asMetadata.form = metadata
	live, version, err := t.shared.list(ctx, asMetadata, Query{Namespace: namespace})
	if err != nil {
		return err
	}
	var newest Version
	exists := make(map[types.UID]bool, len(live))
	for _, o := range live {
		newest, exists[o.GetUID()] = max(newest, VersionOf(o)), true
	}
	journal.await(c, wait{version: newest})
	for _, o := range cached {
		if !exists[o.GetUID()] {
			journal.await(c, wait{key: KeyOf(o), uid: o.GetUID(), shows: never})
		}
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.floors[c.kind.String()]; !known {
		t.floors[c.kind.String()] = parseVersion(version)
	}
	return nil
}
