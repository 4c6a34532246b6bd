package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

// mostGets is how many servers one lookup asks for one by one. For more, it lists them all first.
const mostGets = 10

var providerID = regexp.MustCompile(`^openstack://([^/]*)/([^/]+)$`)

// serverID refuses a server in another region, which this one would call gone.
func (p *provider) serverID(node *v1.Node) (string, error) {
	match := providerID.FindStringSubmatch(node.Spec.ProviderID)
	if match == nil || checkIDs(match[2]) != nil || match[1] != "" && match[1] != p.region {
		return "", fmt.Errorf("provider ID %q is no server in this region: %w", node.Spec.ProviderID, cloudprovider.ErrForeign)
	}
	return match[2], nil
}

func (p *provider) Instances(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.Lookup, error) {
	nova, err := p.nova.Get(ctx)
	if err != nil {
		return nil, err
	}
	byID, byName := map[string]*servers.Server{}, map[string][]*servers.Server{}
	if len(nodes) > mostGets || slices.ContainsFunc(nodes, func(n *v1.Node) bool { return n.Spec.ProviderID == "" }) {
		all, err := list(ctx, servers.List(nova, servers.ListOpts{}), servers.ExtractServers)
		if err != nil {
			return nil, err
		}
		for _, server := range all {
			byID[server.ID], byName[server.Name] = &server, append(byName[server.Name], &server)
		}
	}
	lookups, gets := make([]cloudprovider.Lookup, len(nodes)), 0
	for i, node := range nodes {
		id, err := p.serverID(node)
		server := byID[id]
		switch named := byName[node.Name]; {
		case node.Spec.ProviderID == "" && len(byID) == 0: // as a reply that is not Nova's would read
			err = fmt.Errorf("no server at all is listed, nor one named %s; check the project and the region", node.Name)
		case node.Spec.ProviderID == "" && len(named) == 0:
			err = fmt.Errorf("a server named %s: %w", node.Name, cloudprovider.ErrNotFound)
		case node.Spec.ProviderID == "" && len(named) > 1:
			err = fmt.Errorf("%d servers are named %s; give the kubelet a --provider-id", len(named), node.Name)
		case node.Spec.ProviderID == "":
			server, err = named[0], nil
		case err != nil, server != nil:
		case gets == mostGets:
			err = fmt.Errorf("server %s is not listed, and waits its turn to be asked for", id)
		default: // the list leaves out the servers of a cell that is down
			gets++
			server, err = getServer(ctx, nova, id)
		}
		if lookups[i].Err = err; err == nil {
			lookups[i].Instance = p.instanceOf(server)
		}
	}
	return lookups, nil
}

func getServer(ctx context.Context, nova *gophercloud.ServiceClient, id string) (*servers.Server, error) {
	server, err := servers.Get(ctx, nova, id).Extract()
	if absent(err) || err == nil && server.Status == "DELETED" {
		return nil, fmt.Errorf("server %s: %w", id, cloudprovider.ErrNotFound)
	}
	if err == nil && server.ID != id {
		return nil, fmt.Errorf("the reply about server %s is not Nova's", id)
	}
	return server, err
}

func (p *provider) instanceOf(server *servers.Server) cloudprovider.Instance {
	flavor, _ := server.Flavor["original_name"].(string)
	return cloudprovider.Instance{
		ProviderID: "openstack:///" + server.ID, Type: flavor, Region: p.region, Zone: server.AvailabilityZone, Addresses: p.addressesOf(server),
		Stopped: slices.Contains([]string{"SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "SOFT_DELETED"}, server.Status),
	}
}

func (p *provider) addressesOf(server *servers.Server) (addresses []v1.NodeAddress) {
	var networks map[string][]struct {
		Addr    string `json:"addr"`
		Version int    `json:"version"`
		Kind    string `json:"OS-EXT-IPS:type"`
	}
	if text, err := json.Marshal(server.Addresses); err != nil || json.Unmarshal(text, &networks) != nil {
		return nil
	}
	for _, version := range []int{4, 6} { // a node's first address sets its IP family
		for _, network := range slices.Sorted(maps.Keys(networks)) {
			for _, a := range networks[network] {
				switch {
				case a.Version != version:
				case a.Kind == "floating" || slices.Contains(p.publicNetworks, network):
					addresses = append(addresses, v1.NodeAddress{Type: v1.NodeExternalIP, Address: a.Addr})
				case len(p.internalNetworks) == 0 || slices.Contains(p.internalNetworks, network):
					addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: a.Addr})
				}
			}
		}
	}
	return addresses
}
