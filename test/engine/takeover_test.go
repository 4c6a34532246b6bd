package engine

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestNewLeaderWithALaggingCacheRollsNothingBack(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream's standby has no caches")
	const revision = "deployment.kubernetes.io/revision"
	s := scenario.Isolated(t, scenario.Options{Proxy: true, NoNodes: true, NoManager: true, Flags: shortLease})
	held, d := scenario.Lease(), fixture.Deployment("web", 1)
	held.Spec = coordinationv1.LeaseSpec{HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())}
	setOf := func(number string, replicas int32) *appsv1.ReplicaSet {
		set := &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{
				Name: "web-" + number, Labels: d.Spec.Template.Labels, Annotations: map[string]string{revision: number},
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
			},
			Spec: appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: d.Spec.Selector, Template: d.Spec.Template},
		}
		s.Create(set)
		return set
	}
	s.Create(held, d)
	first := setOf("1", 0)
	s.Await(s.StartManager("--controllers=deployment").Serves("/readyz?verbose", `(?s)standing by.*readyz check passed`))

	// The other leader rolls out a template that the standby has yet to see.
	release := s.Proxy.HoldWatch("deployments")
	d = scenario.Edit(s, d, func(d *appsv1.Deployment) { fixture.Version("2")(&d.Spec.Template) })
	setOf("2", 1)
	scenario.Edit(s, held, func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = new("") })
	s.Await(scenario.That("a first reconcile", func() bool {
		return s.Proxy.Count(func(r proxy.Request) bool { return r.Namespace == s.Namespace }) > 0
	}))
	release()
	s.Await(scenario.Has(d, "its generation observed", func(d *appsv1.Deployment) bool { return d.Status.ObservedGeneration == d.Generation }))
	s.Require(scenario.Has(first, "no change", func(set *appsv1.ReplicaSet) bool { return set.ResourceVersion == first.ResourceVersion }))
}
