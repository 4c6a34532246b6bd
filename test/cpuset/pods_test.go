package cpuset

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

// layout is how a kubelet and a runtime name cgroups. Pod and container are formats.
type layout struct {
	scheme, pod, container string
	// fresh is a new cgroup's cpuset: its parent's in version 1, and empty in version 2.
	fresh string
}

var (
	systemdV2 = layout{"containerd", "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod%s.slice", "cri-containerd-%s.scope", ""}
	layouts   = map[string]layout{
		"v1 cgroupfs Docker":     {"docker", "cpuset/kubepods/burstable/pod%s", "%s", allCPUs},
		"v1 cgroupfs containerd": {"containerd", "cpuset/kubepods/pod%s", "%s", allCPUs},
		"v1 systemd Docker":      {"docker", "cpuset/kubepods.slice/kubepods-pod%s.slice", "docker-%s.scope", allCPUs},
		"v2 cgroupfs CRI-O":      {"cri-o", "kubepods/besteffort/pod%s", "crio-%s", ""},
		"v2 systemd CRI-O":       {"cri-o", "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod%s.slice", "crio-%s.scope", ""},
		"v2 systemd containerd":  systemdV2,
		"v2 kind":                {"containerd", "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod%s.slice", "cri-containerd-%s.scope", ""},
	}
)

const sandboxName = "(sandbox)"

// pod is a pod whose kubelet and runtime the scenario plays.
type pod struct {
	*v1.Pod
	node *node
	runs map[string]int
}

type amounts = map[string]int64

func container(name string, pools amounts) v1.Container {
	c := v1.Container{Name: name, Image: "example.invalid/app:1", Resources: v1.ResourceRequirements{Limits: v1.ResourceList{}}}
	for pool, amount := range pools {
		c.Resources.Limits[v1.ResourceName("nokia.k8s.io/"+pool)] = *resource.NewQuantity(amount, resource.DecimalSI)
	}
	return c
}

func exclusive(name string, cores int64) v1.Container {
	return container(name, amounts{"exclusive": cores})
}

func with(containers ...v1.Container) fixture.PodOption {
	return func(t *v1.PodTemplateSpec) { t.Spec.Containers = containers }
}

func after(inits ...v1.Container) fixture.PodOption {
	return func(t *v1.PodTemplateSpec) { t.Spec.InitContainers = inits }
}

// pod makes a pod on the node, in which nothing runs yet.
func (n *node) pod(name string, options ...fixture.PodOption) *pod {
	n.T.Helper()
	p := &pod{Pod: fixture.Pod(name, append(options, fixture.OnNode(n.object.Name))...), node: n, runs: map[string]int{}}
	n.Create(p.Pod)
	return p
}

// running makes a pod whose one container, main, asks for cores and has started.
func (n *node) running(name string, cores int64) *pod {
	n.T.Helper()
	p := n.pod(name, with(exclusive("main", cores)))
	p.start("main")
	return p
}

func (p *pod) uid() string { return cmp.Or(p.Annotations[v1.MirrorPodAnnotationKey], string(p.UID)) }

func (p *pod) id(name string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, p.uid(), name, p.runs[name])))
}

func (p *pod) dir() string {
	uid := p.uid()
	if strings.HasSuffix(p.node.layout.pod, ".slice") {
		uid = strings.ReplaceAll(uid, "-", "_")
	}
	return filepath.Join(p.node.root, fmt.Sprintf(p.node.layout.pod, uid))
}

func (p *pod) cgroup(name string) string {
	return filepath.Join(p.dir(), fmt.Sprintf(p.node.layout.container, p.id(name)))
}

func (p *pod) cpusFile(name string) string { return filepath.Join(p.cgroup(name), "cpuset.cpus") }

// makeCgroup has the cgroup appear with its file, as the kernel does.
func (p *pod) makeCgroup(name, cpus string) {
	p.node.write(p.node.path("draft/cpuset.cpus"), cpus+"\n")
	p.node.Must(os.MkdirAll(p.dir(), 0o700))
	p.node.Must(os.Rename(p.node.path("draft"), p.cgroup(name)))
}

func (p *pod) report(name string, state v1.ContainerState) {
	p.node.T.Helper()
	scenario.EditStatus(p.node.Scenario, p.Pod, func(pod *v1.Pod) {
		statuses := &pod.Status.ContainerStatuses
		if slices.ContainsFunc(pod.Spec.InitContainers, func(c v1.Container) bool { return c.Name == name }) {
			statuses = &pod.Status.InitContainerStatuses
		}
		*statuses = append(slices.DeleteFunc(*statuses, func(s v1.ContainerStatus) bool { return s.Name == name }),
			v1.ContainerStatus{Name: name, ContainerID: p.node.layout.scheme + "://" + p.id(name), State: state})
	})
}

func (p *pod) reportRunning(name string) {
	p.report(name, v1.ContainerState{Running: &v1.ContainerStateRunning{}})
}

func (p *pod) start(names ...string) {
	p.node.T.Helper()
	for _, name := range names {
		p.makeCgroup(name, p.node.layout.fresh)
		p.reportRunning(name)
	}
}

// exit ends the container's present run.
func (p *pod) exit(name string) {
	p.node.T.Helper()
	p.node.Must(os.RemoveAll(p.cgroup(name)))
	p.report(name, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}})
	p.runs[name]++
}

func (p *pod) succeed() {
	scenario.EditStatus(p.node.Scenario, p.Pod, func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
}

func (p *pod) forceDelete() {
	p.node.Must(p.node.Client.Delete(p.node.Context(), p.Pod, client.GracePeriodSeconds(0)))
}

func (p *pod) on(name, cpus string) scenario.Condition {
	return func(*scenario.Scenario) error {
		if text, err := os.ReadFile(p.cpusFile(name)); err != nil || strings.TrimSpace(string(text)) != cpus {
			return fmt.Errorf("want %s of %s on CPUs %q; saw %q (%v)", name, p.Name, cpus, text, err) //nolint:errorlint // It may be nil.
		}
		return nil
	}
}

func (p *pod) annotated(want bool) scenario.Condition {
	return scenario.Has(p.Pod, fmt.Sprint("the annotation: ", want), func(pod *v1.Pod) bool { return (pod.Annotations[configured] == "true") == want })
}

func (p *pod) pinned(parts ...string) scenario.Condition {
	return scenario.Event(p.Pod, "CPUsPinned", parts...)
}

func (p *pod) refused(parts ...string) scenario.Condition {
	return scenario.Event(p.Pod, "CPUPinningFailed", parts...)
}
