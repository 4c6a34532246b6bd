package endpoints

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/scenario"
)

type slice = discoveryv1.EndpointSlice

// The pod garbage collector would take the pods that wait for their node.
func TestMain(m *testing.M) {
	scenario.Main(m, scenario.Options{Flags: []string{"--max-endpoints-per-slice=5", "--controllers=*,-pod-garbage-collector-controller"}})
}

func of(service *v1.Service) client.ListOption {
	return client.MatchingLabels{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io"}
}

func endpointsOf(service *v1.Service) *v1.Endpoints {
	return &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: service.Name}}
}

// described holds when the lines that describe gives for the Service's endpoints are the wanted ones, in any order.
func described(service *v1.Service, describe func(*slice, discoveryv1.Endpoint) string, want ...string) scenario.Condition {
	return scenario.Listed(fmt.Sprintf("slices with %q", want), func(all []*slice) bool {
		var got []string
		for _, s := range all {
			for _, e := range s.Endpoints {
				got = append(got, describe(s, e))
			}
		}
		return len(all) > 0 && sameLines(got, want)
	}, of(service))
}

func sameLines(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// sliced takes lines such as "web-1 ready serving".
func sliced(service *v1.Service, want ...string) scenario.Condition {
	return described(service, func(_ *slice, e discoveryv1.Endpoint) string {
		line := e.TargetRef.Name
		for i, set := range []*bool{e.Conditions.Ready, e.Conditions.Serving, e.Conditions.Terminating} {
			if *set {
				line += []string{" ready", " serving", " terminating"}[i]
			}
		}
		return line
	}, want...)
}

// listed takes a line for each subset, such as "8080,9090: web-1 !web-2", where web-2 is not ready.
func listed(service *v1.Service, want ...string) scenario.Condition {
	return scenario.Has(endpointsOf(service), fmt.Sprintf("subsets %q", want), func(e *v1.Endpoints) bool {
		var got []string
		for _, subset := range e.Subsets {
			var ports, pods []string
			for _, port := range subset.Ports {
				ports = append(ports, fmt.Sprint(port.Port))
			}
			for _, a := range subset.Addresses {
				pods = append(pods, a.TargetRef.Name)
			}
			for _, a := range subset.NotReadyAddresses {
				pods = append(pods, "!"+a.TargetRef.Name)
			}
			slices.Sort(ports)
			slices.SortFunc(pods, func(a, b string) int { return strings.Compare(strings.Trim(a, "!"), strings.Trim(b, "!")) })
			got = append(got, strings.Join(ports, ",")+": "+strings.Join(pods, " "))
		}
		return sameLines(got, want)
	})
}

func holding(service *v1.Service, ready int) scenario.Condition {
	return described(service, func(_ *slice, e discoveryv1.Endpoint) string { return fmt.Sprint(*e.Conditions.Ready) }, slices.Repeat([]string{"true"}, ready)...)
}

// hinted takes a line for each endpoint, with the zones and nodes of its hints.
func hinted(service *v1.Service, want ...string) scenario.Condition {
	return described(service, func(_ *slice, e discoveryv1.Endpoint) string {
		var places []string
		if e.Hints != nil {
			for _, zone := range e.Hints.ForZones {
				places = append(places, zone.Name)
			}
			for _, node := range e.Hints.ForNodes {
				places = append(places, node.Name)
			}
		}
		return strings.Join(places, " ")
	}, want...)
}
