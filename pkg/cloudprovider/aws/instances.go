package aws

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

var (
	providerID = regexp.MustCompile(`^aws:///?(?:([a-z0-9-]*)/)?(i-[0-9a-f]+)$`)
	// idAsName is a node's name where the subnet names hosts after their instance.
	idAsName = regexp.MustCompile(`^(i-[0-9a-f]{8,})(\.|$)`)
)

// instanceID refuses a machine in another region, which this one would call gone.
func (p *provider) instanceID(node *v1.Node) (string, error) {
	match := providerID.FindStringSubmatch(node.Spec.ProviderID)
	if match == nil || match[1] != "" && regionPrefix.FindString(match[1]) != p.region {
		return "", fmt.Errorf("provider ID %q is no instance in %s: %w", node.Spec.ProviderID, p.region, cloudprovider.ErrForeign)
	}
	return match[2], nil
}

// describeInstances goes by filter, since one unknown ID would fail a call by IDs. It leaves out terminated ones.
func (p *provider) describeInstances(ctx context.Context, by string, values []string) (all []types.Instance, _ error) {
	for chunk := range slices.Chunk(values, mostValues) {
		reservations, err := allPages(func(token *string) ([]types.Reservation, *string, error) {
			out, err := p.ec2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: []types.Filter{filter(by, chunk...)}, MaxResults: aws.Int32(pageSize), NextToken: token})
			if err != nil {
				return nil, nil, err
			}
			return out.Reservations, out.NextToken, nil
		})
		if err != nil {
			return nil, err
		}
		for _, reservation := range reservations {
			all = append(all, reservation.Instances...)
		}
	}
	return slices.DeleteFunc(all, func(i types.Instance) bool { return stateOf(i) == types.InstanceStateNameTerminated }), nil
}

func stateOf(i types.Instance) types.InstanceStateName {
	if i.State == nil {
		return ""
	}
	return i.State.Name
}

func zoneOf(i types.Instance) string {
	if i.Placement == nil {
		return ""
	}
	return aws.ToString(i.Placement.AvailabilityZone)
}

func (p *provider) Instances(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.Lookup, error) {
	lookups, keys := make([]cloudprovider.Lookup, len(nodes)), make([]string, len(nodes))
	var ids, names []string
	for i, node := range nodes {
		if node.Spec.ProviderID != "" {
			keys[i], lookups[i].Err = p.instanceID(node)
		} else if match := idAsName.FindStringSubmatch(node.Name); match != nil {
			keys[i] = match[1]
		} else {
			keys[i], names = node.Name, append(names, node.Name)
			continue
		}
		if lookups[i].Err == nil {
			ids = append(ids, keys[i])
		}
	}
	byID, err := p.describeInstances(ctx, "instance-id", ids)
	if err != nil {
		return nil, err
	}
	byName, err := p.describeInstances(ctx, "private-dns-name", names)
	if err != nil {
		return nil, err
	}
	found := map[string][]types.Instance{}
	for _, instance := range byID {
		found[aws.ToString(instance.InstanceId)] = []types.Instance{instance}
	}
	for _, instance := range byName {
		if name := aws.ToString(instance.PrivateDnsName); p.vpc == "" || p.vpc == aws.ToString(instance.VpcId) {
			found[name] = append(found[name], instance)
		}
	}
	for i, key := range keys {
		switch matches := found[key]; {
		case lookups[i].Err != nil:
		case len(matches) == 0:
			lookups[i].Err = fmt.Errorf("an instance with the ID or private DNS name %s: %w", key, cloudprovider.ErrNotFound)
		case len(matches) > 1:
			lookups[i].Err = fmt.Errorf("%d instances have the private DNS name %s; set VPC in --cloud-config", len(matches), key)
		default:
			lookups[i].Instance = p.instanceOf(matches[0])
		}
	}
	return lookups, nil
}

func (p *provider) instanceOf(i types.Instance) cloudprovider.Instance {
	state := stateOf(i)
	return cloudprovider.Instance{
		ProviderID: "aws:///" + zoneOf(i) + "/" + aws.ToString(i.InstanceId),
		Type:       string(i.InstanceType), Region: p.region, Zone: zoneOf(i), Addresses: p.addressesOf(i),
		Stopped: state == types.InstanceStateNameStopped || state == types.InstanceStateNameStopping || state == types.InstanceStateNameShuttingDown,
	}
}

// addressesOf gives the primary addresses only: the others are often pods'.
func (p *provider) addressesOf(i types.Instance) (addresses []v1.NodeAddress) {
	add := func(kind v1.NodeAddressType, address *string) {
		if text := strings.TrimSpace(aws.ToString(address)); text != "" {
			addresses = append(addresses, v1.NodeAddress{Type: kind, Address: text})
		}
	}
	for _, family := range p.ipFamilies {
		if family == "ipv6" {
			add(v1.NodeInternalIP, i.Ipv6Address)
			continue
		}
		add(v1.NodeInternalIP, i.PrivateIpAddress)
		for _, nic := range i.NetworkInterfaces {
			if aws.ToString(nic.PrivateIpAddress) != aws.ToString(i.PrivateIpAddress) {
				add(v1.NodeInternalIP, nic.PrivateIpAddress)
			}
		}
		add(v1.NodeExternalIP, i.PublicIpAddress)
	}
	add(v1.NodeInternalDNS, i.PrivateDnsName)
	add(v1.NodeHostName, i.PrivateDnsName)
	add(v1.NodeExternalDNS, i.PublicDnsName)
	return addresses
}
