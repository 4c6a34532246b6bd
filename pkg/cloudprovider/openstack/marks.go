package openstack

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/internal/cloud/cloudapi"
	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

type balancer = loadbalancers.LoadBalancer

// Resources outlive releases, so these never change.
const (
	namePrefix  = "kube_service_"
	markPrefix  = "Kubernetes Service "
	claimPrefix = "trimtab_"
	// leftPrefix goes before the mark of a balancer that its maker has left to other Services.
	leftPrefix = "Made for "
	// portPrefix goes before the ID of a balancer's port, in a tag of the floating IP that is to go with that balancer.
	portPrefix = "trimtab_port_"
)

// marks are what shows a resource to be one Service's.
type marks struct {
	cluster cloudprovider.Cluster
	// mark is the description of what we make.
	mark string
	// name is the official provider's for the balancer, and its tag on each balancer and listener
	// that the Service uses. Alone it proves nothing: two clusters of the default name share it.
	name string
	// uidName is what early releases of the official provider called the balancer.
	uidName string
}

func marksOf(cluster cloudprovider.Cluster, service *v1.Service) marks {
	return marks{
		cluster: cluster, mark: fmt.Sprintf("%s%s of cluster %s", markPrefix, service.UID, cluster.UID),
		name: cut(namePrefix + cluster.Name + "_" + service.Namespace + "_" + service.Name), uidName: cloudapi.BalancerName(service),
	}
}

// cut fits a name, tag or description into OpenStack's limit.
func cut(text string) string { return text[:min(len(text), 255)] }

// serviceName is what the official name of a balancer holds.
type serviceName struct{ cluster, namespace, name string }

// parseName reads from the right, since only a cluster's name may hold an underscore.
func parseName(text string) (_ serviceName, ok bool) {
	rest, ok := strings.CutPrefix(text, namePrefix)
	parts := strings.Split(rest, "_")
	if n := len(parts); ok && n >= 3 {
		return serviceName{cluster: strings.Join(parts[:n-2], "_"), namespace: parts[n-2], name: parts[n-1]}, true
	}
	return serviceName{}, false
}

// claimOn is the tag which says that the Service of that name on a balancer is this cluster's.
func (m marks) claimOn(name string) string { return cut(claimPrefix + m.cluster.UID + "_" + name) }

func (m marks) claim() string { return m.claimOn(m.name) }

func isServiceTag(tag string) bool { return strings.HasPrefix(tag, namePrefix) }

// sharers are the other Services on the balancer.
func (m marks) sharers(lb *balancer) []string {
	return slices.DeleteFunc(slices.Clone(lb.Tags), func(tag string) bool { return !isServiceTag(tag) || tag == m.name })
}

// madeFor is false if the Service is only a guest on the balancer.
func (m marks) madeFor(lb *balancer) bool {
	return lb.Description == m.mark || lb.Name == m.name || lb.Name == m.uidName
}

// claimed is true once the balancer itself shows that the Service uses it.
func (m marks) claimed(lb *balancer) bool {
	return lb.Description == m.mark || slices.Contains(lb.Tags, m.claim()) && slices.Contains(lb.Tags, m.name)
}

// namesakes is true if the balancer shows that the Service of our name on it is another.
func (m marks) namesakes(lb *balancer) bool {
	return lb.Name == m.name && lb.Description != m.mark && strings.HasPrefix(lb.Description, markPrefix) && !slices.Contains(lb.Tags, m.claim()) ||
		slices.ContainsFunc(lb.Tags, func(tag string) bool {
			return tag != m.claim() && strings.HasPrefix(tag, claimPrefix) && strings.HasSuffix(tag, "_"+m.name)
		})
}

// servesNamespace is true if a Service of the namespace in this very cluster uses the balancer.
func (m marks) servesNamespace(lb *balancer, namespace string) bool {
	madeHere := strings.HasPrefix(lb.Description, markPrefix) && strings.HasSuffix(lb.Description, " of cluster "+m.cluster.UID)
	return slices.ContainsFunc(m.sharers(lb), func(tag string) bool {
		user, _ := parseName(tag)
		return user.namespace == namespace && (madeHere && tag == lb.Name || slices.Contains(lb.Tags, m.claimOn(tag)))
	})
}

// ownsListener gives those without a Service's tag, which are older than sharing, to the balancer's maker.
// On an inherited balancer they must have a provider's name too, or they are somebody's own work.
func (m marks) ownsListener(lb *balancer, listener listeners.Listener) bool {
	providers := lb.Description == m.mark || hasProvidersName(listener)
	return slices.Contains(listener.Tags, m.name) || providers && m.madeFor(lb) && !slices.ContainsFunc(listener.Tags, isServiceTag)
}

func hasProvidersName(listener listeners.Listener) bool {
	return strings.HasPrefix(listener.Name, "listener_") ||
		listener.Name == portName(v1.ServicePort{Protocol: v1.Protocol(listener.Protocol), Port: int32(listener.ProtocolPort)})
}

// makersMark is false for a balancer that Trimtab did not make.
func makersMark(lb *balancer) (string, bool) {
	mark := strings.TrimPrefix(lb.Description, leftPrefix)
	return mark, strings.HasPrefix(mark, markPrefix)
}

// cameWith is true of the description of a floating IP that was allocated for the balancer's maker.
func cameWith(lb *balancer, description string) bool {
	if mark, marked := makersMark(lb); marked {
		return description == mark // one of the official provider's is only borrowed
	}
	maker, ok := parseName(lb.Name)
	return ok && description == officialAddressMark(maker)
}

func officialAddressMark(s serviceName) string {
	return fmt.Sprintf("Floating IP for Kubernetes external service %s/%s from cluster %s", s.namespace, s.name, s.cluster)
}
