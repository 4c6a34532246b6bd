package workloads

import (
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestPodsThatAdmissionRelabelsAreNotMadeWithoutPause(t *testing.T) {
	scenario.OnlyTrimtab(t, "only its client rate limit slows upstream")
	s := scenario.New(t)
	s.Mutate("", "pods", func(*admissionv1.AdmissionRequest) string {
		return `[{"op": "add", "path": "/metadata/labels", "value": {"relabelled": "true"}}]`
	})
	s.Await(scenario.That("the webhook to take effect", func() bool {
		probe := fixture.Pod("probe")
		probe.Namespace = s.Namespace
		return s.Client.Create(s.Context(), probe, client.DryRunAll) == nil && probe.Labels["relabelled"] != ""
	}))

	s.Create(fixture.Deployment("relabelled", 1))
	s.Await(s.Manager.Logs(`relabelled-\S+ does not match the selector`))
	s.Require(scenario.Listed("a handful of pods", func(pods []*v1.Pod) bool { return len(pods) < 12 }))
}
