package cloudsim

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
)

// OVirt is an engine with version 4 of the REST API.
type OVirt struct {
	account
	vms []object
}

var ovirtSearch = regexp.MustCompile(`^(?:tag=k8s sortby name page (\d+))?$`)

// NewOVirt starts one.
func NewOVirt(t testing.TB) *OVirt {
	o, mux := &OVirt{}, http.NewServeMux()
	mux.HandleFunc("POST /ovirt-engine/sso/oauth/token", func(w http.ResponseWriter, req *http.Request) {
		if req.PostFormValue("grant_type")+req.PostFormValue("scope")+req.PostFormValue("username")+req.PostFormValue("password") != "passwordovirt-app-apiadmin@internal"+Password {
			reply(w, http.StatusBadRequest, object{"error_code": "access_denied"})
			return
		}
		reply(w, http.StatusOK, object{"access_token": newToken(), "token_type": "bearer"})
	})
	api := func(pattern string, handler http.HandlerFunc) {
		mux.HandleFunc("GET /ovirt-engine/api"+pattern, func(w http.ResponseWriter, req *http.Request) {
			defer o.lock()()
			switch {
			case !o.door.accepts(req.Header.Get("Authorization")):
				w.WriteHeader(http.StatusUnauthorized)
			case req.Header.Get("Accept") != "application/json" || req.FormValue("follow") != "reported_devices" || !ovirtSearch.MatchString(req.FormValue("search")):
				t.Errorf("%s is not simulated", req.URL)
			default:
				handler(w, req)
			}
		})
	}
	api("/vms", func(w http.ResponseWriter, req *http.Request) {
		page, _ := strconv.Atoi(ovirtSearch.FindStringSubmatch(req.FormValue("search"))[1]) // the first is the default
		size, _ := strconv.Atoi(req.FormValue("max"))
		size, answer := min(size, o.door.pageSize()), object{}
		if from := max(page-1, 0) * size; from < len(o.vms) {
			answer["vm"] = o.vms[from:min(from+size, len(o.vms))]
		}
		reply(w, http.StatusOK, answer)
	})
	api("/vms/{id}", func(w http.ResponseWriter, req *http.Request) {
		if i := o.index(req.PathValue("id")); i >= 0 {
			reply(w, http.StatusOK, o.vms[i])
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	o.door = openDoor(t, doorSpec{
		every: 23, server: mux, name: func(req *http.Request, _ []byte) string { return req.URL.Path },
		throttle: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
	})
	return o
}

func (*OVirt) Provider() string { return "ovirt" }

func (o *OVirt) Config() string {
	return "[connection]\nuri = " + o.door.URL + "/ovirt-engine/api\npassword = " + Password + "\n[filters]\nvms = tag=k8s\n"
}

func (o *OVirt) index(id string) int {
	return slices.IndexFunc(o.vms, func(vm object) bool { return vm["id"] == id })
}

func (o *OVirt) AddMachine(int) Machine {
	defer o.lock()()
	name := fmt.Sprintf("vm-%04d", o.next())
	m := Machine{Name: name + ".example.com", DriverID: o.newUUID(), Address: o.newAddress("10.0")}
	m.ProviderID = "ovirt:///" + m.DriverID
	device := func(name string, addresses ...object) object {
		return object{"name": name, "ips": object{"ip": addresses}}
	}
	o.vms = append(o.vms, object{"id": m.DriverID, "name": name, "fqdn": m.Name, "status": "up", "reported_devices": object{"reported_device": array(
		device("cni0", object{"address": "10.244.0.1", "version": "v4"}),
		device("eth0", object{"address": "fe80::1", "version": "v6"}, object{"address": m.Address, "version": "v4"}),
	)}})
	return m
}

// Stop also takes away what the guest agent reported.
func (o *OVirt) Stop(m Machine) {
	defer o.lock()()
	i := o.index(m.DriverID)
	o.vms[i] = object{"id": m.DriverID, "name": o.vms[i]["name"], "status": "down"}
}

func (o *OVirt) Destroy(m Machine) {
	defer o.lock()()
	i := o.index(m.DriverID)
	o.vms = slices.Delete(o.vms, i, i+1)
}
