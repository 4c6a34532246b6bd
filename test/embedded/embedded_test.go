// Package embedded runs the controllers inside the test's own process.
package embedded

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/trimtab/controller-manager/pkg/embedded"
	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m, scenario.Options{NoManager: true}) }

// start labels the goroutines that it makes, and theirs, with the name.
func start(s *scenario.Scenario, name string, controllers ...string) (stop func()) {
	s.T.Helper()
	var err error
	began := time.Now()
	pprof.Do(klog.NewContext(s.Context(), klog.Logger{}), pprof.Labels("manager", name), func(ctx context.Context) {
		stop, err = embedded.Start(ctx, s.Plane.Admin, controllers...)
	})
	s.Must(err)
	s.T.Logf("%s was ready after %v", name, time.Since(began))
	return stop
}

// goroutinesOf returns the stacks of a manager's goroutines.
func goroutinesOf(name string) (stacks []string) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder takes everything
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"manager":"`+name+`"`) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}

func leaksNothing(name string) scenario.Condition {
	return func(s *scenario.Scenario) error {
		stacks := goroutinesOf(name)
		return scenario.That("no goroutine of "+name+", but there are:\n"+strings.Join(stacks, "\n\n"), func() bool { return len(stacks) == 0 })(s)
	}
}

func TestSeveralRunInOneProcessAndLeaveNoGoroutine(t *testing.T) {
	s := scenario.Isolated(t, scenario.Options{NoManager: true})
	stopSets, stopRest := start(s, "sets", "replicaset"), start(s, "rest", "*", "-replicaset")
	web := fixture.Deployment("web", 2)
	s.Create(web)
	s.Await(scenario.ReadyPods(2))
	if len(goroutinesOf("sets")) == 0 {
		t.Fatal("the labels do not find a running manager's goroutines")
	}
	stopSets()
	stopSets()
	s.Delete(web)
	s.Await(scenario.Count[*v1.Pod](0), leaksNothing("sets"))
	stopRest()

	stop, namespace := start(s, "default"), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}
	s.Delete(namespace)
	s.Await(scenario.Gone(namespace))
	stop()
	s.Await(leaksNothing("rest"), leaksNothing("default"))
}

func TestWhatCannotWorkIsAnErrorAndNoHang(t *testing.T) {
	s := scenario.New(t)
	nobody, err := s.Plane.ConfigFor("nobody")
	s.Must(err)
	for _, test := range []struct {
		config *rest.Config
		names  []string
		want   string
	}{
		{nil, nil, "configuration is nil"},
		{nobody, nil, "forbidden"},
		{s.Plane.Admin, []string{"deploymnet"}, `did you mean "deployment-controller"`},
		{s.Plane.Admin, []string{"-job"}, "choose no controller"},
		{s.Plane.Admin, []string{"csrsigning"}, "cannot run, since"},
	} {
		if _, err := embedded.Start(klog.NewContext(s.Context(), klog.Logger{}), test.config, test.names...); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%v: got %v, want %q", test.names, err, test.want)
		}
	}
}

func TestExampleModulePassesAndLinksNoCloudSDK(t *testing.T) {
	s := scenario.New(t)
	goTool := func(args ...string) string {
		cmd := exec.CommandContext(s.Context(), "go", args...)
		// conda-forge's Kubernetes has no etcd for envtest to start, so it gets this server.
		cmd.Dir, cmd.Env = filepath.Join(scenario.Root(), "examples", "envtest"), append(os.Environ(), "USE_EXISTING_CLUSTER=true", "KUBECONFIG="+s.Plane.Kubeconfig)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	goTool("test", "-vet=off", "-count=1", "-ldflags=-s", ".")
	linked := goTool("list", "-deps", "-test", ".")
	for _, sdk := range []string{"github.com/aws/", "google.golang.org/api/", "cloud.google.com/", "gophercloud"} {
		if strings.Contains(linked, sdk) {
			t.Errorf("the example links %s", sdk)
		}
	}
}
