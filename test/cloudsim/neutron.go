package cloudsim

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
)

func (o *OpenStack) serveNeutron() {
	o.handle("GET "+neutron+"/routers/"+osRouter, "", func(osCall) (int, object) { return http.StatusOK, single("routers", o.router) })
	for action, add := range map[string]bool{"add_extraroutes": true, "remove_extraroutes": false} {
		o.handle("PUT "+neutron+"/routers/"+osRouter+"/"+action, "routes", func(call osCall) (int, object) {
			routes := items[object](o.router, "routes")
			for _, route := range items[object](call.body, "routes") {
				if routes = slices.DeleteFunc(routes, func(r object) bool { return maps.Equal(r, route) }); add {
					routes = append(routes, route)
				}
			}
			o.router["routes"] = array(routes...)
			return http.StatusOK, single("routers", o.router)
		})
	}
	o.readable(neutron, "ports", "", "device_id fixed_ips")
	o.on("PUT "+neutron+"/ports/{id}", "ports", "allowed_address_pairs", func(call osCall, port object) (int, object) {
		if want := call.Header.Get("If-Match"); want != "" && want != fmt.Sprint("revision_number=", port["revision_number"]) {
			return osRefusal(http.StatusPreconditionFailed)
		}
		maps.Copy(port, call.body)
		port["revision_number"] = float64(number(port, "revision_number") + 1)
		return http.StatusOK, single("ports", port)
	})

	o.readable(neutron, "floatingips", "", "port_id description floating_ip_address")
	taken := func(port any) bool { return port != nil && len(o.where("floatingips", "port_id", port)) > 0 }
	o.handle("POST "+neutron+"/floatingips", "floating_network_id port_id description", func(call osCall) (int, object) {
		if call.body["floating_network_id"] != osExternal || taken(call.body["port_id"]) {
			return osRefusal(http.StatusConflict)
		}
		call.body["floating_ip_address"] = o.newAddress("198.18")
		return http.StatusCreated, single("floatingips", o.add("floatingips", call.body))
	})
	o.on("PUT "+neutron+"/floatingips/{id}", "floatingips", "port_id", func(call osCall, ip object) (int, object) {
		if taken(call.body["port_id"]) {
			return osRefusal(http.StatusConflict)
		}
		maps.Copy(ip, call.body)
		return http.StatusOK, single("floatingips", ip)
	})
	o.on("PUT "+neutron+"/floatingips/{id}/tags/{tag}", "floatingips", "", func(call osCall, ip object) (int, object) {
		ip["tags"] = array(append(items[string](ip, "tags"), call.PathValue("tag"))...)
		return http.StatusCreated, nil
	})
	o.on("DELETE "+neutron+"/floatingips/{id}", "floatingips", "", func(_ osCall, ip object) (int, object) {
		o.remove("floatingips", "id", ip["id"])
		return http.StatusNoContent, nil
	})
}

// ReserveAddress returns a floating IP that the project's owner has allocated.
func (o *OpenStack) ReserveAddress() string {
	defer o.lock()()
	return text(o.add("floatingips", object{"floating_ip_address": o.newAddress("198.18")}), "floating_ip_address")
}

// Routes counts a route only if port security lets its packets through.
func (o *OpenStack) Routes() map[string]string {
	defer o.lock()()
	routes := map[string]string{}
	for _, route := range items[object](o.router, "routes") {
		pods := text(route, "destination")
		routes[pods] = ""
		for _, port := range o.where("ports", "network_id", osNetwork) {
			open := slices.ContainsFunc(items[object](port, "allowed_address_pairs"), func(pair object) bool { return pair["ip_address"] == pods })
			if open && passes(port, "fixed_ips", "ip_address="+text(route, "nexthop")) {
				routes[pods] = o.nameOf(text(port, "device_id"))
			}
		}
	}
	return routes
}
