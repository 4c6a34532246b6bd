package allocation

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

func bareNode(name string, ranges ...string) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{PodCIDRs: ranges}}
}

func TestEachNodeGetsRangesOfItsOwnAndALongerTTLInALargeCluster(t *testing.T) {
	s := scenario.New(t)
	ttl := func(want string) scenario.Condition {
		return scenario.Has(bareNode(s.Node()), "a TTL of "+want, func(node *v1.Node) bool { return node.Annotations[v1.ObjectTTLAnnotationKey] == want })
	}
	s.Await(ttl("0"))
	var nodes []scenario.Object
	for i := range 100 {
		nodes = append(nodes, bareNode(s.Unique(fmt.Sprint(i))))
	}
	s.Create(nodes...)
	s.Await(scenario.Listed("two ranges on each", func(nodes []*v1.Node) bool {
		return !slices.ContainsFunc(nodes, func(node *v1.Node) bool { return len(node.Spec.PodCIDRs) != 2 })
	}))
	s.Annotate(bareNode(s.Node()), "heartbeat", "1") // upstream looks at a node when it changes
	s.Await(ttl("15"))

	taken := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/20")}
	for _, node := range scenario.List[*v1.Node](s) {
		for i, text := range node.Spec.PodCIDRs {
			block := netip.MustParsePrefix(text)
			if block.Bits() != []int{24, 72}[i] || slices.ContainsFunc(taken, block.Overlaps) {
				t.Fatalf("%s got %s", node.Name, block)
			}
			taken = append(taken, block)
		}
	}
	s.Delete(nodes...)
}

func TestRangeInDoubtStaysReservedAndAStrayNodeStopsNothing(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream exits over a node whose range is outside the cluster's")
	s := scenario.Isolated(t, scenario.Options{Proxy: true, NoNodes: true, NoManager: true})
	ranged := func(node *v1.Node, want string) scenario.Condition {
		return scenario.Has(node, "the range "+want, func(node *v1.Node) bool { return node.Spec.PodCIDR == want })
	}
	stray, slow, quick, late := bareNode("stray", "192.168.0.0/24"), bareNode("slow"), bareNode("quick"), bareNode("late")
	straggle, land := proxy.Straggle()
	lost := s.Proxy.Inject(func(r proxy.Request) bool { return r.Verb == "patch" && r.Name == slow.Name }, proxy.Always, straggle)
	s.Create(stray, slow)
	s.StartManager("--controllers=nodeipam", "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/23")
	s.Await(scenario.Event(stray, "CIDROutsideClusterRange"), scenario.That("a retry", func() bool { return lost.Hits() >= 2 }))

	s.Create(quick)
	s.Await(ranged(quick, "10.0.1.0/24"))
	s.Create(late)
	s.Await(scenario.Event(late, "CIDRNotAvailable"))
	land()
	s.Require(ranged(slow, "10.0.0.0/24"), ranged(late, ""))
	s.Delete(quick)
	s.Await(ranged(late, "10.0.1.0/24"))

	// A node comes with the very range that another has been offered in vain.
	refused, squatter := bareNode("refused"), bareNode("squatter", "10.0.1.0/24")
	s.Delete(late)
	refusal := s.Proxy.Inject(func(r proxy.Request) bool { return r.Verb == "patch" && r.Name == refused.Name }, proxy.Always, proxy.Refuse(422))
	s.Create(refused)
	s.Await(scenario.Event(refused, "CIDRAssignmentFailed", "10.0.1.0/24"))
	s.Create(squatter)
	s.Await(scenario.Event(refused, "CIDRNotAvailable"))
	refusal.Lift()
	s.Delete(slow)
	s.Await(ranged(refused, "10.0.0.0/24"))
}

func TestServiceCIDRStaysWhileAnAddressDependsOnIt(t *testing.T) {
	s := scenario.New(t)
	s.NeedsServer("1.33", "ServiceCIDR v1")
	cidr := decode[networkingv1.ServiceCIDR](s, "{metadata: {name: %s}, spec: {cidrs: [10.200.0.0/28]}}", s.Unique("narrow"))
	ready := func(status metav1.ConditionStatus) scenario.Condition {
		return scenario.Has(cidr, "Ready="+string(status), func(cidr *networkingv1.ServiceCIDR) bool {
			return len(cidr.Finalizers) == 1 && meta.IsStatusConditionPresentAndEqual(cidr.Status.Conditions, "Ready", status)
		})
	}
	s.Create(cidr)
	service := decode[v1.Service](s, "{metadata: {name: web, namespace: %s}, spec: {clusterIP: 10.200.0.5, ports: [{port: 80}]}}", s.Namespace)
	s.Await(ready(metav1.ConditionTrue), func(s *scenario.Scenario) error { return s.Client.Create(s.Context(), service) })
	s.Delete(cidr)
	s.Await(ready(metav1.ConditionFalse))

	s.Create(decode[networkingv1.ServiceCIDR](s, "{metadata: {name: %s}, spec: {cidrs: [10.200.0.0/24]}}", s.Unique("wide")))
	s.Await(scenario.Gone(cidr))
}

func TestHandWrittenEndpointsAreMirrored(t *testing.T) {
	s := scenario.New(t)
	mirrored := func(want ...string) scenario.Condition {
		return scenario.Listed(fmt.Sprint("mirrors of ", want), func(all []*discoveryv1.EndpointSlice) bool {
			var got []string
			for _, slice := range all {
				for _, e := range slice.Endpoints {
					if slice.Labels[discoveryv1.LabelManagedBy] == "endpointslicemirroring-controller.k8s.io" && slice.OwnerReferences[0].Kind == "Endpoints" {
						got = append(got, fmt.Sprint(e.Addresses[0], " ", *slice.Ports[0].Port, " ", *e.Conditions.Ready, " ", slice.Labels["team"], slice.Annotations["note"]))
					}
				}
			}
			return slices.Equal(slices.Sorted(slices.Values(got)), want)
		})
	}
	service := decode[v1.Service](s, "{metadata: {name: db}, spec: {ports: [{port: 5432}]}}")
	endpoints := decode[v1.Endpoints](s, `
metadata: {name: db, labels: {team: a}}
subsets:
- {addresses: [{ip: 192.0.2.1}, {ip: "2001:db8::1"}], notReadyAddresses: [{ip: 192.0.2.2}], ports: [{port: 5432}]}`)
	s.Create(service, endpoints)
	s.Await(mirrored("192.0.2.1 5432 true a", "192.0.2.2 5432 false a", "2001:db8::1 5432 true a"))
	s.Annotate(endpoints, "note", "!")
	s.Await(mirrored("192.0.2.1 5432 true a!", "192.0.2.2 5432 false a!", "2001:db8::1 5432 true a!"))

	scenario.Edit(s, endpoints, func(e *v1.Endpoints) {
		e.Subsets[0].Addresses = append(e.Subsets[0].Addresses, v1.EndpointAddress{IP: "192.0.2.3"})
	})
	s.Await(mirrored("192.0.2.1 5432 true a!", "192.0.2.3 5432 true a!", "2001:db8::1 5432 true a!"), scenario.Event(endpoints, "TooManyAddressesToMirror"))
	scenario.Edit(s, endpoints, func(e *v1.Endpoints) { e.Labels[discoveryv1.LabelSkipMirror] = "true" })
	s.Await(mirrored())

	alias := decode[v1.Service](s, "{metadata: {name: alias}, spec: {type: ExternalName, externalName: db.example.com}}")
	s.Create(alias, decode[v1.Endpoints](s, "{metadata: {name: alias}, subsets: [{addresses: [{ip: 192.0.2.9}], ports: [{port: 1}]}]}"))
	s.Await(mirrored("192.0.2.9 1 true "))
	s.Delete(alias)
	s.Await(mirrored())
}
