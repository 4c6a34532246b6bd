package openstack

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/extraroutes"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsecurity"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"
	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

// routed is the provider of a cluster that has a router.
type routed struct {
	*provider
	router string
}

func (r routed) Routes(ctx context.Context, _ cloudprovider.Cluster) (routes []cloudprovider.Route, _ error) {
	neutron, err := r.neutron.Get(ctx)
	if err != nil {
		return nil, err
	}
	router, err := routers.Get(ctx, neutron, r.router).Extract()
	if err != nil {
		return nil, err
	}
	for _, route := range router.Routes {
		if prefix, err := netip.ParsePrefix(route.DestinationCIDR); err == nil {
			routes = append(routes, cloudprovider.Route{Destination: prefix, Target: route.NextHop})
		}
	}
	return routes, nil
}

func (r routed) RouteTarget(node *v1.Node, prefix netip.Prefix) (string, error) {
	return r.internalAddress(node, prefix.Addr().Is4())
}

func (p *provider) internalAddress(node *v1.Node, ipv4 bool) (string, error) {
	if _, err := p.serverID(node); err != nil {
		return "", err
	}
	for _, a := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(a.Address); err == nil && a.Type == v1.NodeInternalIP && ip.Is4() == ipv4 {
			return ip.String(), nil
		}
	}
	return "", fmt.Errorf("node %s has no internal address of that IP family", node.Name)
}

// The port changes first in both directions, so that after a crash the route shows what is left to do.

func (r routed) CreateRoute(ctx context.Context, _ cloudprovider.Cluster, route cloudprovider.Route) error {
	neutron, err := r.neutron.Get(ctx)
	if err == nil {
		err = r.allow(ctx, neutron, route, true)
	}
	if err != nil {
		return err
	}
	return extraroutes.Add(ctx, neutron, r.router, only(route)).Err
}

func (r routed) DeleteRoute(ctx context.Context, _ cloudprovider.Cluster, route cloudprovider.Route) error {
	neutron, err := r.neutron.Get(ctx)
	if err == nil {
		err = r.allow(ctx, neutron, route, false)
	}
	if err != nil {
		return err
	}
	return extraroutes.Remove(ctx, neutron, r.router, only(route)).Err
}

func only(route cloudprovider.Route) extraroutes.Opts {
	return extraroutes.Opts{Routes: &[]routers.Route{{DestinationCIDR: route.Destination.String(), NextHop: route.Target}}}
}

type port struct {
	ports.Port
	portsecurity.PortSecurityExt
}

func listPorts(ctx context.Context, neutron *gophercloud.ServiceClient, opts ports.ListOpts) ([]port, error) {
	return list(ctx, ports.List(neutron, opts), func(page pagination.Page) (found []port, _ error) {
		err := ports.ExtractPortsInto(page, &found)
		return found, err
	})
}

// allow lets the pods' addresses through the port security of the route's target, or no longer.
func (r routed) allow(ctx context.Context, neutron *gophercloud.ServiceClient, route cloudprovider.Route, allowed bool) error {
	own, err := listPorts(ctx, neutron, ports.ListOpts{DeviceID: r.router})
	if err != nil {
		return err
	}
	found, err := listPorts(ctx, neutron, ports.ListOpts{FixedIPs: []ports.FixedIPOpts{{IPAddress: route.Target}}})
	if err != nil {
		return err
	}
	// Other networks of the project may use the same addresses.
	i := slices.IndexFunc(found, func(p port) bool {
		return strings.HasPrefix(p.DeviceOwner, "compute:") && slices.ContainsFunc(own, func(o port) bool { return o.NetworkID == p.NetworkID })
	})
	if i < 0 && allowed {
		return fmt.Errorf("no server on a network of router %s has the address %s", r.router, route.Target)
	} else if i < 0 || !found[i].PortSecurityEnabled {
		return nil
	}
	target, pods := found[i], route.Destination.String()
	pairs := slices.DeleteFunc(slices.Clone(target.AllowedAddressPairs), func(p ports.AddressPair) bool { return p.IPAddress == pods })
	if has := len(pairs) < len(target.AllowedAddressPairs); has == allowed {
		return nil
	}
	if allowed {
		pairs = append(pairs, ports.AddressPair{IPAddress: pods})
	}
	// The revision keeps a node's two ranges from overwriting each other.
	return ports.Update(ctx, neutron, target.ID, ports.UpdateOpts{AllowedAddressPairs: &pairs, RevisionNumber: &target.RevisionNumber}).Err
}
