package engine

import (
	"net/http"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

const (
	leading  = `^leader_election_master_status\{name="kube-controller-manager"\} 1$`
	standing = `^leader_election_master_status\{name="kube-controller-manager"\} 0$`
)

var shortLease = []string{"--leader-elect", "--leader-elect-lease-duration=8s", "--leader-elect-renew-deadline=6s", "--leader-elect-retry-period=500ms"}

// endlessLease outlasts any test, so only a release can end it.
var endlessLease = []string{"--leader-elect", "--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m", "--leader-elect-retry-period=10m"}

func warmStandby(s *scenario.Scenario) (leader, standby *scenario.Manager) {
	s.T.Helper()
	leader = s.Manager
	standby = s.StartManager()
	s.Await(standby.Serves("/readyz?verbose", `(?s)standing by.*readyz check passed`))
	return leader, standby
}

func TestNewLeaderWithALaggingCacheRepeatsNoCreate(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream's standby has no caches")
	for name, test := range map[string]struct {
		flags []string
		end   func(*scenario.Manager)
	}{
		"after a crash":   {shortLease, (*scenario.Manager).Kill},
		"after a release": {endlessLease, func(m *scenario.Manager) { m.Terminate() }},
	} {
		t.Run(name, func(t *testing.T) {
			s := behindProxy(t, scenario.Options{Flags: test.flags})
			history := scenario.Record[*v1.Pod](s)
			leader, _ := warmStandby(s)
			release := s.Proxy.HoldWatch("pods")
			set := pendingSet("web", 4)
			s.Create(set)
			s.Await(scenario.Count[*v1.Pod](4))

			test.end(leader)
			flush(s)
			poke(s, set)
			requireMade(s, history, 4)

			release()
			scale(s, set, 5)
			s.Await(observed(set, 5))
			requireMade(s, history, 5)
		})
	}
}

func TestReleasedLeaseHandsOverWithoutAnyList(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream does not release its lease")
	s := behindProxy(t, scenario.Options{Flags: endlessLease})
	set := pendingSet("web", 2)
	s.Create(set)
	s.Await(observed(set, 2))
	leader, standby := warmStandby(s)
	lists := s.Proxy.Count(proxy.On("list", "pods"))

	if code := leader.Terminate(); code != 0 {
		t.Fatalf("SIGTERM ended the leader with code %d", code)
	}
	s.Await(standby.Serves("/metrics", leading))
	scale(s, set, 3)
	s.Await(observed(set, 3))
	if extra := s.Proxy.Count(proxy.On("list", "pods")) - lists; extra > 0 {
		t.Fatalf("the new leader listed pods %d times", extra)
	}
	s.Require(scenario.Has(scenario.Lease(), "one transition and no stale handover", func(l *coordinationv1.Lease) bool {
		return *l.Spec.LeaseTransitions == 1 && len(l.Annotations) == 0
	}))
}

func TestWithoutRenewalsItStopsWritingKeepsItsCachesAndLeadsAgain(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream exits")
	s := behindProxy(t, scenario.Options{Flags: shortLease})
	watches := s.Proxy.Count(proxy.On("watch", "pods"))
	slowDatastore := s.Proxy.Inject(proxy.Writes("leases"), proxy.Always, proxy.Hang)
	s.Await(s.Manager.Serves("/metrics", standing), s.Manager.Serves("/healthz?verbose", "(?s)standing by.*passed"))

	set := pendingSet("web", 2)
	s.Create(set)
	tries := slowDatastore.Hits()
	s.Await(scenario.That("another try for the lease", func() bool { return slowDatastore.Hits() > tries }))
	s.Require(scenario.Count[*v1.Pod](0))

	slowDatastore.Lift()
	s.Await(observed(set, 2), s.Manager.Serves("/metrics", leading))
	if again := s.Proxy.Count(proxy.On("watch", "pods")) - watches; again > 0 {
		t.Fatalf("the pod watch was started %d more times", again)
	}
}

func TestLeaseHeldByAnotherIsRespected(t *testing.T) {
	s := behindProxy(t, scenario.Options{Flags: shortLease, NoManager: true})
	held := scenario.Lease()
	held.Spec = coordinationv1.LeaseSpec{HolderIdentity: new("other"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())}
	set := pendingSet("web", 1)
	s.Create(held, set)
	s.StartManager()
	s.Await(scenario.That("three tries", func() bool { return s.Proxy.Count(proxy.On("get", "leases")) >= 3 }))
	s.Require(scenario.Count[*v1.Pod](0))

	scenario.Edit(s, held, func(l *coordinationv1.Lease) { l.Spec.HolderIdentity = new("") })
	s.Await(observed(set, 1))
}

func TestControllerWaitsForAMissingAPIAndStartsWhenItAppears(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream decides once, at start")
	s := behindProxy(t, scenario.Options{NoManager: true})
	missing := s.Proxy.Inject(func(r proxy.Request) bool { return r.Resource == "replicasets" }, proxy.Always, proxy.Refuse(http.StatusNotFound))
	set := pendingSet("web", 1)
	s.Create(set)
	m := s.StartManager()
	s.Await(m.Serves("/readyz?verbose", `(?s)replicaset-controller waiting: the server does not serve replicasets.apps.*passed`))

	missing.Lift()
	s.Await(observed(set, 1), m.Serves("/readyz?verbose", `replicaset-controller ok`))
}

// requireWaitForPods restarts the manager over a settled set while lists of pods are refused.
func requireWaitForPods(t *testing.T, replicas int32, lists proxy.Match, code int) {
	t.Helper()
	s := behindProxy(t, scenario.Options{})
	history := scenario.Record[*v1.Pod](s)
	set := pendingSet("web", replicas)
	s.Create(set)
	s.Await(observed(set, replicas))
	s.Manager.Kill()

	broken := s.Proxy.Inject(lists, proxy.Always, proxy.Refuse(code))
	m := s.StartManager()
	s.Await(scenario.That("several tries", func() bool { return broken.Hits() >= 3 }),
		m.Serves("/readyz", `^\[-\]replicaset-controller failed: waiting for the first list of pods$`))
	broken.Lift()
	flush(s)
	requireMade(s, history, int(replicas))
}

func TestUnsyncedPodCacheIsNotTakenForEmpty(t *testing.T) {
	scenario.OnlyTrimtab(t, "it reads our readiness report")
	requireWaitForPods(t, 2, proxy.On("list", "pods"), http.StatusInternalServerError)
}

func TestListWhoseLaterPageFailsIsNotTakenForWhole(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream's first list has no pages")
	laterPage := func(r proxy.Request) bool { return proxy.On("list", "pods")(r) && r.Query.Has("continue") }
	requireWaitForPods(t, 300, laterPage, http.StatusNotFound)
}

func TestChangesMissedDuringAnOutageAreFoundByListing(t *testing.T) {
	s := behindProxy(t, scenario.Options{})
	set := pendingSet("web", 2)
	s.Create(set)
	s.Await(observed(set, 2))
	lost := scenario.List[*v1.Pod](s)[0]

	resumed := func(r proxy.Request) bool { return proxy.On("watch", "pods")(r) && !r.Query.Has("sendInitialEvents") }
	release := s.Proxy.HoldWatch("pods")
	expired := s.Proxy.Inject(resumed, proxy.Always, proxy.Refuse(http.StatusGone))
	s.Delete(lost)
	s.Proxy.Cut()
	release()
	s.Await(scenario.Gone(lost), scenario.Count[*v1.Pod](2))
	expired.Lift()
	scale(s, set, 3)
	s.Await(observed(set, 3))
}
