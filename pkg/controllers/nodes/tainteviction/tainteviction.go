// Package tainteviction deletes the pods that do not tolerate their node's NoExecute taints.
package tainteviction

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/config/features"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/internal/objects/nodestate"
	"github.com/trimtab/controller-manager/pkg/controllers/internal/heartbeat"
	"github.com/trimtab/controller-manager/pkg/controllers/nodes/internal/waves"
)

const (
	workers = 8
	// podsAtOnce is how many evictions rest on one live read.
	podsAtOnce = 16
	// holdRecheck is how often a held eviction looks at the heartbeats again. That costs no request.
	holdRecheck = time.Second
)

// Config holds the controller's settings.
type Config struct {
	// GracePeriod is how long a node must be silent before it is known to be down.
	GracePeriod time.Duration
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "taint-eviction-controller", Account: "node-controller", Component: "taint-eviction-controller", Inspectable: true, Manual: "nodes",
})

// Its keys are tainted nodes, so a pod costs it neither memory nor a timer.
func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	f := c.Metrics("taint_eviction_controller_")
	r := reconciler{
		Config: cfg, cluster: c, nodes: cluster.Of[*v1.Node](c), pods: cluster.Pods(c), heartbeats: heartbeat.New(c, cfg.GracePeriod),
		comparisons: c.Enabled(features.TaintTolerationComparisonOperators),
		deletions:   f.Counter("pod_deletions_total", "Pods deleted for a NoExecute taint."),
		latency:     f.Histogram("pod_deletion_duration_seconds", "Time from the end of a pod's toleration to its deletion.", []float64{0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 60, 120, 180, 240}),
	}
	return engine.New(c, engine.Spec[*v1.Node]{
		Name: "noexec_taint_node", For: r.nodes, Only: tainted, Workers: workers,
		Watches: append(r.heartbeats.Watches(), engine.Changes(r.pods.FromNow(), r.taintedNodeOf)), Reconcile: r.reconcile, Explain: r.explain,
	})
}

type reconciler struct {
	Config
	cluster     *cluster.Cluster
	nodes       cluster.Resource[*v1.Node]
	pods        cluster.PodView
	heartbeats  *heartbeat.Monitor
	comparisons bool
	deletions   prometheus.Counter
	latency     prometheus.Observer
}

func tainted(node *v1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, noExecute) }

func (r reconciler) taintedNodeOf(change cluster.Change[*cluster.Pod]) []cluster.Key {
	old, pod := change.Old, change.New
	if pod == nil || old != nil && old.NodeName == pod.NodeName && old.Spec == pod.Spec {
		return nil
	}
	if node, found := r.nodes.Named(string(pod.NodeName)); !found || !tainted(node) {
		return nil
	}
	return pod.NodeKeys()
}

type eviction struct {
	pod *cluster.Pod
	due time.Time
}

func (r reconciler) reconcile(ctx context.Context, node *v1.Node) engine.Result {
	now := r.cluster.Clock().Now()
	known := knownTaints.Of(ctx)
	*known = datedTaints(node, *known, now)

	// A failure taint that is in doubt must not hold up what an operator's taint asks for.
	taints, doubt := *known, ""
	overdue, next := r.schedule(node, taints, now)
	if len(overdue) > 0 {
		if doubt = r.doubtAboutFailure(node); doubt != "" {
			overdue, _ = r.schedule(node, slices.DeleteFunc(slices.Clone(taints), func(t taint) bool { return nodestate.IsFailureTaint(t.Taint) }), now)
		}
	}
	result := engine.Done()
	if next.pod != nil {
		result = engine.Waiting(next.pod, "pod %s tolerates the node's taints until %s", cluster.KeyOf(next.pod), next.due.UTC().Format(time.RFC3339)).
			Suggests("remove the node's NoExecute taint, or let its pods go").At(next.due, now)
	}
	if doubt != "" {
		result = engine.Waiting(node, "no pod is evicted for the failure of node %s: %s", node.Name, doubt).After(holdRecheck)
	}
	if len(overdue) == 0 {
		return result
	}
	if pulse := r.heartbeats.Of(node.Name); !pulse.Heard && pulse.Silence < r.GracePeriod {
		// The taint may date from before a restart or an outage, and be about to go.
		return engine.Waiting(node, "no pod is evicted until node %s is heard, or has been silent for %v", node.Name, r.GracePeriod).After(holdRecheck)
	}
	confirm := func() error { return r.confirm(ctx, node, doubt == "") }
	return result.Or(waves.Each(ctx, overdue, podsAtOnce, confirm, func(e eviction) error { return r.evict(ctx, node, e) }))
}

// schedule returns the evictions that are due, and the first of those that are not.
func (r reconciler) schedule(node *v1.Node, taints []taint, now time.Time) (overdue []eviction, next eviction) {
	for _, pod := range r.pods.OnNode(types.NodeName(node.Name)) {
		switch due, ever := deadline(pod, taints, r.comparisons); {
		case !ever || pod.Terminating():
		case !due.After(now):
			overdue = append(overdue, eviction{pod: pod, due: due})
		case next.pod == nil || due.Before(next.due) || due.Equal(next.due) && pod.UID < next.pod.UID:
			next = eviction{pod: pod, due: due}
		}
	}
	return overdue, next
}

// explain lists all the pending evictions, the soonest first.
func (r reconciler) explain(node *v1.Node) (notes []engine.Result) {
	now := r.cluster.Clock().Now()
	taints := datedTaints(node, nil, now)
	var pending []eviction
	for _, pod := range r.pods.OnNode(types.NodeName(node.Name)) {
		if due, ever := deadline(pod, taints, r.comparisons); ever && !pod.Terminating() {
			pending = append(pending, eviction{pod: pod, due: due})
		}
	}
	slices.SortFunc(pending, func(a, b eviction) int { return cmp.Or(a.due.Compare(b.due), cluster.OlderFirst(a.pod, b.pod)) })
	if len(pending) > 0 && slices.ContainsFunc(taints, func(t taint) bool { return t.TimeAdded == nil }) {
		notes = append(notes, engine.Note("a taint does not say when it was added, so evictions may come sooner than shown"))
	}
	for _, e := range pending {
		notes = append(notes, engine.Note("the eviction of pod %s falls due at %s, in %v",
			cluster.KeyOf(e.pod), e.due.UTC().Format(time.RFC3339), max(0, e.due.Sub(now).Round(time.Second))))
	}
	return notes
}

// doubtAboutFailure says why the node's failure taint, if it has one, is likely
// to be lifted. Waiting to see whether it is would be a race with another controller.
func (r reconciler) doubtAboutFailure(node *v1.Node) string {
	bears := func(key string) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return noExecute(t) && t.Key == key })
	}
	switch ready := nodestate.Ready(node); {
	case !slices.ContainsFunc(node.Spec.Taints, nodestate.IsFailureTaint):
		return ""
	case ready == v1.ConditionTrue:
		return "it is ready"
	case ready == v1.ConditionFalse && bears(v1.TaintNodeUnreachable), ready == v1.ConditionUnknown && bears(v1.TaintNodeNotReady):
		return "it has failed in another way than its taint says"
	case ready == v1.ConditionUnknown && r.heartbeats.Of(node.Name).Within(r.GracePeriod):
		return "it is heard again, and has yet to report its status"
	case !r.heartbeats.Witnessed():
		return "no ready node has been heard lately, so the fault may be the control plane's"
	default:
		return ""
	}
}

// confirm fails unless the server agrees with all that the evictions rest on.
func (r reconciler) confirm(ctx context.Context, node *v1.Node, failureCounts bool) error {
	if failureCounts && slices.ContainsFunc(node.Spec.Taints, nodestate.IsFailureTaint) {
		if err := r.heartbeats.Confirm(ctx, node.Name); err != nil {
			return err
		}
		if r.doubtAboutFailure(node) != "" {
			return cluster.Restart(ctx)
		}
	}
	return r.nodes.Confirm(ctx, cluster.KeyOf(node), "the node's taints", func(live *v1.Node, found bool) bool { return found && sameGrounds(live, node) })
}

func sameGrounds(a, b *v1.Node) bool {
	changed := func(node *v1.Node) time.Time {
		return cmp.Or(nodestate.ReadyCondition(node), &v1.NodeCondition{}).LastTransitionTime.Time
	}
	return a.UID == b.UID && nodestate.Ready(a) == nodestate.Ready(b) && changed(a).Equal(changed(b)) && slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, sameTaint)
}

func (r reconciler) evict(ctx context.Context, node *v1.Node, e eviction) (err error) {
	if latest, found := r.nodes.Named(node.Name); !found || !sameGrounds(latest, node) {
		return cluster.Restart(ctx) // emptying a node takes a while
	}
	pod := e.pod
	condition := v1.PodCondition{
		Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: "DeletionByTaintManager",
		Message: "The pod does not tolerate a NoExecute taint of its node", LastTransitionTime: metav1.NewTime(r.cluster.Clock().Now()),
	}
	if c := pod.Condition(condition.Type); c == nil || c.Status != condition.Status || c.Reason != condition.Reason {
		pod, err = r.pods.SetCondition(ctx, pod, condition)
	}
	if err == nil {
		err = r.pods.Delete(ctx, pod, r.causeOf(node, pod), cluster.IfUnchanged) // a toleration may have been added
	}
	if err != nil {
		return fmt.Errorf("evict pod %s: %w", cluster.KeyOf(pod), err)
	}
	r.cluster.Eventf(ctx, pod, "TaintManagerEviction", "Marking for deletion Pod %s", cluster.KeyOf(pod))
	r.deletions.Inc()
	r.latency.Observe(r.cluster.Clock().Since(e.due).Seconds())
	return nil
}

// causeOf names the taint that the pod bears for the shortest time.
func (r reconciler) causeOf(node *v1.Node, pod *cluster.Pod) cluster.Cause {
	cause, soonest := cluster.TaintNotTolerated.By(node), time.Time{}
	for _, t := range datedTaints(node, nil, r.cluster.Clock().Now()) {
		due, ever := deadline(pod, []taint{t}, r.comparisons)
		if !ever || !soonest.IsZero() && !due.Before(soonest) {
			continue
		}
		fact := map[string]string{v1.TaintNodeUnreachable: "was unreachable", v1.TaintNodeNotReady: "was not ready"}[t.Key]
		soonest, cause = due, cause.Since(cmp.Or(fact, "had the taint "+t.ToString()), ptr.Deref(t.TimeAdded, metav1.Time{}).Time)
	}
	return cause
}
