package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/trimtab/controller-manager/internal/cloud/cloudapi"
)

type floatingIP = floatingips.FloatingIP

var notInTag = regexp.MustCompile(`[^-\w.]`)

func (b *balancing) floatingIPs(ctx context.Context, opts floatingips.ListOpts) ([]floatingIP, error) {
	return list(ctx, floatingips.List(b.neutron, opts), floatingips.ExtractFloatingIPs)
}

func (b *balancing) boundTo(ctx context.Context, lb *balancer) ([]floatingIP, error) {
	if lb.VipPortID == "" { // an empty filter would match every address of the project
		return nil, nil
	}
	return b.floatingIPs(ctx, floatingips.ListOpts{PortID: lb.VipPortID})
}

// addressPlan is how the balancer comes by its address.
type addressPlan struct {
	// stays is the address, if it is not the Service's to change.
	stays string
	bound []floatingIP
	// use is nil for an internal balancer, and if one is to be made.
	use *floatingIP
}

// planAddress changes nothing.
func (b *balancing) planAddress(ctx context.Context, have parts) (plan addressPlan, err error) {
	lb, given, internal := b.lb, b.Service.Spec.LoadBalancerIP, b.settings.internal
	if lb.VipPortID == "" {
		return plan, errors.New("the load balancer has no port yet")
	}
	if plan.bound, err = b.boundTo(ctx, lb); err != nil {
		return plan, err
	}
	has := lb.VipAddress
	if len(plan.bound) > 0 {
		has = plan.bound[0].FloatingIP
		if network := b.Service.Annotations[floatingNetworkAnnotation]; !internal && network != "" && network != plan.bound[0].FloatingNetworkID {
			return plan, fmt.Errorf("annotation %s: the address %s is of another network; remove the annotation, or make the Service anew", floatingNetworkAnnotation, has)
		}
	}
	// A floating IP exposes every listener, so on a shared balancer none is added or removed.
	shared := !b.madeFor(lb) || len(b.sharers(lb)) > 0
	adopting := !b.claimed(lb) && len(b.Service.Status.LoadBalancer.Ingress) > 0
	switch {
	case shared && internal && len(plan.bound) > 0:
		return plan, fmt.Errorf("the Service is internal, but the shared load balancer %s has the floating IP %s; give the Service a balancer of its own", lb.ID, has)
	case (shared || adopting) && given != "" && given != has:
		return plan, fmt.Errorf("load balancer %s is shared or inherited, and keeps its address %s; remove loadBalancerIP, or set it to that", lb.ID, has)
	case shared:
		plan.stays = has
	case internal && given != "" && given != lb.VipAddress:
		return plan, fmt.Errorf("the address is %s, and cannot become the loadBalancerIP; make the Service anew", lb.VipAddress)
	case adopting && !internal && len(plan.bound) == 0:
		return plan, fmt.Errorf("the inherited load balancer %s has no floating IP, and one would expose it; set the annotation %s to true", lb.ID, internalAnnotation)
	case adopting && internal && len(plan.bound) > 0:
		return plan, fmt.Errorf("the Service is internal, but the inherited load balancer %s would lose its floating IP %s; detach that, or make the Service public", lb.ID, has)
	case !internal && len(plan.bound) == 0 && len(have.others) > 0:
		return plan, fmt.Errorf("a floating IP would expose listener %s, which is not this Service's; delete that listener, or attach a floating IP yourself", have.others[0].ID)
	case !internal:
		plan.use, err = b.chooseFloatingIP(ctx, lb.VipPortID, plan.bound)
	}
	return plan, err
}

// chooseFloatingIP returns nil if one is to be made.
func (b *balancing) chooseFloatingIP(ctx context.Context, port string, bound []floatingIP) (*floatingIP, error) {
	given, opts := b.Service.Spec.LoadBalancerIP, floatingips.ListOpts{Description: b.mark}
	if given != "" {
		opts = floatingips.ListOpts{FloatingIP: given}
	} else if len(bound) > 0 {
		return &bound[0], nil
	}
	found, err := b.floatingIPs(ctx, opts)
	use := cloudapi.Take(&found, func(ip floatingIP) bool {
		return (ip.PortID == "" || ip.PortID == port) && (ip.FloatingIP == given || ip.Description == b.mark)
	})
	switch network := b.Service.Annotations[floatingNetworkAnnotation]; {
	case use != nil && network != "" && network != use.FloatingNetworkID:
		return nil, fmt.Errorf("annotation %s: the address %s is of another network; remove the annotation, or choose another loadBalancerIP", floatingNetworkAnnotation, use.FloatingIP)
	case err != nil || use != nil:
		return use, err
	case given != "":
		return nil, fmt.Errorf("loadBalancerIP %q is no free floating IP of the project; allocate it first", given)
	case b.settings.floatingNetwork == "":
		return nil, fmt.Errorf("--cloud-config lacks [LoadBalancer] floating-network-id; give it, or the annotation %s", internalAnnotation)
	default:
		return nil, nil
	}
}

// ensureAddress returns the address for clients. A floating IP that was not made for the Service is only borrowed.
func (b *balancing) ensureAddress(ctx context.Context, plan addressPlan) (_ string, err error) {
	if plan.stays != "" {
		return plan.stays, nil
	}
	use, port := plan.use, b.lb.VipPortID
	if use != nil && use.PortID == "" {
		// The plan may be minutes old, and Neutron moves an address that is in use.
		release, err := b.turns.take(ctx, use.ID)
		if err != nil {
			return "", err
		}
		defer release()
		if use, err = floatingips.Get(ctx, b.neutron, use.ID).Extract(); err != nil {
			return "", err
		} else if use.PortID != "" && use.PortID != port {
			return "", fmt.Errorf("floating IP %s has been taken by port %s; free it, or choose another", use.FloatingIP, use.PortID)
		}
	}
	for _, other := range plan.bound {
		if use == nil || other.ID != use.ID {
			opts := floatingips.UpdateOpts{PortID: new("")}
			if b.inherits(other) {
				opts.Description = &b.mark
			}
			if err := floatingips.Update(ctx, b.neutron, other.ID, opts).Err; err != nil {
				return "", err
			}
		}
	}
	switch {
	case b.settings.internal:
		return b.lb.VipAddress, b.deleteFloatingIPs(ctx)
	case use == nil:
		use, err = floatingips.Create(ctx, b.neutron, floatingips.CreateOpts{
			FloatingNetworkID: b.settings.floatingNetwork, SubnetID: b.settings.floatingSubnet, PortID: port, Description: b.mark,
		}).Extract()
	case use.PortID == "":
		err = floatingips.Update(ctx, b.neutron, use.ID, floatingips.UpdateOpts{PortID: &port}).Err
	}
	if err == nil && use.Description == b.mark && len(use.Tags) == 0 {
		// It has no name to hold the cluster's. Tags are an extension, which a cloud may lack.
		tag := cloudapi.ClusterNameKey + "=" + notInTag.ReplaceAllString(b.cluster.Name, "-")
		err = unlessAbsent(attributestags.Add(ctx, b.neutron, "floatingips", use.ID, tag[:min(len(tag), 60)]).Err)
	}
	if err != nil {
		return "", err
	}
	return use.FloatingIP, b.deleteFloatingIPs(ctx)
}

// inherits is true of a floating IP of the balancer that goes with the Service, but lacks its mark.
// One that loadBalancerIP names may have been kept from an earlier Service, so it stays.
func (b *balancing) inherits(ip floatingIP) bool {
	return ip.Description != b.mark && b.allocated(ip) && ip.FloatingIP != b.Service.Spec.LoadBalancerIP && !keepsAddress(b.Service)
}

func (b *balancing) allocated(ip floatingIP) bool {
	own := officialAddressMark(serviceName{cluster: b.cluster.Name, namespace: b.Service.Namespace, name: b.Service.Name})
	_, marked := makersMark(b.lb)
	return cameWith(b.lb, ip.Description) || !marked && b.madeFor(b.lb) && ip.Description == own
}

// bequeathAddresses notes on the balancer's floating IPs what becomes of them: once the
// balancer or the Service is gone, nothing else would tell.
func (b *balancing) bequeathAddresses(ctx context.Context, last bool) error {
	bound, err := b.boundTo(ctx, b.lb)
	for _, ip := range bound {
		kept := keepsAddress(b.Service) || ip.Description != b.mark && ip.FloatingIP == b.Service.Spec.LoadBalancerIP
		switch {
		case last && (ip.Description == b.mark && !kept || b.inherits(ip)):
			err = errors.Join(err, b.condemn(ctx, ip))
		case !last && kept && b.madeFor(b.lb) && b.allocated(ip):
			err = errors.Join(err, floatingips.Update(ctx, b.neutron, ip.ID, floatingips.UpdateOpts{Description: new(cut("Kept from " + b.name))}).Err)
		}
	}
	return err
}

// condemn marks a floating IP that goes with the balancer. An inherited balancer may stand on a port that a user made, which
// outlives it and keeps the address. Without the tag, a retry could not tell that from one which someone has moved.
func (b *balancing) condemn(ctx context.Context, ip floatingIP) error {
	if ip.Description != b.mark {
		if err := floatingips.Update(ctx, b.neutron, ip.ID, floatingips.UpdateOpts{Description: &b.mark}).Err; err != nil {
			return err
		}
	}
	tag := portPrefix + ip.PortID
	if _, ours := makersMark(b.lb); ours || slices.Contains(ip.Tags, tag) {
		return nil
	}
	err := attributestags.Add(ctx, b.neutron, "floatingips", ip.ID, tag).Err
	if gophercloud.ResponseCodeIs(err, http.StatusBadRequest) || gophercloud.ResponseCodeIs(err, http.StatusForbidden) {
		return nil // a cloud that forbids tags must not keep the balancer alive
	}
	return unlessAbsent(err)
}

// leadsNowhere is true of a floating IP that is on no port, or still on that of a balancer which we have deleted.
func (b *balancing) leadsNowhere(ctx context.Context, ip floatingIP) (bool, error) {
	switch {
	case ip.PortID == "", slices.Contains(b.deadPorts, ip.PortID):
		return true, nil
	case !slices.Contains(ip.Tags, portPrefix+ip.PortID):
		return false, nil
	}
	// The deletion may have failed, or the port may have another balancer or a server by now.
	all, err := b.listBalancers(ctx, loadbalancers.ListOpts{})
	if err != nil || slices.ContainsFunc(all, func(lb balancer) bool { return lb.VipPortID == ip.PortID }) {
		return false, err
	}
	port, err := ports.Get(ctx, b.neutron, ip.PortID).Extract()
	if err != nil {
		return absent(err), unlessAbsent(err)
	}
	return !strings.HasPrefix(port.DeviceOwner, "compute:"), nil
}

// deleteFloatingIPs deletes those with the Service's mark that lead nowhere.
func (b *balancing) deleteFloatingIPs(ctx context.Context) error {
	if keepsAddress(b.Service) {
		return nil
	}
	own, err := b.floatingIPs(ctx, floatingips.ListOpts{Description: b.mark})
	for _, ip := range own {
		if ip.Description != b.mark {
			continue
		}
		unused, failure := b.leadsNowhere(ctx, ip)
		if unused {
			failure = unlessAbsent(floatingips.Delete(ctx, b.neutron, ip.ID).Err)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("floating IP %s remains: %w", ip.FloatingIP, failure))
		}
	}
	return err
}
