package cloud

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
	"github.com/trimtab/controller-manager/test/cloudsim"
	"github.com/trimtab/controller-manager/test/proxy"
)

// clause is a promise of one capability.
type clause struct {
	applies func(cloudprovider.Interface) bool
	run     func(*testing.T, cloudsim.Cloud)
}

func of[S cloudsim.Cloud, C any](test func(*testing.T, S, C)) clause {
	return clause{
		applies: func(p cloudprovider.Interface) bool { _, has := cloudprovider.As[C](p); return has },
		run:     func(t *testing.T, cloud cloudsim.Cloud) { test(t, cloud.(S), open[C](t, cloud)) },
	}
}

var contract = map[string]clause{
	"machines are found by name and by ID":            of(machinesAreFound),
	"stopped is not gone":                             of(stoppedIsNotGone),
	"no failure passes for a machine that is gone":    of(noFailurePassesForGone),
	"a thousand nodes take few calls":                 of(lookupsAreBatched),
	"throttling and expired tokens are ridden out":    of(throttlingAndExpiryAreRiddenOut),
	"routes are made, listed and deleted":             of(routesAreKept),
	"a load balancer follows its Service":             of(balancerFollowsItsService),
	"a load balancer may be interrupted at any write": of(balancerMayBeInterrupted),
	"a disk lives and each step may be repeated":      of(diskLives),
	"disks are told apart by their marks":             of(disksAreToldApart),
}

// TestContract holds each provider to the clauses of the capabilities that it has, each in a fresh account.
func TestContract(t *testing.T) {
	t.Parallel()
	equal(t, "simulated providers", slices.Sorted(maps.Keys(clouds)), cloudprovider.Names())
	for name, start := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := start(t)
			provider := open[cloudprovider.Interface](t, cloud)
			_, full := cloud.(cloudsim.Full)
			for title, c := range contract {
				if c.applies(provider) {
					t.Run(title, func(t *testing.T) {
						t.Parallel()
						c.run(t, start(t))
					})
				} else if full {
					t.Errorf("it lacks the capability for %q", title)
				}
			}
		})
	}
}

func lookUp(t *testing.T, instances cloudprovider.Instances, nodes ...*v1.Node) []cloudprovider.Lookup {
	t.Helper()
	lookups, err := instances.Instances(t.Context(), nodes)
	must(t, err)
	equal(t, "lookups", len(lookups), len(nodes))
	return lookups
}

func internalIPs(addresses []v1.NodeAddress) (ips string) {
	for _, a := range addresses {
		if a.Type == v1.NodeInternalIP {
			ips += a.Address
		}
	}
	return ips
}

func machinesAreFound(t *testing.T, cloud cloudsim.Cloud, instances cloudprovider.Instances) {
	machines := []cloudsim.Machine{cloud.AddMachine(0), cloud.AddMachine(1), cloud.AddMachine(0)} // two pages
	byName, byID := []*v1.Node{}, nodesOf(machines...)
	for i, m := range machines {
		byName, byID[i].Name = append(byName, named(m.Name)), "renamed"
	}
	for _, nodes := range [][]*v1.Node{byName, byID} {
		for i, got := range lookUp(t, instances, nodes...) {
			must(t, got.Err)
			m := machines[i]
			equal(t, m.Name, []any{got.ProviderID, got.Type, got.Region, got.Zone, internalIPs(got.Addresses), got.Stopped}, []any{m.ProviderID, m.Type, m.Region, m.Zone, m.Address, false})
		}
	}
	foreign := named(machines[0].Name)
	foreign.Spec.ProviderID = "metal://rack/7"
	odd := lookUp(t, instances, foreign, named("vm-0"), byID[0])
	if !errors.Is(odd[0].Err, cloudprovider.ErrForeign) || odd[1].Err == nil || odd[2].Err != nil {
		t.Errorf("another provider's node, an unknown name and a good node gave %+v", odd)
	}
}

func stoppedIsNotGone(t *testing.T, cloud cloudsim.Cloud, instances cloudprovider.Instances) {
	stopped, gone := cloud.AddMachine(0), cloud.AddMachine(0)
	cloud.Stop(stopped)
	cloud.Destroy(gone)
	if got := lookUp(t, instances, nodesOf(stopped, gone)...); got[0].Err != nil || !got[0].Stopped || !errors.Is(got[1].Err, cloudprovider.ErrNotFound) {
		t.Errorf("got %+v", got)
	}
}

func answer(code int, contentType, body string) proxy.Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

func noFailurePassesForGone(t *testing.T, cloud cloudsim.Cloud, instances cloudprovider.Instances) {
	nodes := nodesOf(cloud.AddMachine(0))
	must(t, lookUp(t, instances, nodes...)[0].Err)
	couldNotTell := func(ctx context.Context, failure string) {
		t.Helper()
		for _, node := range []*v1.Node{nodes[0], named(nodes[0].Name)} {
			lookups, err := instances.Instances(ctx, []*v1.Node{node})
			if err == nil {
				err = lookups[0].Err
			}
			if err == nil || errors.Is(err, cloudprovider.ErrNotFound) {
				t.Errorf("%s gave %+v, %v", failure, lookups, err)
			}
		}
	}
	if vagrant, ok := cloud.(*cloudsim.Vagrant); ok {
		for _, index := range []string{"", `{"version":1,"mach`, `{"version":1,"machines":{}}`, `{"version":2,"machines":{"a":{}}}`} {
			must(t, os.WriteFile(vagrant.Index, []byte(index), 0o600))
			couldNotTell(t.Context(), "the index "+index)
		}
		return
	}
	for failure, fault := range map[string]proxy.Fault{
		"a proxy's 404": answer(http.StatusNotFound, "text/html", "<html><body>Not Found</body></html>"), "a refusal": answer(http.StatusForbidden, "application/json", "{}"),
		"a login page": answer(http.StatusOK, "text/html", "<html><body>Sign in</body></html>"), "an empty reply": answer(http.StatusOK, "text/xml", ""),
		"an empty object": answer(http.StatusOK, "application/json", "{}"),
	} {
		cloud.Door().Inject(cloudsim.AnyCall, fault)
		couldNotTell(t.Context(), failure)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cloud.Door().Inject(cloudsim.AnyCall, func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		cancel()
		proxy.Hang(w, req, server)
	})
	couldNotTell(ctx, "silence")
}

func lookupsAreBatched(t *testing.T, cloud cloudsim.Cloud, instances cloudprovider.Instances) {
	// Moto and the index take too long to make a thousand machines, so there most nodes name none.
	running := 1000
	if cloud.Provider() == "aws" || cloud.Provider() == "vagrant" {
		running = 3
	}
	var machines []cloudsim.Machine
	for i := range 1000 {
		if i < running {
			machines = append(machines, cloud.AddMachine(i%2))
		} else {
			id := machines[0].ProviderID
			machines = append(machines, cloudsim.Machine{Name: "absent", ProviderID: fmt.Sprintf("%sffff%04d", id[:len(id)-8], i)})
		}
	}
	if cloud.Door() != nil {
		cloud.Door().SetPageSize(500)
	}
	for i, got := range lookUp(t, instances, nodesOf(machines...)...) {
		if i < running && got.ProviderID != machines[i].ProviderID || i >= running && !errors.Is(got.Err, cloudprovider.ErrNotFound) {
			t.Fatalf("node %d gave %+v", i, got)
		}
	}
	if door := cloud.Door(); door != nil && door.Calls(cloudsim.AnyCall) > 7 {
		t.Errorf("it took %d calls", door.Calls(cloudsim.AnyCall))
	}
}

func throttlingAndExpiryAreRiddenOut(t *testing.T, cloud cloudsim.Cloud, instances cloudprovider.Instances) {
	nodes := nodesOf(cloud.AddMachine(0))
	must(t, lookUp(t, instances, nodes...)[0].Err)
	if door := cloud.Door(); door != nil {
		door.ExpireTokens()
		door.ThrottleEvery(2)
		must(t, lookUp(t, instances, nodes...)[0].Err)
		equal(t, "some call was throttled", door.Throttled() > 0, true)
	}
}

func routeTo(t *testing.T, routes cloudprovider.Routes, pods string, m cloudsim.Machine) cloudprovider.Route {
	t.Helper()
	prefix := netip.MustParsePrefix(pods)
	target, err := routes.RouteTarget(nodesOf(m)[0], prefix)
	must(t, err)
	return cloudprovider.Route{Destination: prefix, Target: target}
}

// deleteRoutes deletes each route twice, as after a lost reply.
func deleteRoutes(t *testing.T, routes cloudprovider.Routes, made ...cloudprovider.Route) {
	t.Helper()
	listed, err := routes.Routes(t.Context(), ours)
	must(t, err)
	for _, route := range made {
		i := slices.IndexFunc(listed, func(r cloudprovider.Route) bool {
			return r.Destination == route.Destination && r.Target == route.Target
		})
		if i < 0 || listed[i].Marked {
			t.Fatalf("another cluster's %+v is missing from, or ours in, %+v", route, listed)
		}
		must(t, routes.DeleteRoute(t.Context(), ours, listed[i]))
		must(t, routes.DeleteRoute(t.Context(), ours, listed[i]))
	}
}

func routesAreKept(t *testing.T, cloud cloudsim.Full, routes cloudprovider.Routes) {
	var made []cloudprovider.Route
	want := map[string]string{}
	for i := range 3 {
		pods, m := fmt.Sprintf("10.244.%d.0/24", i), cloud.AddMachine(i%2)
		want[pods], made = m.Name, append(made, routeTo(t, routes, pods, m))
		must(t, routes.CreateRoute(t.Context(), theirs, made[i]))
	}
	must(t, routes.CreateRoute(t.Context(), theirs, made[0]))
	equal(t, "routes", cloud.Routes(), want)
	deleteRoutes(t, routes, made[0])
	delete(want, "10.244.0.0/24")
	equal(t, "routes", cloud.Routes(), want)
	deleteRoutes(t, routes, made[1:]...)
	equal(t, "leftovers", cloud.Leftovers(), nil)
}
