package jobs

import (
	"net/http"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

const onlyOurs = "--controllers=job-controller,cronjob-controller,ttl-after-finished-controller"

func TestNothingRunsTwiceBehindLaggingCachesAndLostReplies(t *testing.T) {
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: []string{onlyOurs}})
	marker := func(s *scenario.Scenario, name string) {
		job := fixture.Job(name, 1, 1, succeeding())
		s.Create(job)
		s.Await(complete(job))
	}

	// The cache shows the pod's finalizer gone before it shows the Job's new status.
	job := fixture.Job("work", 1, 1)
	s.Create(job)
	pod := running(s, 1)[0]
	s.Await(scenario.Has(job, "1 ready", func(job *batchv1.Job) bool { return job.Status.Ready != nil && *job.Status.Ready == 1 }))
	other := s.In(s.NewNamespace())
	marker(other, "first")
	release := s.Proxy.HoldWatch("jobs")
	defer release()
	exit(s, pod, 0)
	s.Await(noneTracked())
	stray := fixture.Pod("stray") // pod changes arrive in order
	stray.Finalizers = []string{batchv1.JobTrackingFinalizer}
	other.Create(stray)
	other.Await(noneTracked())
	release()
	s.Await(complete(job), counts(job, 0, 1, 0), scenario.Count[*v1.Pod](1))

	// Every few writes lose their reply, and the manager crashes halfway.
	s = s.In(s.NewNamespace())
	for _, resource := range []string{"pods", "jobs/status"} {
		defer s.Proxy.Inject(proxy.Every(4, proxy.Writes(resource)), proxy.Always, proxy.LoseReply).Lift()
	}
	job = fixture.Job("work", 40, 5, succeeding())
	s.Create(job)
	s.Await(scenario.Has(job, "progress", func(job *batchv1.Job) bool { return job.Status.Succeeded >= 10 }))
	s.Manager.Kill()
	s.StartManager()
	s.Await(complete(job), noneTracked())
	s.Require(counts(job, 0, int32(len(scenario.List[*v1.Pod](s))), 0))

	if scenario.UnderTest() == scenario.Upstream {
		return // in what follows, upstream makes the Job again and again
	}
	// A tick's Job has come and gone before the CronJob's status can say so.
	s = s.In(s.NewNamespace())
	history, tick := scenario.Record[*batchv1.Job](s), hoursAgo(5)
	refusal := s.Proxy.Inject(proxy.Writes("cronjobs/status"), proxy.Always, proxy.Refuse(http.StatusServiceUnavailable))
	cronJob := daily(tick, succeeding())
	cronJob.Spec.SuccessfulJobsHistoryLimit = new(int32(0))
	createOverdue(s, cronJob)
	s.Await(complete(jobAt(tick)))
	s.Must(s.Client.Delete(s.Context(), scenario.Get(s, jobAt(tick)), client.PropagationPolicy(metav1.DeletePropagationBackground)))
	marker(other, "second")
	refusal.Lift()
	s.Await(scheduled(cronJob, tick, 0))
	if n := history.Distinct(); n != 1 {
		t.Errorf("%d Jobs for one tick", n)
	}
}

func TestFinishedJobsCostNoRequests(t *testing.T) {
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: []string{onlyOurs}})
	for _, name := range []string{"a", "b", "c"} {
		job := fixture.Job(name, 2, 2, succeeding())
		job.Spec.TTLSecondsAfterFinished = new(int32(3600))
		s.Create(job)
		s.Await(complete(job))
	}
	s.Manager.Kill()
	settled := func(r proxy.Request) bool { return r.Namespace == s.Namespace && r.Resource != "events" }
	before := s.Proxy.Count(settled)
	s.StartManager()
	other, fresh := s.In(s.NewNamespace()), fixture.Job("fresh", 1, 1, succeeding())
	other.Create(fresh)
	other.Await(complete(fresh))
	if requests := s.Proxy.Requests(settled)[before:]; len(requests) > 0 {
		t.Errorf("a new leader made requests about finished Jobs: %v", requests)
	}
}
