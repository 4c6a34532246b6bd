package scenario

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const (
	firstPoll   = 10 * time.Millisecond
	longestPoll = 250 * time.Millisecond
	// patience only ends a test that has failed; no test may depend on it.
	patience = 3 * time.Minute
)

// Condition returns nil if it holds, and else what it wanted and what it saw.
type Condition func(*Scenario) error

// Await waits until all the conditions hold at once.
func (s *Scenario) Await(conditions ...Condition) {
	s.T.Helper()
	deadline := time.Now().Add(patienceFromEnvironment())
	for pause := firstPoll; ; pause = min(pause*3/2, longestPoll) {
		err := s.check(conditions)
		if err == nil {
			return
		}
		if s.Manager != nil && s.Manager.crashed() {
			s.T.Fatalf("the manager exited while we waited: %v", err)
		}
		if time.Now().After(deadline) {
			s.T.Fatalf("gave up waiting: %v\n%s", err, s.recentEvents())
		}
		time.Sleep(pause)
	}
}

// Require ends the test unless all the conditions hold now.
func (s *Scenario) Require(conditions ...Condition) {
	s.T.Helper()
	if err := s.check(conditions); err != nil {
		s.T.Fatalf("%v\n%s", err, s.recentEvents())
	}
}

func (s *Scenario) check(conditions []Condition) error {
	for _, condition := range conditions {
		if err := condition(s); err != nil {
			return err
		}
	}
	return nil
}

// patienceFromEnvironment lets someone who expects a failure see it sooner.
func patienceFromEnvironment() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("SCENARIO_PATIENCE")); err == nil {
		return d
	}
	return patience
}

func (s *Scenario) recentEvents() string {
	events, _, _ := fetchAll[*v1.Event](s) // it only adds detail to a failure
	slices.SortFunc(events, func(a, b *v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	report := "events:"
	for _, e := range events[max(0, len(events)-15):] {
		report += fmt.Sprintf("\n  %s/%s %s: %s", e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Reason, e.Message)
	}
	return report
}

// mismatch renders what was seen only if the test comes to fail.
type mismatch[T Object] struct {
	want string
	saw  []T
}

func (m mismatch[T]) Error() string {
	report := fmt.Sprintf("want %s; saw %d:", m.want, len(m.saw))
	for i, o := range m.saw {
		if i >= 2 {
			report += " " + o.GetName()
			continue
		}
		o.SetManagedFields(nil)
		text, _ := yaml.Marshal(o) // API objects always encode
		report += "\n---\n" + string(text)
	}
	return report
}

// That holds when the function says so.
func That(want string, holds func() bool) Condition {
	return func(*Scenario) error {
		if !holds() {
			return errors.New("want " + want)
		}
		return nil
	}
}

// Has holds when the object of that kind and name exists and passes the test.
func Has[T Object](like T, want string, holds func(T) bool) Condition {
	return func(s *Scenario) error {
		o, err := fetch(s, like)
		if err != nil {
			return fmt.Errorf("want %s with %s: %w", like.GetName(), want, err)
		}
		if !holds(o) {
			return mismatch[T]{want: like.GetName() + " with " + want, saw: []T{o}}
		}
		return nil
	}
}

// Listed holds when the objects that List would return pass the test.
func Listed[T Object](want string, holds func([]T) bool, options ...client.ListOption) Condition {
	return func(s *Scenario) error {
		objects, _, err := fetchAll[T](s, options...)
		if err == nil && !holds(objects) {
			err = mismatch[T]{want: want, saw: objects}
		}
		return err
	}
}

// Count holds when exactly n objects of the kind are listed.
func Count[T Object](n int, options ...client.ListOption) Condition {
	return Listed(fmt.Sprintf("%d of %T", n, *new(T)), func(objects []T) bool { return len(objects) == n }, options...)
}

// Exists holds when an object of that kind and name exists.
func Exists(o Object) Condition { return Has(o, "any state", func(Object) bool { return true }) }

// Alive holds when this very object exists and is not being deleted.
func Alive(o Object) Condition {
	return Has(o, "its UID and no deletion", func(now Object) bool { return now.GetUID() == o.GetUID() && now.GetDeletionTimestamp() == nil })
}

// Terminating holds when the object is being deleted.
func Terminating(o Object) Condition {
	return Has(o, "a deletion timestamp", func(now Object) bool { return now.GetDeletionTimestamp() != nil })
}

// Gone holds when the object no longer exists, though another may have its name.
func Gone(o Object) Condition {
	return func(s *Scenario) error {
		now, err := fetch(s, o)
		switch {
		case apierrors.IsNotFound(err), err == nil && o.GetUID() != "" && now.GetUID() != o.GetUID():
			return nil
		case err == nil:
			return mismatch[Object]{want: o.GetName() + " gone", saw: []Object{now}}
		default:
			return err
		}
	}
}

// Event holds once the object has an event of that reason whose message contains all the parts.
func Event(about Object, reason string, parts ...string) Condition {
	return func(s *Scenario) error {
		s.place(about)
		return Listed(fmt.Sprintf("an event %s on %s with %q", reason, about.GetName(), parts), func(events []*v1.Event) bool {
			return slices.ContainsFunc(events, func(e *v1.Event) bool {
				return e.Reason == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(e.Message, part) })
			})
		}, client.MatchingFields{"involvedObject.name": about.GetName()})(s.In(about.GetNamespace()))
	}
}

// IsReady reports whether the pod's Ready condition is true.
func IsReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

// Ready holds when the pod is ready.
func Ready(pod *v1.Pod) Condition { return Has(pod, "Ready", IsReady) }

// ReadyPods holds when exactly n pods are listed, all ready and none terminating.
func ReadyPods(n int, options ...client.ListOption) Condition {
	return Listed(fmt.Sprintf("exactly %d pods, all ready", n), func(pods []*v1.Pod) bool {
		return len(pods) == n && !slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return !IsReady(pod) || pod.DeletionTimestamp != nil })
	}, options...)
}
