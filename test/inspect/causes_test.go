package inspect

import (
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcemetrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/metricsapi"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestAutoscalerBlamesNeitherTheMetricsForMissingRequestsNorItselfForTheUsersRights(t *testing.T) {
	const api = "metrics.k8s.io/v1beta1"
	// The shared cluster must stay without metrics.
	s := scenario.Isolated(t, scenario.Options{Flags: []string{
		"--horizontal-pod-autoscaler-sync-period=1s", "--horizontal-pod-autoscaler-cpu-initialization-period=0s",
	}})
	adapter := metricsapi.Serve(s, api)
	t.Cleanup(adapter.Close)
	s.Create(fixture.Deployment("web", 1))
	s.Await(scenario.ReadyPods(1))
	usage := []resourcemetrics.PodMetrics{{
		ObjectMeta: metav1.ObjectMeta{Name: onlyPod(s).Name}, Timestamp: metav1.Now(),
		Containers: []resourcemetrics.ContainerMetrics{{Name: "main", Usage: v1.ResourceList{v1.ResourceCPU: resource.MustParse("1")}}},
	}}
	adapter.Answer(s, api, "pods?app=web", "PodMetricsList", func() any { return usage })
	s.Create(autoscalerOf("web"))
	u := viewer(s)
	for _, either := range []user{reader(s), u} {
		either.awaitCause("hpa/web", stuck, "it cannot scale: FailedGetResourceMetric", "give every container a request")
	}

	// Once the autoscaler works, a user who may not read the metrics learns only that.
	scenario.Edit(s, autoscalerOf("web"), func(hpa *autoscalingv2.HorizontalPodAutoscaler) {
		hpa.Spec.Metrics[0].Resource.Target = autoscalingv2.MetricTarget{Type: autoscalingv2.AverageValueMetricType, AverageValue: new(resource.MustParse("1"))}
	})
	u.Await(u.says(words("inspect hpa/web"), notStuck, `\AHorizontalPodAutoscaler \S+/web: unknown$`, `^Could not read, for lack of rights: .*pods\.metrics\.k8s\.io`),
		u.says(words("inspect"), notStuck, `\AOf what could be read, nothing is stuck; 1 unknown\.$`))
}

func TestClaimIsNotBlamedOnAClassThatHasSinceBeenMade(t *testing.T) {
	u := reader(scenario.New(t))
	claim := fixture.Claim("data", u.Unique("late"))
	u.Create(claim)
	u.Await(scenario.Event(claim, "ProvisioningFailed"))
	u.Create(fixture.StorageClass(u.Unique("late"), "silent.example.com"))
	u.Await(scenario.Event(claim, "ExternalProvisioning"))
	u.awaitCause("pvc/data", stuck, "provisioner silent.example.com has yet to make a volume", "check that the provisioner")
}
