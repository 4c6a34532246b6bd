//go:build bench

package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
	"github.com/trimtab/controller-manager/test/usage"
)

// floor stands in the report for a client that makes only the requests which
// no manager could leave out, and throws the replies away undecoded.
const floor scenario.Implementation = "floor"

const bareCommand = "bare-client"

// allowedWrites is about how many writes to objects a roll may take, by their own target.
const allowedWrites = 2600

type bareClient struct {
	http         *http.Client
	host, accept string
}

func newBareClient(kubeconfig string) (bareClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return bareClient{}, err
	}
	config.DisableCompression = true
	httpClient, err := rest.HTTPClientFor(config)
	return bareClient{httpClient, config.Host, runtime.ContentTypeProtobuf}, err
}

func (c bareClient) send(ctx context.Context, method, path string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, method, c.host+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Accept": {c.accept}, "Content-Type": {runtime.ContentTypeProtobuf}}
	reply, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, path, reply.Status)
	}
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

// get reads the resources that the benchmark's work consists of, side by side.
func (c bareClient) get(ctx context.Context, query string) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, path := range []string{
		"/api/v1/pods", "/api/v1/nodes", "/api/v1/services", "/api/v1/endpoints", "/apis/discovery.k8s.io/v1/endpointslices",
		"/apis/apps/v1/replicasets", "/apis/apps/v1/deployments", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
	} {
		group.Go(func() error { return c.send(ctx, http.MethodGet, path+query, nil) })
	}
	return group.Wait()
}

// rehearseRoll makes a roll's creates and deletes, as dry runs.
func (c bareClient) rehearseRoll(ctx context.Context, namespace, victim string) error {
	template := fixture.Deployment("app", 1, realistic).Spec.Template
	pod := &v1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.APIVersion, pod.Kind, pod.GenerateName = "v1", "Pod", "app-"
	body, err := runtime.Encode(protobuf.NewSerializer(nil, nil), pod)
	if err != nil {
		return err
	}
	pods := "/api/v1/namespaces/" + namespace + "/pods"
	var group errgroup.Group
	group.SetLimit(16)
	for range appsPerNamespace * podsPerApp {
		group.Go(func() error { return c.send(ctx, http.MethodPost, pods+"?dryRun=All", body) })
		group.Go(func() error { return c.send(ctx, http.MethodDelete, pods+"/"+victim+"?dryRun=All", nil) })
	}
	return group.Wait()
}

// rehearseWrites puts a ReplicaSet's status back, as dry runs that are answered with metadata alone.
func (c bareClient) rehearseWrites(ctx context.Context, namespace, name string, set io.Reader) error {
	body, err := io.ReadAll(set)
	if err != nil {
		return err
	}
	c.accept += ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	var group errgroup.Group
	group.SetLimit(16)
	for range allowedWrites {
		group.Go(func() error {
			return c.send(ctx, http.MethodPut, "/apis/apps/v1/namespaces/"+namespace+"/replicasets/"+name+"/status?dryRun=All", body)
		})
	}
	return group.Wait()
}

// runIfBareClient gives the bare client a process of its own, so that the kernel counts its CPU.
func runIfBareClient() {
	if len(os.Args) < 4 || os.Args[1] != bareCommand {
		return
	}
	c, err := newBareClient(os.Args[2])
	switch job, args := os.Args[3], os.Args[4:]; {
	case err != nil:
	case job == "roll":
		err = c.rehearseRoll(context.Background(), args[0], args[1])
	case job == "write":
		err = c.rehearseWrites(context.Background(), args[0], args[1], os.Stdin)
	default: // until it is killed
		err = c.get(context.Background(), "?watch&sendInitialEvents=false&resourceVersionMatch=NotOlderThan")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func (l *lab) bareProcess(args ...string) *exec.Cmd {
	self, err := os.Executable()
	l.Must(err)
	cmd := exec.CommandContext(l.Context(), self, append([]string{bareCommand, l.Plane.Kubeconfig}, args...)...)
	cmd.Stderr = os.Stderr
	return cmd
}

func (l *lab) measureFloorsAtSize(record recorder) {
	c, err := newBareClient(l.Plane.Kubeconfig)
	l.Must(err)
	started := time.Now()
	l.Must(c.get(l.Context(), ""))
	record(l.atSize(firstPod), time.Since(started).Seconds())

	watcher := l.bareProcess("watch")
	l.Must(watcher.Start())
	m := l.start(scenario.Trimtab) // someone has to roll
	m.awaitWork()
	watching := usage.CPU(l.T, watcher.Process.Pid)
	time.Sleep(idleTime)
	idled := usage.CPU(l.T, watcher.Process.Pid)
	record(l.atSize(idleCPU), 1000*(idled-watching).Seconds()/idleTime.Seconds())
	l.roll()
	rolling := usage.CPU(l.T, watcher.Process.Pid) - idled
	m.Terminate()
	l.Must(watcher.Process.Kill())
	if _ = watcher.Wait(); watcher.ProcessState.Exited() {
		l.T.Fatal("the bare client stopped watching early")
	}
	l.deleteEmptyReplicaSets()

	rolling += l.cpuOf(l.bareProcess("roll", l.Namespace, scenario.List[*v1.Pod](l.Scenario)[0].Name))
	record(l.atSize(rollCPU), rolling.Seconds())

	set := scenario.List[*appsv1.ReplicaSet](l.Scenario)[0]
	set.APIVersion, set.Kind, set.ManagedFields = "apps/v1", "ReplicaSet", nil
	body, err := runtime.Encode(protobuf.NewSerializer(nil, nil), set)
	l.Must(err)
	writer := l.bareProcess("write", l.Namespace, set.Name)
	writer.Stdin = bytes.NewReader(body)
	record(l.atSize(row{fmt.Sprintf("rolling 1,000, CPU with %d writes to objects", allowedWrites), seconds, 0}), (rolling + l.cpuOf(writer)).Seconds())
}

func (l *lab) cpuOf(cmd *exec.Cmd) time.Duration {
	l.Must(cmd.Run())
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}

// measureFloorOfDeletion times one request that deletes a namespace's pods, with no manager running.
func (l *lab) measureFloorOfDeletion(record recorder) {
	s := l.In(l.NewNamespace())
	m := l.start(scenario.Trimtab)
	l.createAll(s.Namespace, apps())
	s.Await(allRolledOut())
	m.Terminate()
	started := time.Now()
	s.Must(s.Client.DeleteAllOf(s.Context(), &v1.Pod{}, client.InNamespace(s.Namespace)))
	s.Await(podCount(0))
	record(namespaceDeletion, time.Since(started).Seconds())

	namespace := &v1.Namespace{}
	namespace.Name = s.Namespace
	s.Delete(namespace)
	m = l.start(scenario.Trimtab)
	s.Await(scenario.Gone(namespace))
	m.Terminate()
}
