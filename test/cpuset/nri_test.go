package cpuset

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/scenario"
)

// runtime is the library that containerd and CRI-O embed, behind a relay that can hang up.
type runtime struct {
	*adaptation.Adaptation
	node *node
	stop func()

	mu      sync.Mutex
	updates map[string]string // from the latest synchronization
}

func (p *pod) sandbox() *api.PodSandbox {
	return &api.PodSandbox{Id: p.id(sandboxName), Uid: p.uid(), Namespace: p.Namespace, Name: p.Name}
}

func (p *pod) container(name string) *api.Container {
	return &api.Container{Id: p.id(name), PodSandboxId: p.id(sandboxName), Name: name, State: api.ContainerState_CONTAINER_RUNNING}
}

// startRuntime starts a runtime in which the main containers of the pods already run.
func (n *node) startRuntime(running ...*pod) *runtime {
	r := &runtime{node: n}
	var sandboxes []*api.PodSandbox
	var containers []*api.Container
	for _, p := range running {
		sandboxes, containers = append(sandboxes, p.sandbox()), append(containers, p.container("main"))
	}
	synchronize := func(ctx context.Context, plugin adaptation.SyncCB) error {
		updates, err := plugin(ctx, sandboxes, containers)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.updates = map[string]string{}
		for _, update := range updates {
			r.updates[update.ContainerId] = update.Linux.Resources.Cpu.Cpus
		}
		return err
	}
	unasked := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
		return nil, os.ErrInvalid
	}
	var err error
	r.Adaptation, err = adaptation.New("runtime", "1", synchronize, unasked,
		adaptation.WithSocketPath(n.path("runtime.sock")), adaptation.WithPluginPath(n.path("none")), adaptation.WithPluginConfigPath(n.path("none")))
	n.Must(err)
	n.Must(r.Start())
	hangUp := n.relay(n.path("nri.sock"), n.path("runtime.sock"))
	r.stop = sync.OnceFunc(func() {
		hangUp()
		r.Stop()
	})
	n.T.Cleanup(r.stop)
	return r
}

// relay stands in for the end of a process: stopping the library leaves its plugins connected.
func (n *node) relay(from, to string) (hangUp func()) {
	listener, err := new(net.ListenConfig).Listen(n.Context(), "unix", from)
	n.Must(err)
	ctx, cancel := context.WithCancel(n.Context())
	go func() {
		for {
			plugin, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { _ = plugin.Close() })
			if runtime, err := new(net.Dialer).DialContext(ctx, "unix", to); err == nil {
				for _, ends := range [][2]net.Conn{{plugin, runtime}, {runtime, plugin}} {
					go func() {
						_, _ = io.Copy(ends[0], ends[1]) // either way, it is over
						_ = ends[0].Close()
					}()
				}
			}
		}
	}()
	return func() {
		_ = listener.Close()
		cancel()
	}
}

// create returns the CPUs that the container would start on, and the variables that are added.
func (r *runtime) create(p *pod, name string, environment ...string) string {
	c := p.container(name)
	c.Env = environment
	response, err := r.CreateContainer(r.node.Context(), &api.CreateContainerRequest{Pod: p.sandbox(), Container: c})
	if err != nil {
		return err.Error()
	}
	answer := response.GetAdjust().GetLinux().GetResources().GetCpu().GetCpus()
	for _, variable := range response.GetAdjust().GetEnv() {
		answer += " " + variable.Key + "=" + variable.Value
	}
	return answer
}

func (r *runtime) creates(p *pod, name, want string, environment ...string) scenario.Condition {
	return func(*scenario.Scenario) error {
		if got := r.create(p, name, environment...); got != want {
			return fmt.Errorf("want %s of %s made with %q; got %q", name, p.Name, want, got)
		}
		return nil
	}
}

func (r *runtime) updated(p *pod, cpus string) scenario.Condition {
	return scenario.That(p.Name+" to be updated to "+cpus, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.updates[p.id("main")] == cpus
	})
}

func TestRuntimePinsContainersBeforeTheyStart(t *testing.T) {
	n := newNode(t, systemdV2)
	k, early := n.startKubelet(), n.running("early", 1)
	n.start("--repair-period=200ms")
	n.Await(k.advertisesThePools(), n.logs("NRI is not available"))
	r := n.startRuntime(early)
	// A pod that the API server has never heard of, as its own is at first.
	static := &pod{Pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: n.Namespace, Name: "static", UID: "5747"}}, node: n}
	n.Await(r.updated(early, "2"), r.creates(static, "plain", defaultCPUs), n.metric("nri_connected", "1"))

	static.makeCgroup(sandboxName, "")
	k.allocate(static, "main", "exclusive", 1, "6")
	k.allocate(static, "shares", "shared", 10)
	n.Require(r.creates(static, "main", "6", "EXCLUSIVE_CPUS=6"), r.creates(static, "shares", sharedCPUs, "SHARED_CPUS="+sharedCPUs))

	p := n.pod("radio", with(container("main", amounts{"exclusive": 2, "exclusive_wide": 1})))
	k.allocate(p, "main", "exclusive", 2)
	k.allocate(p, "main", "exclusive_wide", 1)
	n.Require(r.creates(p, "main", "4-5,7,15 EXCLUSIVE_CPUS=4-5,7,15", "EXCLUSIVE_CPUS=4-5"))
	// Until the status names the container, it must not be taken for the sandbox, by this process or the next.
	p.makeCgroup("main", "4-5,7,15")
	p.makeCgroup(sandboxName, "")
	n.Await(p.on(sandboxName, defaultCPUs))
	n.stop()
	n.write(p.cpusFile(sandboxName), "")
	n.start()
	n.Await(p.on(sandboxName, defaultCPUs))
	r.stop()
	n.Await(n.metric("nri_connected", "0"))
	n.Require(p.on("main", "4-5,7,15"))
	p.reportRunning("main")
	n.Await(p.pinned("exclusive CPUs 4-5,7,15"), p.annotated(true))

	r = n.startRuntime()
	greedy := n.pod("greedy", with(exclusive("main", 2)))
	n.Await(scenario.That("a refusal", func() bool { return strings.Contains(r.create(greedy, "main"), "too few free cores") }), greedy.refused("too few"))
}
