//go:build bench

package bench

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trimtab/controller-manager/internal/dev/sandbox/simulator"
	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

// shape sets up n of something while no manager runs, and returns what waits for the work on it to end.
type shape struct {
	name    string
	size    int
	prepare func(l *lab, n int) (await func())
}

var shapes = []shape{
	{"Services in one namespace", 2000, manyServices},
	{"pods behind one Service", 10000, oneLargeService},
	{"nodes with 10 DaemonSets", 5000, manyNodes},
	{"completions of one Job", 10000, longJob},
	{"CRDs", 300, manyCRDs},
	{"Secrets of 20 KiB", 20000, manySecrets},
}

var shrink = flag.Int("shrink", 1, "divide the size of each shape by this")

// TestShapes gives what each manager spends beyond an empty cluster. Each has a cluster of its own.
func TestShapes(t *testing.T) {
	r := &report{}
	t.Cleanup(func() { fmt.Print("\n", r.table(), "\n") }) // the subtests run once this function has returned
	for _, shape := range shapes {
		n := shape.size / *shrink
		name := fmt.Sprint(n, " ", shape.name)
		for _, implementation := range both {
			t.Run(name+" "+string(implementation), func(t *testing.T) {
				l := newLab(t)
				l.addNodes(1, func(*v1.Node) {})
				run := func(await func()) (cpu time.Duration, rss float64) {
					m := l.start(implementation, patient)
					defer m.Terminate()
					await()
					return m.awaitWork(), m.mebibytes("VmHWM")
				}
				run(func() {}) // it furnishes the cluster
				emptyCPU, emptyRSS := run(func() {})
				cpu, rss := run(shape.prepare(l, n))
				record := l.recorder(r, implementation)
				record(row{name: name + ": CPU", unit: seconds}, (cpu - emptyCPU).Seconds())
				record(row{name: name + ": peak RSS", unit: mebibytes}, rss-emptyRSS)
			})
		}
	}
}

func (l *lab) runningPod() *v1.Pod {
	pod := fixture.Pod("model", fixture.OnNode(nodeName(0)))
	pod.GenerateName = "pod-"
	l.Create(pod)
	l.Await(scenario.Ready(pod))
	return scenario.Get(l.Scenario, pod)
}

func endpoints(want int) scenario.Condition {
	return scenario.Listed(fmt.Sprint(want, " endpoints"), func(all []*discoveryv1.EndpointSlice) bool {
		got := 0
		for _, slice := range all {
			got += len(slice.Endpoints)
		}
		return got == want
	})
}

func manyServices(l *lab, n int) func() {
	model := l.runningPod()
	var services, pods []scenario.Object
	for i := range n {
		name := fmt.Sprint("app-", i)
		pod := l.twin(model, l.Namespace, nodeName(0))
		pod.Labels = fixture.App(name)
		services, pods = append(services, fixture.Service(name)), append(pods, pod)
	}
	l.plant("pods", pods)
	l.createAll(l.Namespace, services)
	return func() { l.Await(endpoints(n)) }
}

// oneLargeService publishes the pods, and then loses one in twenty, one by one.
func oneLargeService(l *lab, n int) func() {
	model := l.runningPod()
	var pods []scenario.Object
	for range n - 1 {
		pods = append(pods, l.twin(model, l.Namespace, nodeName(0)))
	}
	l.plant("pods", pods)
	l.Create(fixture.Service(model.Name))
	return func() {
		l.Await(endpoints(n))
		l.Delete(pods[:n/20]...)
		l.Await(endpoints(n - n/20))
	}
}

// manyNodes starts on nodes that have their pods, but for one in a hundred.
func manyNodes(l *lab, n int) func() {
	const sets = 10
	m := l.start(scenario.Trimtab)
	for i := range sets {
		l.Create(fixture.DaemonSet(fmt.Sprint("agent-", i)))
	}
	l.Await(scenario.ReadyPods(sets))
	m.Terminate()
	models := scenario.List[*v1.Pod](l.Scenario)
	var nodes, pods []scenario.Object
	for i := 1; i < n; i++ {
		node := simulator.Node(nodeName(i), "zone-0")
		node.CreationTimestamp = metav1.Now()
		delete(node.Labels, simulator.SimulatedLabel) // their heartbeats would be all that the server does
		if nodes = append(nodes, node); i <= n/100 {
			continue
		}
		for _, model := range models {
			pod := l.twin(model, l.Namespace, node.Name)
			pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values = []string{node.Name}
			pods = append(pods, pod)
		}
	}
	l.plant("minions", nodes)
	l.plant("pods", pods)
	return func() {
		l.Await(scenario.Listed("a pod on every node", func(all []*appsv1.DaemonSet) bool {
			return !slices.ContainsFunc(all, func(set *appsv1.DaemonSet) bool { return int(set.Status.CurrentNumberScheduled) != n })
		}))
	}
}

func longJob(l *lab, n int) func() {
	job := fixture.Job("sum", int32(n), 100, fixture.Behaving(simulator.Succeed), fixture.OnNode(nodeName(0)))
	l.Create(job)
	return func() {
		l.Await(scenario.Has(job, "all completions", func(j *batchv1.Job) bool { return j.Status.CompletionTime != nil }))
	}
}

func manyCRDs(l *lab, n int) func() {
	var crds []scenario.Object
	for i := range n {
		crd := &unstructured.Unstructured{}
		l.Must(crd.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",
			"metadata":{"name":"thing%[1]ds.g%[2]d.example.com"},
			"spec":{"group":"g%[2]d.example.com","scope":"Namespaced","names":{"kind":"Thing%[1]d","plural":"thing%[1]ds"},
				"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}}`, i, i/10)))
		crds = append(crds, crd)
	}
	l.createAll("", crds)
	for _, crd := range crds {
		l.Await(scenario.Has(crd.(*unstructured.Unstructured), "its conditions", func(crd *unstructured.Unstructured) bool {
			conditions, _, _ := unstructured.NestedSlice(crd.Object, "status", "conditions")
			return len(conditions) >= 2
		}))
	}
	return func() {}
}

func manySecrets(l *lab, n int) func() {
	var secrets []scenario.Object
	data := map[string][]byte{"release": bytes.Repeat([]byte("x"), 20<<10)}
	for i := range n {
		secrets = append(secrets, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: fmt.Sprint("secret-", i)}, Type: v1.SecretTypeOpaque, Data: data})
	}
	l.plant("secrets", secrets)
	return func() {}
}
