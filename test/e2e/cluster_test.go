//go:build e2e

// Package e2e runs inside the guest of `make e2e`, as root, on a cluster that
// kubeadm has just made. The tests take turns, since the guest is slow.
package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

const nodeName = "guest"

func attach(t *testing.T) *scenario.Scenario {
	t.Helper()
	if _, err := os.Stat("/payload/e2e.test"); err != nil {
		t.Fatal("these tests change the machine that they run on; use make e2e")
	}
	config, err := clientcmd.BuildConfigFromFlags("", "/etc/kubernetes/admin.conf")
	if err != nil {
		t.Fatal(err)
	}
	config.QPS, config.Burst = 1, 10 // polling must leave the emulated cores some time
	return scenario.Attach(t, config)
}

func run(s *scenario.Scenario, program string, args ...string) {
	s.T.Helper()
	if out, err := exec.CommandContext(s.Context(), program, args...).CombinedOutput(); err != nil {
		s.T.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
}

// busybox runs the script in a real container.
func busybox(script string) fixture.PodOption {
	return func(t *v1.PodTemplateSpec) {
		t.Spec.Containers[0].Image, t.Spec.Containers[0].Command = "localhost/busybox:1", []string{"sh", "-c", script}
		t.Spec.TerminationGracePeriodSeconds = new(int64(1))
	}
}

func rolledOut(d *appsv1.Deployment) scenario.Condition {
	return scenario.Has(d, "a finished rollout", func(d *appsv1.Deployment) bool {
		want, got := *d.Spec.Replicas, d.Status
		return got.ObservedGeneration == d.Generation && got.Replicas == want && got.UpdatedReplicas == want && got.AvailableReplicas == want
	})
}

func TestNodeGetsItsCertificateAndPodRange(t *testing.T) {
	s := attach(t)
	s.Await(managerRuns(trimtabImage))
	s.Await(scenario.Has(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}, "a pod range and no taint", func(node *v1.Node) bool {
		return node.Spec.PodCIDR == "10.244.0.0/24" && len(node.Spec.Taints) == 0
	}))
	s.Await(scenario.Listed("the kubelet's request issued", func(requests []*certificatesv1.CertificateSigningRequest) bool {
		return slices.ContainsFunc(requests, func(r *certificatesv1.CertificateSigningRequest) bool {
			return r.Spec.Username == "system:node:"+nodeName && len(r.Status.Certificate) > 0
		})
	}))
	s.Await(scenario.That("the kubelet to have stored it", func() bool {
		_, err := os.Stat("/var/lib/kubelet/pki/kubelet-client-current.pem")
		return err == nil
	}))
}

func TestDeploymentRollsJobCompletesAndTheirNamespaceIsDeleted(t *testing.T) {
	s := attach(t)
	web, job := fixture.Deployment("web", 2, busybox("sleep 10001")), fixture.Job("sum", 2, 2, busybox("exit 0"))
	s.Create(web, job)
	s.Await(rolledOut(web))
	scenario.Edit(s, web, func(d *appsv1.Deployment) { busybox("sleep 10002")(&d.Spec.Template) })
	s.Await(rolledOut(web))
	run(s, "pgrep", "--full", "^sleep 10002")
	s.Await(scenario.Has(job, "two successes", func(j *batchv1.Job) bool { return j.Status.Succeeded == 2 && j.Status.CompletionTime != nil }))

	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.Await(scenario.Gone(namespace))
	s.Require(scenario.Count[*v1.Pod](0))
}

func TestHostPathVolumeIsScrubbedByTheMountedTemplate(t *testing.T) {
	s := attach(t)
	dir := t.TempDir()
	s.Must(os.MkdirAll(filepath.Join(dir, ".hidden", "odd name"), 0o755))
	s.Must(os.WriteFile(filepath.Join(dir, "-rf"), []byte("data"), 0o600))
	claim, volume := fixture.Claim("data", "recycled"), fixture.Volume("recycled", "recycled", func(pv *v1.PersistentVolume) {
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}}
		pv.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRecycle
	})
	s.Create(volume, claim)
	s.Await(scenario.Has(claim, "a volume", func(c *v1.PersistentVolumeClaim) bool { return c.Status.Phase == v1.ClaimBound }))

	systemPods := scenario.Record[*v1.Pod](s.In("kube-system"))
	s.Delete(claim)
	s.Await(scenario.Has(volume, "an outcome", func(pv *v1.PersistentVolume) bool {
		if pv.Status.Phase == v1.VolumeFailed {
			t.Fatal(pv.Status.Message)
		}
		return pv.Status.Phase == v1.VolumeAvailable
	}))
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the volume still holds %v (%v)", left, err)
	}
	if !slices.ContainsFunc(systemPods.Versions(), func(pod *v1.Pod) bool { return pod.Spec.Containers[0].Name == "scrub" }) {
		t.Error("no pod was made from the template")
	}
}
