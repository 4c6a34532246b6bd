// Package nodelifecycle notices nodes that fail, marks them and their pods, and
// turns their conditions into taints. Evicting for a taint is another controller's job.
package nodelifecycle

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/node/topology"
	"k8s.io/klog/v2"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/internal/objects/nodestate"
	"github.com/trimtab/controller-manager/pkg/controllers/internal/heartbeat"
)

const nodeWorkers = 8

// Config holds the controller's settings.
type Config struct {
	// MonitorPeriod is how often zones and failed nodes are reviewed.
	MonitorPeriod time.Duration
	// GracePeriod is how long a node may be silent, and StartupGracePeriod the same for one that never reported.
	GracePeriod, StartupGracePeriod time.Duration
	// EvictionRate is how many nodes of a zone get a NoExecute taint each second.
	// SecondaryEvictionRate replaces it in an unhealthy zone of more than LargeZoneSize nodes.
	EvictionRate, SecondaryEvictionRate float32
	LargeZoneSize                       int
	// UnhealthyZoneThreshold is the fraction of nodes whose failure makes a zone unhealthy.
	UnhealthyZoneThreshold float32
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "node-lifecycle-controller", Alias: "nodelifecycle", Account: "node-controller", Manual: "nodes",
})

func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	r := reconciler{
		Config: cfg, cluster: c, nodes: cluster.Of[*v1.Node](c), pods: cluster.Pods(c),
		heartbeats: heartbeat.New(c, cfg.GracePeriod), zones: &engine.Cell[zones]{}, metrics: newMetrics(c),
	}
	return engine.Group(
		engine.New(c, engine.Spec[*v1.Node]{Name: "node_lifecycle_controller", For: r.nodes, Watches: r.heartbeats.Watches(), Workers: nodeWorkers, Reconcile: r.reconcile}),
		engine.New(c, engine.Spec[*v1.Node]{
			Name: "node_lifecycle_controller_pods", For: r.nodes, Only: lost, Workers: podWorkers,
			Watches: []engine.Watch{engine.Changes(r.pods.FromNow(), r.lostNodeOf)}, Reconcile: r.markPods,
		}),
		engine.NewKeyed(c, engine.KeySpec[cluster.Key]{
			Name: "node_lifecycle_controller_zones", Workers: 1, Watches: []engine.Watch{engine.Initially(cluster.Key{Name: "zones"})}, Reconcile: r.review,
		}),
	)
}

type reconciler struct {
	Config
	cluster    *cluster.Cluster
	nodes      cluster.Resource[*v1.Node]
	pods       cluster.PodView
	heartbeats *heartbeat.Monitor
	zones      *engine.Cell[zones]
	metrics    *metrics
}

// failure is what is remembered of a node that is not ready.
type failure struct {
	noticed time.Time
	// admitted lets a taint whose write failed keep its turn.
	admitted bool
}

var failureMemory = engine.NewMemory[failure]()

func (r reconciler) reconcile(ctx context.Context, node *v1.Node) engine.Result {
	now := r.cluster.Clock().Now()
	defer func() { r.metrics.nodeDuration.Observe(r.cluster.Clock().Since(now).Seconds()) }()
	node, err := r.markIfSilent(ctx, node)
	if err != nil {
		return engine.Failed(err).After(r.MonitorPeriod)
	}

	evict, result := r.verdict(ctx, node, now)
	tainted := slices.ContainsFunc(node.Spec.Taints, nodestate.IsFailureTaint)
	taints, labels := wantedTaints(node, evict, now), missingLabels(node)
	spell := nodestate.NextSpell(node, taints)
	if !slices.Equal(taints, node.Spec.Taints) || len(labels) > 0 || spell != node.Annotations[nodestate.SpellAnnotation] {
		err := r.nodes.Update(ctx, node, func(node *v1.Node) {
			node.Spec.Taints = taints
			if delete(node.Annotations, nodestate.SpellAnnotation); spell != "" {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, nodestate.SpellAnnotation, spell)
			}
			for key, value := range labels {
				metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
			}
		})
		if err != nil {
			return engine.Failed(fmt.Errorf("set taints and labels: %w", err)).After(r.MonitorPeriod)
		}
		if evict && !tainted {
			r.metrics.evictions.WithLabelValues(topology.GetZoneKey(node)).Inc()
			klog.FromContext(ctx).Info("Tainted a failed node for eviction", "ready", nodestate.Ready(node))
		}
	}
	return result.After(r.graceLeft(node))
}

func (r reconciler) graceOf(node *v1.Node) time.Duration {
	if nodestate.Ready(node) == "" {
		return r.StartupGracePeriod
	}
	return r.GracePeriod
}

func (r reconciler) graceLeft(node *v1.Node) time.Duration {
	left := r.graceOf(node) - r.heartbeats.Of(node.Name).Silence
	if !lost(node) {
		return max(left, time.Millisecond) // it may have run out just now
	}
	return left
}

// markIfSilent returns the node as it now stands.
func (r reconciler) markIfSilent(ctx context.Context, node *v1.Node) (*v1.Node, error) {
	overdue := func() bool { return r.heartbeats.Of(node.Name).Silence >= r.graceOf(node) }
	if !overdue() {
		return node, nil
	}
	conditions := unknownConditions(node, r.cluster.Clock().Now())
	if slices.Equal(conditions, node.Status.Conditions) {
		return node, nil
	}
	if err := r.heartbeats.Confirm(ctx, node.Name); err != nil || !overdue() {
		return node, err
	}
	// A status that the cache has yet to show makes this a conflict.
	marked := node
	err := r.nodes.Status().Into(&marked).Update(ctx, node, func(node *v1.Node) { node.Status.Conditions = conditions })
	if err != nil {
		return node, fmt.Errorf("mark the node's conditions unknown: %w", err)
	}
	klog.FromContext(ctx).Info("Marked a silent node unknown", "gracePeriod", r.graceOf(node))
	if nodestate.IsReady(node) {
		r.cluster.Eventf(ctx, node, "NodeNotReady", "Node %s status is now: NodeNotReady", node.Name)
	}
	return marked, nil
}

// verdict says whether the node should bear a NoExecute taint for its health.
func (r reconciler) verdict(ctx context.Context, node *v1.Node, now time.Time) (evict bool, _ engine.Result) {
	f := failureMemory.Of(ctx)
	if ready := nodestate.Ready(node); ready == v1.ConditionTrue || ready == "" {
		*f = failure{}
		return false, engine.Done()
	}
	if f.noticed.IsZero() {
		f.noticed = now
	}
	switch {
	case r.zones.Get().down:
		f.admitted = false
		return false, engine.Waiting(nil, "no node is ready, so the fault may be the control plane's and nothing is evicted").After(r.MonitorPeriod)
	case f.admitted || slices.ContainsFunc(node.Spec.Taints, nodestate.IsFailureTaint):
		return true, engine.Done().After(r.MonitorPeriod)
	}
	var obstacle string
	var retry time.Duration
	r.zones.Edit(func(z *zones) { obstacle, retry = z.admit(r.Config, topology.GetZoneKey(node), f.noticed, now) })
	if f.admitted = obstacle == ""; f.admitted {
		return true, engine.Done().After(r.MonitorPeriod)
	}
	return false, engine.Waiting(nil, "the node is not ready, but is not tainted for eviction: %s", obstacle).After(r.MonitorPeriod).After(retry)
}

var rollMemory = engine.NewMemory[roll]()

// review judges the zones. It is the only work that reads all nodes.
func (r reconciler) review(ctx context.Context, _ cluster.Key) engine.Result {
	now := r.cluster.Clock().Now()
	counts := map[string]census{}
	var witnessed bool
	var suspect *v1.Node
	for name, m := range r.callRoll(ctx) {
		silence := r.heartbeats.Of(name).Silence
		if m.ready && silence > r.GracePeriod/2 || !m.ready && !lost(m.node) && silence > r.graceOf(m.node)/2 {
			suspect = m.node
		}
		witnessed = witnessed || r.heartbeats.Witness(m.node)
		count := counts[m.zone]
		if !m.excluded {
			count.size++
			if !m.ready || silence >= r.GracePeriod {
				count.down++
			}
		}
		counts[m.zone] = count
	}
	before := r.zones.Get().counts
	r.zones.Edit(func(z *zones) { z.update(counts, witnessed, now) })
	for zone, count := range counts {
		if state := r.stateOf(count); state != r.stateOf(before[zone]) {
			klog.FromContext(ctx).Info("A zone's health changed", "zone", zone, "state", state)
		}
	}
	r.metrics.setZones(before, counts)
	r.metrics.reviewDuration.Observe(r.cluster.Clock().Since(now).Seconds())

	if suspect != nil {
		// A connection that hangs looks just like silent nodes. Find out before their time is up.
		if err := r.heartbeats.Confirm(ctx, suspect.Name); err != nil {
			return engine.Failed(err).After(r.MonitorPeriod)
		}
	}
	return engine.Done().After(r.MonitorPeriod)
}

// callRoll records an event for each node that came or went during this term.
func (r reconciler) callRoll(ctx context.Context) roll {
	members := rollMemory.Of(ctx)
	came, went := members.call(r.nodes.All())
	for _, node := range came {
		r.cluster.Eventf(ctx, node, "RegisteredNode", "The health of node %s is now monitored", node.Name)
	}
	for _, node := range went {
		r.cluster.Eventf(ctx, node, "RemovingNode", "Node %s was deleted", node.Name)
	}
	return *members
}
