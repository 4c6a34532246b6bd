package cpuset

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/trimtab/controller-manager/test/scenario"
)

// kubelet plays the kubelet's side of the device plugin API.
type kubelet struct {
	pluginapi.UnimplementedRegistrationServer
	node    *node
	stop    func()
	entries []checkpointEntry

	mu      sync.Mutex
	plugins map[string]plugin
}

type plugin struct {
	pluginapi.DevicePluginClient
	conn    *grpc.ClientConn
	devices []*pluginapi.Device
	advises bool
}

type checkpointEntry struct {
	PodUID, ContainerName, ResourceName string
	DeviceIDs                           map[string][]string
}

// startKubelet removes the plugins' sockets first, as the kubelet does.
func (n *node) startKubelet() *kubelet {
	k := &kubelet{node: n, plugins: map[string]plugin{}}
	sockets, _ := filepath.Glob(n.path("kubelet/device-plugins/*.sock"))
	for _, socket := range sockets {
		_ = os.Remove(socket) // its owner may have been quicker
	}
	listener, err := new(net.ListenConfig).Listen(n.Context(), "unix", n.path("kubelet/device-plugins/kubelet.sock"))
	n.Must(err)
	server := grpc.NewServer()
	pluginapi.RegisterRegistrationServer(server, k)
	go server.Serve(listener) //nolint:errcheck // It ends by Stop.
	k.stop = func() {
		server.GracefulStop()
		for _, p := range k.plugins {
			_ = p.conn.Close()
		}
	}
	n.T.Cleanup(k.stop)
	return k
}

func (k *kubelet) Register(ctx context.Context, req *pluginapi.RegisterRequest) (*pluginapi.Empty, error) {
	conn, err := grpc.NewClient("unix://"+k.node.path("kubelet/device-plugins/"+req.Endpoint), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	p := plugin{DevicePluginClient: pluginapi.NewDevicePluginClient(conn), conn: conn}
	options, err := p.GetDevicePluginOptions(ctx, &pluginapi.Empty{})
	if err != nil {
		return nil, err
	}
	stream, err := p.ListAndWatch(k.node.Context(), &pluginapi.Empty{})
	if err != nil {
		return nil, err
	}
	list, err := stream.Recv()
	p.devices, p.advises = list.GetDevices(), options.GetPreferredAllocationAvailable
	k.mu.Lock()
	defer k.mu.Unlock()
	k.plugins[req.ResourceName] = p
	return &pluginapi.Empty{}, err
}

func (k *kubelet) advertisesThePools() scenario.Condition {
	return scenario.That("each pool's capacity", func() bool {
		k.mu.Lock()
		defer k.mu.Unlock()
		capacity := map[string]int{}
		for resource, p := range k.plugins {
			capacity[resource] = len(p.devices)
		}
		return maps.Equal(capacity, map[string]int{"nokia.k8s.io/exclusive": 5, "nokia.k8s.io/exclusive_wide": 1, "nokia.k8s.io/shared": 2000})
	})
}

// allocate gives the container devices, and returns its environment. Without IDs it takes the plugin's advice.
func (k *kubelet) allocate(p *pod, container, pool string, count int32, ids ...string) map[string]string {
	k.node.T.Helper()
	resource := "nokia.k8s.io/" + pool
	k.mu.Lock()
	offer := k.plugins[resource]
	k.mu.Unlock()
	var available []string
	nodes := map[string]string{}
	for _, device := range offer.devices {
		if !slices.ContainsFunc(k.entries, func(e checkpointEntry) bool {
			return e.ResourceName == resource && slices.Contains(slices.Concat(slices.Collect(maps.Values(e.DeviceIDs))...), device.ID)
		}) {
			available = append(available, device.ID)
		}
		nodes[device.ID] = "-1"
		for _, node := range device.GetTopology().GetNodes() {
			nodes[device.ID] = strconv.Itoa(int(node.ID))
		}
	}
	if ids == nil && offer.advises {
		advice, err := offer.GetPreferredAllocation(k.node.Context(), &pluginapi.PreferredAllocationRequest{
			ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{{AvailableDeviceIDs: available, AllocationSize: count}},
		})
		k.node.Must(err)
		ids = advice.ContainerResponses[0].DeviceIDs
	} else if ids == nil {
		ids = available[:count]
	}
	response, err := offer.Allocate(k.node.Context(), &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}})
	k.node.Must(err)
	entry := checkpointEntry{PodUID: p.uid(), ContainerName: container, ResourceName: resource, DeviceIDs: map[string][]string{}}
	for _, id := range ids {
		entry.DeviceIDs[nodes[id]] = append(entry.DeviceIDs[nodes[id]], id)
	}
	k.entries = append(k.entries, entry)
	k.save()
	return response.ContainerResponses[0].Envs
}

func (k *kubelet) forget(p *pod) {
	k.entries = slices.DeleteFunc(k.entries, func(e checkpointEntry) bool { return e.PodUID == p.uid() })
	k.save()
}

func (k *kubelet) save() {
	entries, err := json.Marshal(k.entries)
	k.node.Must(err)
	k.replaceCheckpoint(`{"Data":{"PodDeviceEntries":` + string(entries) + `,"RegisteredDevices":{}},"Checksum":1}`)
}

func (k *kubelet) replaceCheckpoint(text string) {
	k.node.write(k.node.path("checkpoint"), text)
	k.node.Must(os.Rename(k.node.path("checkpoint"), k.node.path("kubelet/device-plugins/kubelet_internal_checkpoint")))
}

func (n *node) requireEnvironment(got map[string]string, name, cpus string) {
	n.T.Helper()
	if len(got) != 1 || got[name] != cpus {
		n.T.Fatalf("the environment is %v; want only %s=%s", got, name, cpus)
	}
}

func TestPoolsAreAdvertisedToEachKubeletAndPinnedAsTheEnvironmentSays(t *testing.T) {
	n := newNode(t, systemdV2)
	n.write(n.path("kubelet/cpu_manager_state"), `{"policyName":"static","defaultCpuSet":"0-15","checksum":1}`)
	n.start()
	n.Await(n.logs("CPU manager is on"), n.nodeEvent("KubeletCPUManagerOn", "static"), n.logs("does not advertise the pool"))
	k := n.startKubelet()
	n.Await(k.advertisesThePools())
	k.stop()
	n.Await(n.metric(`pool_advertised{pool="exclusive"}`, "0"))
	k = n.startKubelet()
	n.Await(k.advertisesThePools(), n.metric(`pool_advertised{pool="exclusive"}`, "1"))

	p := n.pod("radio", with(exclusive("near", 3), exclusive("told", 1), container("wide", amounts{"exclusive_wide": 1}), container("shares", amounts{"shared": 250})))
	n.requireEnvironment(k.allocate(p, "near", "exclusive", 3), "EXCLUSIVE_CPUS", "4-6")
	n.requireEnvironment(k.allocate(p, "told", "exclusive", 1, "3"), "EXCLUSIVE_CPUS", "3") // we would have chosen 2
	n.requireEnvironment(k.allocate(p, "wide", "exclusive_wide", 1), "EXCLUSIVE_CPUS", "7,15")
	n.requireEnvironment(k.allocate(p, "shares", "shared", 250), "SHARED_CPUS", sharedCPUs)
	p.start("near", "told", "wide", "shares")
	n.Await(p.on("near", "4-6"), p.on("told", "3"), p.on("wide", "7,15"), p.on("shares", sharedCPUs))

	// What cannot be read moves nobody, and is not guessed.
	k.replaceCheckpoint("{")
	p.exit("told")
	p.start("told")
	next := n.running("next", 1)
	n.Await(p.on("told", "3"), next.refused("learn which CPUs the kubelet chose"), next.on("main", defaultCPUs))
	n.stop()
	if strings.Contains(n.daemon.Log(), "grpc:") {
		t.Error("the tries to reach the kubelet fill the log")
	}
}

func TestCoreThatTheKubeletFreesEarlyHasOneHolder(t *testing.T) {
	n := newNode(t, systemdV2)
	k := n.startKubelet()
	n.start()
	n.Await(k.advertisesThePools())
	first, second, third := n.pod("first", with(exclusive("main", 1))), n.pod("second", with(exclusive("main", 1))), n.pod("third", with(exclusive("main", 1)))
	k.allocate(first, "main", "exclusive", 1)
	first.start("main")
	n.Await(first.on("main", "2"))

	k.forget(first)
	n.requireEnvironment(k.allocate(second, "main", "exclusive", 1), "EXCLUSIVE_CPUS", "3")
	k.allocate(third, "main", "exclusive", 1, "2")
	third.start("main")
	n.Await(third.refused("CPUs 2 are still held"), third.on("main", defaultCPUs))
	first.succeed()
	n.Await(third.on("main", "2"))

	// Neither what the kubelet has promised, nor what a pod that was deleted by force still runs on, is free.
	third.forceDelete()
	unchosen := n.running("unchosen", 1)
	n.Await(unchosen.on("main", "4"))
	n.Require(third.on("main", "2"))
}
