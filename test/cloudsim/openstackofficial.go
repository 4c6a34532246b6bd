package cloudsim

import (
	"cmp"
	"fmt"
	"strings"
)

// OfficialService is a Service as the official provider for OpenStack serves it.
type OfficialService struct {
	Cluster, Namespace, Name, UID string
	Port, NodePort                int
	Machines                      []Machine
	// On is the ID of a balancer that it shares, and Borrows a floating IP that its owner allocated.
	On, Borrows string
	// Internal leaves out the floating IP, Group adds a managed security group, and TLS has the listener end it.
	Internal, Group, TLS bool
	// MemberSubnet is the nodes' if empty.
	MemberSubnet string
	// UsersPort puts the balancer on a port that its owner made, which outlives it.
	UsersPort bool
}

const osUsersPort = "simulated_users_port"

// LayOut makes what the official provider would have, and returns the balancer's ID and address.
func (o *OpenStack) LayOut(s OfficialService) (id, address string) {
	defer o.lock()()
	name := strings.Join([]string{"kube_service", s.Cluster, s.Namespace, s.Name}, "_")
	about := fmt.Sprintf("Kubernetes external service %s/%s from cluster %s", s.Namespace, s.Name, s.Cluster)
	lb := o.get("loadbalancers", s.On)
	if lb == nil {
		lb = o.addBalancer(name, about)
		if lb[osUsersPort] = s.UsersPort; s.UsersPort {
			lb["vip_port_id"] = o.add("ports", object{"device_owner": ""})["id"]
		}
		if s.Borrows != "" {
			o.where("floatingips", "floating_ip_address", s.Borrows)[0]["port_id"] = lb["vip_port_id"]
		} else if !s.Internal {
			o.addFloatingIP(lb, "Floating IP for "+about)
		}
	}
	lb["tags"] = array(append(items[string](lb, "tags"), name)...)
	listener := o.addListener(lb, s.Port, s.NodePort, s.Machines)
	if listener["name"], listener["tags"] = "listener_0_"+name, array(name); s.TLS {
		listener["protocol"] = "TERMINATED_HTTPS"
	}
	for _, member := range o.where("members", "pool_id", listener["default_pool_id"]) {
		member["subnet_id"] = cmp.Or(s.MemberSubnet, osSubnet)
	}
	if s.Group {
		group := o.addGroup(object{"name": strings.Join([]string{"lb-sg", s.UID, s.Namespace, s.Name}, "-")})
		o.addRule(group, object{
			"direction": "ingress", "protocol": "tcp", "remote_ip_prefix": "10.0.0.0/16", "port_range_min": float64(s.NodePort), "port_range_max": float64(s.NodePort),
		})
		for _, m := range s.Machines {
			port := o.where("ports", "device_id", m.DriverID)[0]
			port["security_groups"] = array(append(items[string](port, "security_groups"), text(group, "id"))...)
		}
	}
	return text(lb, "id"), o.addressOf(lb)
}

// HandMadeBalancer is one that the project's owner made, with a listener on each port.
func (o *OpenStack) HandMadeBalancer(ports ...int) (id, address string) {
	defer o.lock()()
	lb := o.addBalancer("front door", "")
	o.addFloatingIP(lb, "")
	for _, port := range ports {
		o.addListener(lb, port, port, nil)
	}
	return text(lb, "id"), o.addressOf(lb)
}

// MoveAddress puts the floating IP on a port of the project's owner.
func (o *OpenStack) MoveAddress(address string) {
	defer o.lock()()
	o.where("floatingips", "floating_ip_address", address)[0]["port_id"] = o.newUUID()
}

// BalanceBehind makes a balancer of the project's owner on the port that has the floating IP.
func (o *OpenStack) BalanceBehind(address string) {
	defer o.lock()()
	o.addBalancer("successor", "")["vip_port_id"] = o.where("floatingips", "floating_ip_address", address)[0]["port_id"]
}

// ServeBehind attaches the port that has the floating IP to a server.
func (o *OpenStack) ServeBehind(address string) {
	defer o.lock()()
	o.get("ports", o.where("floatingips", "floating_ip_address", address)[0]["port_id"])["device_owner"] = "compute:nova"
}

// AddListener does what the project's owner would, and returns how to undo it.
func (o *OpenStack) AddListener(id string, port int) (undo func()) {
	defer o.lock()()
	listener := o.addListener(o.get("loadbalancers", id), port, port, nil)
	return func() {
		defer o.lock()()
		o.remove("listeners", "id", listener["id"])
	}
}

// TagBalancer does what the project's owner would.
func (o *OpenStack) TagBalancer(id, tag string) {
	defer o.lock()()
	lb := o.get("loadbalancers", id)
	lb["tags"] = array(append(items[string](lb, "tags"), tag)...)
}

// UntagBalancers makes them as they were before providers wrote tags.
func (o *OpenStack) UntagBalancers() {
	defer o.lock()()
	for _, kind := range []string{"loadbalancers", "listeners"} {
		for _, resource := range o.kinds[kind] {
			resource["tags"] = array[string]()
		}
	}
}

// OfficialView returns the ID of the balancer that has the official name as a tag, and the ports of the listeners that have it.
func (o *OpenStack) OfficialView(name string) (id string, ports []int) {
	defer o.lock()()
	tagged := func(resource object) bool { return strings.Contains(encode(resource["tags"]), `"`+name+`"`) }
	for _, lb := range o.kinds["loadbalancers"] {
		if tagged(lb) {
			id = text(lb, "id")
		}
	}
	for _, listener := range o.kinds["listeners"] {
		if tagged(listener) {
			ports = append(ports, number(listener, "protocol_port"))
		}
	}
	return id, set(ports)
}

// Monitors returns the type of each health monitor.
func (o *OpenStack) Monitors() (kinds []string) {
	defer o.lock()()
	for _, monitor := range o.kinds["healthmonitors"] {
		kinds = append(kinds, text(monitor, "type"))
	}
	return kinds
}

func (o *OpenStack) addBalancer(name, description string) object {
	return o.add("loadbalancers", object{
		"name": name, "description": description, "tags": array[string](), "provider": "amphora", "provisioning_status": "ACTIVE",
		"vip_subnet_id": osSubnet, "vip_port_id": o.newUUID(), "vip_address": o.newAddress("10.0"),
	})
}

func (o *OpenStack) addFloatingIP(lb object, description string) {
	o.add("floatingips", object{"floating_ip_address": o.newAddress("198.18"), "floating_network_id": osExternal, "port_id": lb["vip_port_id"], "description": description})
}

func (o *OpenStack) addListener(lb object, port, nodePort int, machines []Machine) object {
	parent := object{"loadbalancer_id": lb["id"]}
	pool := o.addPart("pools", object{"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}, parent)
	for _, m := range machines {
		o.addPart("members", object{"pool_id": pool["id"], "name": m.Name, "address": m.Address, "protocol_port": float64(nodePort), "subnet_id": osSubnet}, parent)
	}
	return o.addPart("listeners", object{"protocol": "TCP", "protocol_port": float64(port), "default_pool_id": pool["id"], "allowed_cidrs": array("0.0.0.0/0")}, parent)
}

func (o *OpenStack) addressOf(lb object) string {
	var floating string
	for _, ip := range o.where("floatingips", "port_id", lb["vip_port_id"]) {
		floating = text(ip, "floating_ip_address")
	}
	return cmp.Or(floating, text(lb, "vip_address"))
}
