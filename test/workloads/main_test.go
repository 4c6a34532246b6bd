package workloads

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, scenario.Options{}) }

func kubectl(s *scenario.Scenario, args ...string) string {
	s.T.Helper()
	out, err := s.Kubectl(args...)
	if err != nil {
		s.T.Fatalf("kubectl %v: %v\n%s", args, err, out)
	}
	return out
}

func tagOf(pod *v1.Pod) string {
	return pod.Spec.Containers[0].Image[strings.LastIndex(pod.Spec.Containers[0].Image, ":")+1:]
}

// running holds when the pods, in order of name, are all ready and have these image tags.
func running(tags ...string) scenario.Condition {
	return scenario.Listed(fmt.Sprint("ready pods of versions ", tags), func(pods []*v1.Pod) bool {
		return slices.EqualFunc(pods, tags, func(pod *v1.Pod, tag string) bool { return serving(pod) && tagOf(pod) == tag })
	})
}

func active(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != v1.PodFailed
}
func serving(pod *v1.Pod) bool { return active(pod) && scenario.IsReady(pod) }

func count(pods []*v1.Pod, test func(*v1.Pod) bool) (n int) {
	for _, pod := range pods {
		if test(pod) {
			n++
		}
	}
	return n
}

func times(n int, tag string) []string { return slices.Repeat([]string{tag}, n) }
