// Package cloudsim has clouds on loopback for the providers to talk to: moto for
// AWS, and stateful servers written from the API references for the others. They
// page, throttle, expire tokens and finish work late. None imports an SDK, so
// what they report is independent of the code under test. Addresses are only text.
package cloudsim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Machine is an instance, as a node should come to describe it.
type Machine struct {
	// Name is the one that its kubelet would register.
	Name, ProviderID, Type, Region, Zone, Address string
	// DriverID is what the CSI driver's node plugin calls it.
	DriverID string
}

// Cloud is one account with machines.
type Cloud interface {
	// Provider and Config are for --cloud-provider and --cloud-config.
	Provider() string
	Config() string
	// Door is nil for a cloud that has no server.
	Door() *Door
	// AddMachine takes zone 0 or 1.
	AddMachine(zone int) Machine
	Stop(Machine)
	Destroy(Machine)
}

// Disk is a disk that is no machine's own.
type Disk struct {
	Handle, Zone string
	GiB          int64
	// Devices has, by Machine.DriverID, the name under which it is attached.
	Devices map[string]string
	// Marks is all of its tags, labels and descriptions.
	Marks string
}

// Balancer is what a load balancer lets through. Its lists are sorted.
type Balancer struct {
	Address string
	// NodePorts is empty where packets keep their destination.
	Ports, NodePorts []int
	Sources          []string
	// Backends are the names of machines.
	Backends []string
	// HealthPort is where /healthz is asked for, or zero.
	HealthPort int
	Marks      string
}

func (b Balancer) sorted() Balancer {
	b.Ports, b.NodePorts, b.Sources, b.Backends = set(b.Ports), set(b.NodePorts), set(b.Sources), set(b.Backends)
	return b
}

func set[T int | string](items []T) []T { return slices.Compact(slices.Sorted(slices.Values(items))) }

// Full is a cloud that also has disks, load balancers and routes.
type Full interface {
	Cloud
	Disks() []Disk
	Balancers() []Balancer
	// Routes returns the name of the machine that each pod range reaches, or "".
	Routes() map[string]string
	// Leftovers names all that was made in the account, but for machines.
	Leftovers() []string
	// CreateDiskCall is the Door's name for the call that makes a zonal disk.
	CreateDiskCall() string
}

// lateBy is longer than a provider's first pause, so one that does not wait is caught.
const lateBy = 80 * time.Millisecond

// account is what every simulated cloud has.
type account struct {
	door     *Door
	mu       sync.Mutex
	serial   int
	machines []Machine
}

func (a *account) Door() *Door { return a.door }

func (a *account) lock() (unlock func()) {
	a.mu.Lock()
	return a.mu.Unlock
}

func (a *account) next() int {
	a.serial++
	return a.serial
}

func (a *account) newUUID() string { return fmt.Sprintf("00000000-0000-4000-8000-%012x", a.next()) }

func (a *account) newAddress(network string) string {
	n := a.next()
	return fmt.Sprintf("%s.%d.%d", network, n/250, n%250+2)
}

func (a *account) later(finish func()) {
	time.AfterFunc(lateBy, func() {
		defer a.lock()()
		finish()
	})
}

// nameOf returns the name of the machine with that DriverID or address, or "".
func (a *account) nameOf(id string) string {
	if i := slices.IndexFunc(a.machines, func(m Machine) bool { return m.DriverID == id || m.Address == id }); i >= 0 {
		return a.machines[i].Name
	}
	return ""
}

// object is JSON as encoding/json decodes it. The accessors take what is absent for empty.
type object = map[string]any

func text(o object, key string) string {
	value, _ := o[key].(string)
	return value
}

func number(o object, key string) int {
	value, _ := o[key].(float64)
	return int(value)
}

func child(o object, key string) object {
	value, _ := o[key].(object)
	return value
}

func items[T any](o object, key string) (all []T) {
	values, _ := o[key].([]any)
	for _, value := range values {
		all = append(all, value.(T))
	}
	return all
}

func array[T any](values ...T) []any {
	all := []any{}
	for _, value := range values {
		all = append(all, value)
	}
	return all
}

func encode(value any) string {
	encoded, _ := json.Marshal(value) // it holds only what was decoded, or literals
	return string(encoded)
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	if body != nil {
		fmt.Fprint(w, encode(body))
	}
}
