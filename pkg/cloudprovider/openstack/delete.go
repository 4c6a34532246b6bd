package openstack

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

func (p *provider) DeleteLoadBalancer(ctx context.Context, cluster cloudprovider.Cluster, service *v1.Service) error {
	b, err := p.balancing(ctx, cluster, cloudprovider.LoadBalancer{Service: service})
	if errors.Is(err, errNoService) && (len(service.Status.LoadBalancer.Ingress) == 0 || !p.balancers.enabled) {
		return nil // a cloud without Octavia has made none
	} else if err != nil {
		return err
	}
	found, err := b.find(ctx)
	if err != nil {
		return err
	} else if found.doubt != nil {
		return fmt.Errorf("a load balancer remains: %w", found.doubt)
	}
	for _, lb := range found.own {
		if !p.balancers.enabled && !b.claimed(&lb) {
			return fmt.Errorf("load balancer %s remains, since --cloud-config has [LoadBalancer] enabled = false; leave it to its controller, or delete it", lb.ID)
		}
		if err := b.leave(ctx, lb.ID); err != nil {
			return fmt.Errorf("load balancer %s remains: %w", lb.ID, err)
		}
	}
	return errors.Join(b.deleteFloatingIPs(ctx), b.deleteGroups(ctx))
}

// leave deletes the balancer if it was made for a Service and serves nobody else. If not, only the Service's parts go.
func (b *balancing) leave(ctx context.Context, id string) error {
	release, err := b.hold(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	lb := b.lb
	if lb.ProvisioningStatus == "DELETED" {
		return nil
	}
	parts, err := b.partsOf(ctx, lb)
	if err != nil {
		return err
	}
	last := (b.madeFor(lb) || isServiceTag(lb.Name)) && len(b.sharers(lb))+len(parts.others) == 0
	if err := b.bequeathAddresses(ctx, last); err != nil {
		return err
	}
	if last {
		if err := b.deleteBalancers(ctx, []balancer{*lb}); err != nil {
			return err
		}
		b.deadPorts = append(b.deadPorts, lb.VipPortID)
		return nil
	}
	if err := b.deleteListeners(ctx, parts.own, &parts); err != nil {
		return err
	}
	// A maker that is older than tags shows only in its listeners.
	makerLeft := isServiceTag(lb.Name) && !slices.ContainsFunc(parts.others, hasProvidersName)
	if (b.madeFor(lb) || makerLeft) && len(b.sharers(lb)) == 0 { // nobody would be left to delete it
		return fmt.Errorf("its listener %s is not this Service's; delete that listener", parts.others[0].ID)
	}
	// The tags go last, since they are how a retry finds the rest.
	tags := slices.DeleteFunc(slices.Clone(lb.Tags), func(tag string) bool { return tag == b.name || tag == b.claim() })
	var opts loadbalancers.UpdateOpts
	if b.takesTags() {
		opts.Tags = &tags
	}
	if lb.Description == b.mark {
		opts.Description = new(leftPrefix + b.mark)
	} else if len(tags) == len(lb.Tags) {
		return nil
	}
	return b.applied(ctx, loadbalancers.Update(ctx, b.octavia, id, opts).Err)
}

func (b *balancing) deleteBalancers(ctx context.Context, balancers []balancer) error {
	for _, lb := range balancers {
		now, err := b.await(ctx, lb.ID)
		if err == nil && now.ProvisioningStatus != "DELETED" {
			if err = unlessAbsent(loadbalancers.Delete(ctx, b.octavia, lb.ID, loadbalancers.DeleteOpts{Cascade: true}).Err); err == nil {
				now, err = b.await(ctx, lb.ID)
			}
		}
		if err != nil {
			return err
		} else if now.ProvisioningStatus != "DELETED" {
			return fmt.Errorf("load balancer %s is in the state %s after its deletion", lb.ID, now.ProvisioningStatus)
		}
	}
	return nil
}
