package devicetaint

import (
	"context"
	"fmt"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/internal/deviceclaims"
)

const (
	// reportDelay gathers evictions, since a report looks at every claim that the rule may select.
	reportDelay = time.Second

	reasonPending   = "PodsPendingEviction"
	reasonCompleted = "Completed"
)

// reporter declares the queue that keeps the rules' condition.
func (r *reconciler) reporter() engine.Controller {
	rulesOfClaim := func(claim *resourcev1.ResourceClaim) []cluster.Key {
		return cluster.Keys(slices.DeleteFunc(r.rulesFor(poolsOfClaim(claim)), func(rule *resourcev1.DeviceTaintRule) bool { return !inForce(rule) }))
	}
	rulesOfPod := func(pod *cluster.Pod) (keys []cluster.Key) {
		for _, key := range deviceclaims.Keys(pod) {
			if claim, found := r.claims.Get(key); found {
				keys = append(keys, rulesOfClaim(claim)...)
			}
		}
		return keys
	}
	return engine.New(r.cluster, engine.Spec[*resourcev1.DeviceTaintRule]{
		Name: "device_taint_rule_status", For: r.rules, Reconcile: r.report,
		Watches: []engine.Watch{
			engine.Delayed(reportDelay, engine.Map(r.claims, rulesOfClaim)),
			engine.Delayed(reportDelay, engine.Map(r.pods.FromNow(), rulesOfPod)),
			engine.Delayed(reportDelay, engine.Updates(&r.tallies)),
		},
		Gone: func(_ context.Context, key cluster.Key) engine.Result {
			r.tallies.Delete(key)
			return engine.Done()
		},
	})
}

func (r *reconciler) report(ctx context.Context, rule *resourcev1.DeviceTaintRule) engine.Result {
	if rule.DeletionTimestamp != nil {
		return engine.Done()
	}
	pods := r.threatened(rule)
	tally, _ := r.tallies.Get(cluster.KeyOf(rule))
	if condition, changed := progress(rule, len(pods), namespacesOf(pods), tally.of(rule)); changed {
		condition.LastTransitionTime = metav1.NewTime(r.cluster.Clock().Now())
		err := r.rules.Status().Update(ctx, rule, func(rule *resourcev1.DeviceTaintRule) { meta.SetStatusCondition(&rule.Status.Conditions, condition) })
		if err != nil {
			return engine.Failed(err)
		}
	}
	if inForce(rule) && len(pods) > 0 {
		first := slices.MinFunc(pods, cluster.OlderFirst)
		return engine.Waiting(first, "pod %s has yet to be evicted", cluster.KeyOf(first))
	}
	return engine.Done()
}

// threatened returns the pods that the rule evicts sooner or later, or would with the effect NoExecute.
func (r *reconciler) threatened(rule *resourcev1.DeviceTaintRule) []*cluster.Pod {
	pods := sets.New[*cluster.Pod]()
	for _, pool := range poolsOfRule(rule) {
		for _, claim := range r.claimsByPool.Get(pool) {
			if !slices.ContainsFunc(devicesOf(claim), func(d device) bool {
				_, forEver := tolerated(rule.Spec.Taint, tolerationsOf(claim, d))
				return selects(rule, d) && !forEver
			}) {
				continue
			}
			for _, pod := range r.podsByClaim.Get(cluster.KeyOf(claim)) {
				if exposed(pod) && deviceclaims.Reserved(claim, pod) {
					pods.Insert(pod)
				}
			}
		}
	}
	return pods.UnsortedList()
}

func namespacesOf(pods []*cluster.Pod) int {
	namespaces := sets.New[string]()
	for _, pod := range pods {
		namespaces.Insert(pod.Namespace)
	}
	return len(namespaces)
}

// progress returns the rule's condition, unless the one that it has is to stay.
func progress(rule *resourcev1.DeviceTaintRule, pending, namespaces, evicted int) (_ metav1.Condition, changed bool) {
	c := metav1.Condition{Type: resourcev1.DeviceTaintConditionEvictionInProgress, Status: metav1.ConditionFalse, ObservedGeneration: rule.Generation}
	var was string
	if old := meta.FindStatusCondition(rule.Status.Conditions, c.Type); old != nil && old.ObservedGeneration == rule.Generation {
		was = old.Reason
	}
	pods := counted(pending, "pod") + " in " + counted(namespaces, "namespace")
	switch effect := rule.Spec.Taint.Effect; {
	case unreadable(rule):
		c.Reason, c.Message = "NotStarted", "The selector has a field that this build of Trimtab does not know, so the rule evicts no pods. Upgrade Trimtab."
		return c, was != c.Reason
	case effect == resourcev1.DeviceTaintEffectNone:
		c.Reason, c.Message = "NoEffect", "With the effect NoExecute, the rule would evict "+pods+". This is counted once for each change of the spec."
		return c, was != c.Reason
	case effect != resourcev1.DeviceTaintEffectNoExecute:
		c.Reason, c.Message = "OtherEffect", fmt.Sprintf("The effect %s evicts no pods.", effect)
		return c, was != c.Reason
	case pending > 0:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, reasonPending, "The rule has yet to evict "+pods+"."
	case evicted > 0, was == reasonPending, was == reasonCompleted:
		c.Reason, c.Message = reasonCompleted, "No pod is left to evict."
	default:
		c.Reason, c.Message = "NotStarted", "The rule has found no pod to evict."
	}
	if evicted > 0 {
		c.Message += " This leader has evicted " + counted(evicted, "pod") + "."
	}
	// With nothing to add, an earlier leader's count stands.
	return c, pending > 0 || evicted > 0 || was != c.Reason
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// tally counts the pods that one rule has evicted in this term.
type tally struct {
	rule    types.UID
	evicted int
}

func (t tally) of(rule *resourcev1.DeviceTaintRule) int {
	if t.rule != rule.UID {
		return 0
	}
	return t.evicted
}

// credit counts an evicted pod once for each rule by which it was due, unless that has gone meanwhile.
func (r *reconciler) credit(grounds []ground, now time.Time) {
	credited := sets.New[types.UID]()
	for _, g := range grounds {
		rule, byRule := g.source.(*resourcev1.DeviceTaintRule)
		if !byRule || g.due.After(now) || credited.Has(rule.UID) {
			continue
		}
		credited.Insert(rule.UID)
		if cached, found := r.rules.Named(rule.Name); found && cached.UID == rule.UID {
			r.tallies.Update(cluster.KeyOf(rule), func(t tally) tally { return tally{rule: rule.UID, evicted: t.of(rule) + 1} })
		}
	}
}
