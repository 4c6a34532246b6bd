package scaling

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	custommetrics "k8s.io/metrics/pkg/apis/custom_metrics/v1beta2"
	externalmetrics "k8s.io/metrics/pkg/apis/external_metrics/v1beta1"
	resourcemetrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/trimtab/controller-manager/test/scenario"
)

func TestMain(m *testing.M) {
	scenario.Main(m, scenario.Options{Flags: []string{
		"--horizontal-pod-autoscaler-sync-period=1s", "--horizontal-pod-autoscaler-downscale-stabilization=0s",
		"--horizontal-pod-autoscaler-cpu-initialization-period=0s",
	}})
}

func object(s *scenario.Scenario, format string, args ...any) *unstructured.Unstructured {
	s.T.Helper()
	o := &unstructured.Unstructured{}
	s.Must(yaml.Unmarshal(fmt.Appendf(nil, format, args...), o))
	return o
}

// adapter serves the three metrics APIs behind the API server's aggregator, for all scenarios.
var adapter struct {
	register sync.Once
	// answers maps a path below /apis/, with the query's selectors, to a func() any.
	answers sync.Map
}

var metricsAPIs = []string{"metrics.k8s.io/v1beta1", "custom.metrics.k8s.io/v1beta2", "external.metrics.k8s.io/v1beta1"}

func serveMetrics(w http.ResponseWriter, req *http.Request) {
	path, query := strings.TrimPrefix(req.URL.Path, "/apis/"), req.URL.Query()
	answer, found := adapter.answers.Load(path + "?" + query.Get("labelSelector") + query.Get("metricLabelSelector"))
	if !found {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer.(func() any)()) // the client may have gone
}

// withMetrics returns a scenario in which the metrics APIs are available.
func withMetrics(t *testing.T) *scenario.Scenario {
	s := scenario.New(t)
	adapter.register.Do(func() {
		server := httptest.NewUnstartedServer(http.HandlerFunc(serveMetrics)) // it lasts as long as the shared cluster
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		// By this name the API server dials loopback, and never a cluster IP.
		s.Create(&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "metrics"}, Spec: v1.ServiceSpec{Type: v1.ServiceTypeExternalName, ExternalName: "localhost"}})
		for _, api := range metricsAPIs {
			adapter.answers.Store(api+"?", func() any {
				return metav1.APIResourceList{
					TypeMeta: metav1.TypeMeta{Kind: "APIResourceList", APIVersion: "v1"}, GroupVersion: api,
					APIResources: []metav1.APIResource{{Name: "pods", Kind: "PodMetrics", Namespaced: true, Verbs: []string{"get"}}},
				}
			})
			group, version, _ := strings.Cut(api, "/")
			s.Create(object(s, `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: %[2]s.%[1]s}, spec: {group: %[1]s, version: %[2]s,
  groupPriorityMinimum: 100, versionPriority: 100, insecureSkipTLSVerify: true, service: {namespace: default, name: metrics, port: %[3]d}}}`,
				group, version, server.Listener.Addr().(*net.TCPAddr).Port))
		}
	})
	s.Await(func(s *scenario.Scenario) error {
		for _, api := range metricsAPIs {
			if _, err := s.Clientset.Discovery().RESTClient().Get().AbsPath("/apis", api).DoRaw(s.Context()); err != nil {
				return fmt.Errorf("want %s served: %w", api, err)
			}
		}
		return nil
	})
	return s
}

func answer(s *scenario.Scenario, api int, path, kind string, items func() any) {
	adapter.answers.Store(metricsAPIs[api]+"/namespaces/"+s.Namespace+"/"+path, func() any {
		return map[string]any{"apiVersion": metricsAPIs[api], "kind": kind, "items": items()}
	})
}

// shares spreads a load evenly over the namespace's pods, as a Service would.
func shares(s *scenario.Scenario, total string) map[string]resource.Quantity {
	var pods v1.PodList
	if err := s.Client.List(s.Context(), &pods, client.InNamespace(s.Namespace)); err != nil {
		return nil // the scenario is over
	}
	each, load := map[string]resource.Quantity{}, resource.MustParse(total)
	for _, pod := range pods.Items {
		each[pod.Name] = *resource.NewMilliQuantity(load.MilliValue()/int64(len(pods.Items)), resource.DecimalSI)
	}
	return each
}

// useCPU has the main containers of the application web share the load, beside any further containers.
func useCPU(s *scenario.Scenario, total string, further ...resourcemetrics.ContainerMetrics) {
	answer(s, 0, "pods?app=web", "PodMetricsList", func() any {
		var items []resourcemetrics.PodMetrics
		for name, share := range shares(s, total) {
			items = append(items, resourcemetrics.PodMetrics{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Timestamp: metav1.Now(), Window: metav1.Duration{Duration: time.Second},
				Containers: append([]resourcemetrics.ContainerMetrics{{Name: "main", Usage: v1.ResourceList{v1.ResourceCPU: share}}}, further...),
			})
		}
		return items
	})
}

func reportPods(s *scenario.Scenario, metric, total string) {
	answer(s, 1, "pods/*/"+metric+"?app=web", "MetricValueList", func() any {
		var items []custommetrics.MetricValue
		for name, share := range shares(s, total) {
			items = append(items, custommetrics.MetricValue{DescribedObject: v1.ObjectReference{Kind: "Pod", Name: name}, Timestamp: metav1.Now(), Value: share})
		}
		return items
	})
}

func reportObject(s *scenario.Scenario, path, value string) {
	answer(s, 1, path, "MetricValueList", func() any {
		return []custommetrics.MetricValue{{Timestamp: metav1.Now(), Value: resource.MustParse(value)}}
	})
}

func reportExternal(s *scenario.Scenario, path string, values ...string) {
	answer(s, 2, path, "ExternalMetricValueList", func() any {
		var items []externalmetrics.ExternalMetricValue
		for _, value := range values {
			items = append(items, externalmetrics.ExternalMetricValue{Timestamp: metav1.Now(), Value: resource.MustParse(value)})
		}
		return items
	})
}

// newWidget makes a custom resource with a scale, of a kind that the manager has never seen.
func newWidget(s *scenario.Scenario, replicas int) *unstructured.Unstructured {
	s.T.Helper()
	group := s.Namespace + ".example.com"
	s.Create(object(s, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.%[1]s}, spec: {group: %[1]s, scope: Namespaced,
  names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}}}]}}`, group))
	widget := object(s, `{apiVersion: %s/v1, kind: Widget, metadata: {name: web, namespace: %s}, spec: {replicas: %[3]d}, status: {replicas: %[3]d, selector: app=web}}`, group, s.Namespace, replicas)
	s.Await(func(s *scenario.Scenario) error { return s.Client.Create(s.Context(), widget) })
	return widget
}
