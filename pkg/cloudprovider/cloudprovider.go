// Package cloudprovider defines what a cloud can do for the controllers, and
// keeps the registry of providers.
//
// The interfaces here never gain methods. A new capability is a new interface,
// which a provider offers by implementing it; ask for one with As.
package cloudprovider

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
)

// ErrNotFound means that the cloud said that the thing does not exist. Any
// other error means "could not tell", and must never lead to a deletion.
var ErrNotFound = errors.New("not found in the cloud")

// Interface is a cloud provider. It also implements the capabilities that it has.
type Interface interface {
	// ProviderName is the name under which it is registered.
	ProviderName() string
}

// As returns the provider's capability C, if it has it. The provider may be nil.
func As[C any](provider Interface) (capability C, ok bool) {
	capability, ok = provider.(C)
	return capability, ok
}

// Instance is a node's machine.
type Instance struct {
	ProviderID string
	Type       string
	// Addresses is empty if the cloud does not know them; the kubelet's then stay.
	Addresses []v1.NodeAddress
	// Stopped is true for a machine that is shut down but still exists.
	Stopped bool
}

// Instances finds the machines of nodes.
type Instances interface {
	// Instance looks the node up by its provider ID, or by name if it has none.
	Instance(ctx context.Context, node *v1.Node) (Instance, error)
}

// Zone is where a machine runs.
type Zone struct{ Region, Name string }

// Zones places nodes.
type Zones interface {
	Zone(ctx context.Context, node *v1.Node) (Zone, error)
}

// Cluster is what marks cloud resources as one cluster's.
type Cluster struct {
	Name string
	// UID is that of the kube-system namespace, since most clusters keep the default name.
	UID string
}

// LoadBalancers serves Services of type LoadBalancer. Both methods are idempotent.
type LoadBalancers interface {
	EnsureLoadBalancer(ctx context.Context, cluster Cluster, service *v1.Service, nodes []*v1.Node) (v1.LoadBalancerStatus, error)
	// DeleteLoadBalancer succeeds if there is none.
	DeleteLoadBalancer(ctx context.Context, cluster Cluster, service *v1.Service) error
}

// Route leads a pod range to a node.
type Route struct {
	// ID is the cloud's name for it; empty in a route that is yet to be made.
	ID          string
	Destination string // a CIDR
	// ProviderID is the target's; empty if that machine is gone.
	ProviderID string
}

// Routes keeps the cluster's routes. Creating and deleting are idempotent.
type Routes interface {
	Routes(ctx context.Context, cluster Cluster) ([]Route, error)
	CreateRoute(ctx context.Context, cluster Cluster, route Route, node *v1.Node) error
	DeleteRoute(ctx context.Context, cluster Cluster, route Route) error
}
