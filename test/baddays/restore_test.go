// Package baddays has what goes wrong around the manager: etcd is restored, and admission is slow or changes what is sent.
package baddays

import (
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, scenario.Options{}) }

func scale(s *scenario.Scenario, set *appsv1.ReplicaSet, replicas int32) {
	s.T.Helper()
	scenario.Edit(s, set, func(set *appsv1.ReplicaSet) { set.Spec.Replicas = &replicas })
}

func sized(set *appsv1.ReplicaSet, replicas int32) scenario.Condition {
	return scenario.Has(set, fmt.Sprint(replicas, " ready replicas"), func(set *appsv1.ReplicaSet) bool {
		return set.Status.ObservedGeneration == set.Generation && set.Status.Replicas == replicas && set.Status.ReadyReplicas == replicas
	})
}

func rewinds(m *scenario.Manager, want int) scenario.Condition {
	return m.Serves("/metrics", fmt.Sprintf("^trimtab_history_rewinds_total %d$", want))
}

// advance moves etcd's revision on.
func advance(s *scenario.Scenario, revisions int) {
	s.T.Helper()
	for range revisions {
		_, err := s.Plane.EtcdClient().Put(s.Context(), "/filler", "")
		s.Must(err)
	}
}

func TestRestoreUnderARunningManagerLosesNothingAndWorkResumes(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream exits in the outage")
	for name, test := range map[string]struct{ bump, overtaken bool }{
		"to an earlier revision":                  {},
		"with a bump":                             {bump: true},
		"and the lost revisions are used up anew": {overtaken: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := scenario.Isolated(t, scenario.Options{Flags: []string{"--leader-elect"}})
			doomed := s.In(s.NewNamespace())
			namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: doomed.Namespace}}
			secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "precious"}}
			account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "precious"}}
			// Its finalizer keeps the namespace Terminating, and the manager coming back to it.
			held := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "precious", Finalizers: []string{"example.com/hold"}}}
			doomed.Create(secret, account, held)
			set, owner := fixture.ReplicaSet("web", 1), &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}
			s.Create(set, owner)
			dependent := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "dependent", OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID},
			}}}
			s.Create(dependent)
			s.Await(sized(set, 1))
			first := scenario.List[*v1.Pod](s)[0]
			snapshot := s.Snapshot()

			advance(s, 1000)
			s.Delete(namespace, owner)
			scale(s, set, 0)
			s.Await(scenario.Gone(secret), scenario.Gone(account), scenario.Terminating(held), scenario.Gone(dependent), scenario.Gone(first))

			if test.overtaken {
				s.Manager.Signal(syscall.SIGSTOP) // it sees neither the outage nor the lower revision
			}
			s.Restore(snapshot, test.bump)
			restored := time.Now()
			scale(s, set, 3)
			if test.overtaken {
				advance(s, 2000)
				s.Manager.Signal(syscall.SIGCONT)
			}
			spared := []scenario.Condition{scenario.Alive(secret), scenario.Alive(account), scenario.Alive(held), scenario.Alive(dependent), scenario.Alive(first)}
			s.Await(func(s *scenario.Scenario) error {
				s.Require(spared...)
				return sized(set, 3)(s)
			})
			t.Log("work resumed after", time.Since(restored))
			// Once a namespace that is deleted now has gone, the controller has had its turn at the other.
			marker := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.NewNamespace()}}
			s.Delete(marker)
			s.Await(scenario.Gone(marker))
			s.Require(append(spared, scenario.ReadyPods(3), rewinds(s.Manager, 1))...)
		})
	}
}

func TestStandbyThatOutlivesARestoreLeadsFromThePresent(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream's standby has no caches")
	s := scenario.Isolated(t, scenario.Options{Flags: []string{"--leader-elect", "--controllers=replicaset"}})
	set := fixture.ReplicaSet("web", 2)
	s.Create(set)
	s.Await(sized(set, 2))
	first := s.Manager
	second := s.StartManager()
	s.Await(second.StandsBy())
	pods, snapshot := scenario.List[*v1.Pod](s), s.Snapshot()

	// The restored Lease names a holder that has since gone.
	first.Terminate()
	s.Await(second.Leads())
	third := s.StartManager()
	s.Await(third.StandsBy())
	advance(s, 1000)
	scale(s, set, 0)
	s.Await(scenario.Count[*v1.Pod](0))
	s.Restore(snapshot, false)
	s.Await(rewinds(second, 1), second.Leads(), rewinds(third, 1), third.StandsBy())

	second.Terminate()
	scale(s, set, 3)
	s.Await(sized(set, 3))
	s.Require(scenario.Alive(pods[0]), scenario.Alive(pods[1]), scenario.ReadyPods(3))
}

func TestLossOfContactWithoutARestoreDropsNothing(t *testing.T) {
	scenario.OnlyTrimtab(t, "it counts our lists")
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: []string{"--leader-elect"}})
	set := fixture.ReplicaSet("web", 1)
	s.Create(set)
	s.Await(sized(set, 1), s.Manager.Serves("/readyz", "^ok$"))
	// A cache's list, unlike a confirming read, is of whole pods in all namespaces, and has no selector.
	lists := func() int {
		return s.Proxy.Count(func(r proxy.Request) bool {
			return proxy.On("list", "pods")(r) && r.Namespace == "" && !r.Query.Has("fieldSelector") && !r.MetadataOnly
		})
	}
	resumesAfter := func(what string, replicas int32, lose func()) {
		t.Helper()
		before := lists()
		lose()
		scale(s, set, replicas)
		s.Await(sized(set, replicas))
		if more := lists() - before; more > 0 {
			t.Errorf("%s cost %d lists of pods", what, more)
		}
	}

	resumesAfter("a cut connection", 2, s.Proxy.Cut)
	// A cut mostly reads as the end of a stream, and now and then as an error. A reset always does.
	reset := func() { s.Proxy.ResetWatch("pods") }
	resumesAfter("a reset watch", 3, reset)
	s.Proxy.Inject(proxy.On("watch", "pods"), 1, proxy.Drop)
	resumesAfter("a watch that got no answer", 4, reset)

	s.Plane.KillAPIServer()
	s.Must(s.Plane.StartAPIServer(s.Context()))
	scale(s, set, 5)
	s.Await(sized(set, 5))
	s.Require(rewinds(s.Manager, 0))
}

func TestHistoryIsCheckedAfterAWatchThatOpensLateAndEndsAtOnce(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream does not check")
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: []string{"--controllers=replicaset"}})
	set := fixture.ReplicaSet("web", 1)
	s.Create(set)
	s.Await(sized(set, 1))

	// Each refusal has the client wait a second. Only the watch of pods breaks, so nothing else raises a doubt.
	watches := proxy.On("watch", "pods")
	s.Proxy.Inject(watches, 2, proxy.Refuse(http.StatusTooManyRequests))
	readsThen := make(chan int, 1)
	reads := func() int { return s.Proxy.Count(proxy.On("list", "pods")) }
	s.Proxy.Inject(watches, 1, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		readsThen <- reads()
	})
	next := s.Proxy.Inject(watches, 1, func(w http.ResponseWriter, req *http.Request, server http.Handler) { server.ServeHTTP(w, req) })
	s.Proxy.ResetWatch("pods")
	s.Await(scenario.That("another watch", func() bool { return next.Hits() > 0 }))
	if reads() == <-readsThen {
		t.Error("the watch resumed, though pods were neither listed nor looked up in the server's history")
	}
}

func TestNothingIsDeletedOnWhatACacheShowedBeforeAnOutage(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream acts on its caches as they are")
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: []string{"--controllers=replicaset"}})
	set := fixture.ReplicaSet("web", 3)
	s.Create(set)
	s.Await(sized(set, 3))

	// The manager wants to scale down, and keeps failing. While it is cut off, the user thinks again.
	refused := s.Proxy.Inject(func(r proxy.Request) bool { return proxy.Writes(r.Resource)(r) }, proxy.Always, proxy.Refuse(http.StatusConflict))
	scale(s, set, 1)
	s.Await(scenario.That("a delete", func() bool { return refused.Hits() > 0 }))
	release := s.Proxy.HoldWatch("replicasets")
	watches := s.Proxy.Count(proxy.On("watch", "replicasets"))
	scale(s, set, 3)
	s.Proxy.Cut()
	s.Await(scenario.That("a new watch", func() bool { return s.Proxy.Count(proxy.On("watch", "replicasets")) > watches }))
	pods := scenario.List[*v1.Pod](s)
	refused.Lift()

	// A change to a pod brings the set back to the manager, which has to wait for its cache or delete.
	s.Must(client.IgnoreNotFound(s.Client.Patch(s.Context(), pods[0], client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"poked": "once"}}}`)))))
	waits := s.Manager.Logs(`/web" reason="the cache may be behind`)
	s.Await(scenario.That("a reconcile", func() bool { return s.Holds(waits) || !s.Holds(scenario.ReadyPods(3)) }))
	release()
	s.Await(sized(set, 3))
	s.Require(scenario.Alive(pods[0]), scenario.Alive(pods[1]), scenario.Alive(pods[2]))
}
