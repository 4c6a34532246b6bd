//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

const (
	kubernetesVersion = "v1.37.2"
	patch, aside      = "/etc/kubernetes/patches/kube-controller-manager-trimtab+strategic.yaml", "/root/patch.yaml"
	trimtabImage      = "localhost/trimtab/controller-manager:devel"
	upstreamImage     = "localhost/kube-controller-manager:" + kubernetesVersion
	managerPod        = "kube-controller-manager-" + nodeName
)

// managerRuns holds once the static pod has passed kubeadm's probes with the image, at its first try.
func managerRuns(image string) scenario.Condition {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: managerPod}}
	return scenario.Has(pod, "a ready container of "+image, func(pod *v1.Pod) bool {
		return pod.Spec.Containers[0].Image == image && scenario.IsReady(pod) && pod.Status.ContainerStatuses[0].RestartCount == 0
	})
}

// containers returns the container of each pod but the manager's.
func containers(s *scenario.Scenario) map[string]string {
	ids := map[string]string{}
	for _, pod := range append(scenario.List[*v1.Pod](s), scenario.List[*v1.Pod](s.In("kube-system"))...) {
		if pod.Name != managerPod {
			ids[pod.Name] = pod.Status.ContainerStatuses[0].ContainerID
		}
	}
	return ids
}

// The commands are those of docs/operating/install.md.
func TestUpstreamIsSwappedInAndOutWithNoContainerRestarted(t *testing.T) {
	s := attach(t)
	web := fixture.Deployment("web", 1, busybox("sleep 10000"))
	db, agent := fixture.StatefulSet("db", 1, busybox("sleep 10000")), fixture.DaemonSet("agent", busybox("sleep 10000"))
	s.Create(web, db, agent)
	s.Await(scenario.ReadyPods(3))
	before := containers(s)
	reviewedBy := func(image string) {
		s.Await(managerRuns(image))
		// A new generation, with the same template, shows that each controller has looked.
		scenario.Edit(s, web, func(d *appsv1.Deployment) { *d.Spec.RevisionHistoryLimit++ })
		scenario.Edit(s, db, func(d *appsv1.StatefulSet) { d.Spec.MinReadySeconds++ })
		scenario.Edit(s, agent, func(d *appsv1.DaemonSet) { *d.Spec.RevisionHistoryLimit++ })
		s.Await(rolledOut(web),
			scenario.Has(db, "a status", func(d *appsv1.StatefulSet) bool { return d.Status.ObservedGeneration == d.Generation }),
			scenario.Has(agent, "a status", func(d *appsv1.DaemonSet) bool { return d.Status.ObservedGeneration == d.Generation }))
		s.Require(scenario.ReadyPods(3), scenario.Count[*appsv1.ReplicaSet](1), scenario.Count[*appsv1.ControllerRevision](2))
		if diff := cmp.Diff(before, containers(s)); diff != "" {
			t.Errorf("under %s the containers changed (-before +after):\n%s", image, diff)
		}
	}
	upgrade := strings.Fields("upgrade node phase control-plane --certificate-renewal=false --etcd-upgrade=false --patches /etc/kubernetes/patches")

	run(s, "mv", patch, aside)
	run(s, "kubeadm", upgrade...)
	reviewedBy(upstreamImage)

	run(s, "mv", aside, patch)
	run(s, "kubeadm", upgrade...)
	reviewedBy(trimtabImage)

	run(s, "kubeadm", upgrade...) // the patch survives the next one
	run(s, "grep", trimtabImage, "/etc/kubernetes/manifests/kube-controller-manager.yaml")
}

// The guest has one release, so this upgrades to the one that it runs. kubeadm still goes through every phase.
func TestUpgradeApplyKeepsTrimtabOnlyWithThePatch(t *testing.T) {
	s := attach(t)
	web := fixture.Deployment("web", 1, busybox("sleep 10000"))
	s.Create(web)
	s.Await(managerRuns(trimtabImage), rolledOut(web))
	pod := scenario.List[*v1.Pod](s)[0]
	// The guest has no registry, no CoreDNS, and no image for the Job of kubeadm's health check.
	apply := strings.Fields("upgrade apply " + kubernetesVersion + " --yes --force --certificate-renewal=false --etcd-upgrade=false " +
		"--ignore-preflight-errors=ImagePull,CreateJob,CoreDNSUnsupportedPlugins,CoreDNSMigration --patches /etc/kubernetes/patches")

	run(s, "mv", patch, aside)
	run(s, "kubeadm", apply...)
	s.Await(managerRuns(upstreamImage))

	run(s, "mv", aside, patch)
	run(s, "kubeadm", apply...)
	s.Await(managerRuns(trimtabImage))
	scenario.Edit(s, web, func(d *appsv1.Deployment) { *d.Spec.Replicas++ })
	s.Await(rolledOut(web), scenario.Alive(pod))
}
