package cloud

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
	"github.com/trimtab/controller-manager/test/cloudsim"
)

const (
	octaviaSubnet   = "loadbalancer.openstack.org/subnet-id"
	octaviaFloating = "loadbalancer.openstack.org/floating-network-id"
)

func TestOpenStackTakesNoPrivateAddressForProof(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	_, overlapping := p.AddNetwork()
	_, id, address := p.inherit("web", 80, cloudsim.OfficialService{Internal: true, Machines: []cloudsim.Machine{p.AddMachine(0)}})
	before := p.snapshot()
	// The status is what a balancer with that address in the other subnet left.
	want := p.service("shop", "web", 80, "")
	want.Service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: address}}
	want.Service.Annotations[octaviaOnly], want.Service.Annotations[octaviaSubnet], want.Service.Spec.LoadBalancerIP = "true", overlapping, address
	for range 2 {
		contains(t, p.balancers.DeleteLoadBalancer(t.Context(), ours, want.Service), "remains", id)
		p.refuses(want, "nothing shows that it is this cluster's")
		want.Service.Annotations[octaviaSubnet], want.Service.Spec.LoadBalancerIP = "", ""
	}
	equal(t, "the project", p.snapshot(), before)
	p.TagBalancer(id, "trimtab_"+ours.UID+"_kube_service_demo_shop_web")
	p.remove(want)
	equal(t, "leftovers", p.Leftovers(), nil)
}

func TestOpenStackTakesNoMemberOfAnotherSubnetForProof(t *testing.T) {
	t.Parallel()
	p := newOSProject(t, `subnet-id = ""`)
	_, overlapping := p.AddNetwork()
	p.inherit("web", 80, cloudsim.OfficialService{MemberSubnet: overlapping})
	p.refuses(p.service("shop", "web", 80, ""), "nothing shows that it is this cluster's")
	own, _, address := p.inherit("api", 80, cloudsim.OfficialService{Internal: true})
	equal(t, "address", p.settle(own), address)
}

func TestOpenStackAdoptionNeitherTakesNorAddsAFloatingIP(t *testing.T) {
	t.Parallel()
	t.Run("takes", func(t *testing.T) {
		p := newOSProject(t, "internal-lb = true")
		want, _, address := p.inherit("web", 80, cloudsim.OfficialService{})
		p.refuses(want, "would lose its floating IP "+address)
	})
	t.Run("adds", func(t *testing.T) {
		p := newOSProject(t)
		want, _, _ := p.inherit("web", 80, cloudsim.OfficialService{Internal: true})
		want.Service.Annotations, want.Service.Status.LoadBalancer.Ingress = nil, []v1.LoadBalancerIngress{{Hostname: "web.example.com"}}
		p.refuses(want, "would expose it")
	})
}

func TestOpenStackExposesNoListenerThatAUserAdded(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	want, id, _ := p.inherit("web", 80, cloudsim.OfficialService{Internal: true})
	p.AddListener(id, 22)
	p.settle(want)
	delete(want.Service.Annotations, octaviaOnly)
	p.refuses(want, "would expose listener")
}

func TestOpenStackLeavesAnAddressBorrowedFromAnEarlierService(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	earlier, _, address := p.inherit("web", 80, cloudsim.OfficialService{})
	earlier.Service.Annotations[octaviaKeep] = "true"
	p.remove(earlier)
	want := p.service("shop", "web", 80, "")
	want.Service.Spec.LoadBalancerIP = address
	equal(t, "address", p.settle(want), address)
	want.Service.Spec.LoadBalancerIP = ""
	p.remove(want)
	contains(t, p.Leftovers(), address)
}

func TestOpenStackTakesNoAddressThatAnotherServiceGotMeanwhile(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	slow, quick, address := p.service("lab", "web", 81, ""), p.service("shop", "web", 80, ""), p.ReserveAddress()
	slow.Service.Spec.LoadBalancerIP, quick.Service.Spec.LoadBalancerIP = address, address
	var overtaken atomic.Bool
	p.Door().Inject("POST /load-balancer/v2.0/lbaas/listeners", func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if !overtaken.Swap(true) {
			if _, err := p.balancers.EnsureLoadBalancer(t.Context(), ours, quick); err != nil {
				t.Error(err)
			}
		}
		server.ServeHTTP(w, req)
	})
	_, err := p.balancers.EnsureLoadBalancer(t.Context(), ours, slow)
	contains(t, err, "has been taken")
	must(t, serves(p, address, quick.Service, []string{"0.0.0.0/0"}, p.m))
}

func TestOpenStackDeletionLeavesNothingUnsaid(t *testing.T) {
	t.Parallel()
	t.Run("cluster renamed", func(t *testing.T) {
		p := newOSProject(t)
		want, _, _ := p.inherit("web", 80, cloudsim.OfficialService{})
		p.settle(want)
		want.Service.Status = v1.ServiceStatus{}
		must(t, p.balancers.DeleteLoadBalancer(t.Context(), cloudprovider.Cluster{Name: "renamed", UID: ours.UID}, want.Service))
		equal(t, "leftovers", p.Leftovers(), nil)
	})
	t.Run("port outlives the balancer", func(t *testing.T) {
		p := newOSProject(t)
		want, _, _ := p.inherit("web", 80, cloudsim.OfficialService{UsersPort: true})
		p.remove(want)
		equal(t, "leftovers", p.Leftovers(), nil)
	})
	t.Run("tags are forbidden", func(t *testing.T) {
		p := newOSProject(t)
		want, _, _ := p.inherit("web", 80, cloudsim.OfficialService{UsersPort: true})
		p.forbid(func(req *http.Request) bool { return strings.Contains(req.URL.Path, "/tags/") })
		p.remove(want)
		equal(t, "leftovers", p.Leftovers(), nil)
	})
	t.Run("last guest and a user's listener", func(t *testing.T) {
		p := newOSProject(t)
		maker, id, _ := p.inherit("web", 80, cloudsim.OfficialService{})
		guest, _, _ := p.inherit("api", 81, cloudsim.OfficialService{On: id})
		undo := p.AddListener(id, 22)
		p.remove(maker)
		contains(t, p.balancers.DeleteLoadBalancer(t.Context(), ours, guest.Service), id+" remains", "delete that listener")
		undo()
		p.remove(guest)
		equal(t, "leftovers", p.Leftovers(), nil)
	})
}

func (p *osProject) forbid(forbidden func(*http.Request) bool) (lift func()) {
	return p.Door().Inject(cloudsim.AnyCall, func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if forbidden(req) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server.ServeHTTP(w, req)
	})
}

func TestOpenStackFinishesADeletionOnAUsersPortWhereverItFailed(t *testing.T) {
	t.Parallel()
	for failing, failed := int32(1), true; failed; failing++ {
		p := newOSProject(t)
		want, _, _ := p.inherit("web", 80, cloudsim.OfficialService{UsersPort: true})
		var writes atomic.Int32
		lift := p.forbid(func(req *http.Request) bool { return isWrite(req) && writes.Add(1) >= failing })
		failed = p.balancers.DeleteLoadBalancer(t.Context(), ours, want.Service) != nil
		lift()
		equal(t, "a refusal was reported", failed, writes.Load() >= failing)
		p.remove(want)
		equal(t, fmt.Sprint("leftovers after write ", failing, " failed"), p.Leftovers(), nil)
	}
}

func TestOpenStackLeavesAnAddressThatFoundAnotherUseAfterAFailedDeletion(t *testing.T) {
	t.Parallel()
	for name, reuse := range map[string]func(*cloudsim.OpenStack, string){
		"on another port":      (*cloudsim.OpenStack).MoveAddress,
		"for another balancer": (*cloudsim.OpenStack).BalanceBehind,
		"for a server":         (*cloudsim.OpenStack).ServeBehind,
	} {
		t.Run(name, func(t *testing.T) {
			p := newOSProject(t)
			want, _, address := p.inherit("web", 80, cloudsim.OfficialService{UsersPort: true})
			lift := p.forbid(func(req *http.Request) bool {
				return req.Method == http.MethodDelete && strings.Contains(req.URL.Path, "/floatingips/")
			})
			contains(t, p.balancers.DeleteLoadBalancer(t.Context(), ours, want.Service), address+" remains")
			lift()
			reuse(p.OpenStack, address)
			before := p.snapshot()
			p.remove(want)
			equal(t, "the project", p.snapshot(), before)
		})
	}
}

func TestOpenStackPlacesABalancerWhereItIsTold(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	network, subnet := p.AddNetwork()
	public, publicSubnet := p.AddNetwork()
	for _, test := range []struct {
		keys        []string
		annotations map[string]string
		want        cloudsim.Placement
	}{
		{keys: []string{`subnet-id = ""`, "network-id = " + network}, want: cloudsim.Placement{Subnet: subnet}},
		{keys: []string{"network-id = " + network, "member-subnet-id = " + subnet}, want: cloudsim.Placement{MemberSubnet: subnet}},
		{
			keys: []string{"floating-network-id = " + public, "floating-subnet-id = " + publicSubnet},
			want: cloudsim.Placement{FloatingNetwork: public, FloatingSubnet: publicSubnet},
		},
		{annotations: map[string]string{octaviaSubnet: subnet, octaviaFloating: public}, want: cloudsim.Placement{Subnet: subnet, FloatingNetwork: public}},
	} {
		p.configure(test.keys...)
		want := p.service("shop", "web", 80, "")
		want.Service.Annotations = test.annotations
		p.settle(want)
		id, _ := p.OfficialView("kube_service_demo_shop_web")
		equal(t, "placement", p.PlacementOf(id), test.want)
		want.Service.Annotations = map[string]string{octaviaSubnet: publicSubnet}
		p.refuses(want, "cannot move")
		want.Service.Annotations = map[string]string{octaviaFloating: network}
		p.refuses(want, "of another network")
		p.remove(want)
		equal(t, "leftovers", p.Leftovers(), nil)
	}
	want := p.service("shop", "web", 80, "")
	want.Service.Annotations[octaviaFloating], want.Service.Spec.LoadBalancerIP = public, p.ReserveAddress()
	p.refuses(want, "of another network")
}

func TestOpenStackRehearsalWarnsOfANewAddress(t *testing.T) {
	t.Parallel()
	p := newOSProject(t)
	want := p.service("shop", "web", 80, "")
	want.Service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: "192.0.2.7"}}
	_, _, err := p.balancers.RehearseLoadBalancer(t.Context(), ours, want)
	contains(t, err, "would lose its address", "192.0.2.7")
	_, err = p.balancers.EnsureLoadBalancer(t.Context(), ours, want)
	must(t, err)
}
