package scaling

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	resourcemetrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

func autoscalerOf(most int32, metrics ...autoscalingv2.MetricSpec) *autoscaler {
	return &autoscaler{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web"}, MaxReplicas: most, Metrics: metrics,
	}}
}

func utilization(percent int32) autoscalingv2.MetricTarget {
	return autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent}
}

func average(value string) autoscalingv2.MetricTarget {
	return autoscalingv2.MetricTarget{Type: autoscalingv2.AverageValueMetricType, AverageValue: new(resource.MustParse(value))}
}

func cpu(target autoscalingv2.MetricTarget) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{Name: v1.ResourceCPU, Target: target}}
}

// external asks for one replica for each 10 of the metric.
func external(name string) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{
		Type: autoscalingv2.ExternalMetricSourceType, External: &autoscalingv2.ExternalMetricSource{Metric: autoscalingv2.MetricIdentifier{Name: name}, Target: average("10")},
	}
}

func requesting(t *v1.PodTemplateSpec) {
	t.Spec.Containers[0].Resources.Requests = v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m")}
}

func sized(set *appsv1.ReplicaSet, replicas int32) scenario.Condition {
	return scenario.Has(set, fmt.Sprint(replicas, " replicas"), func(set *appsv1.ReplicaSet) bool {
		return *set.Spec.Replicas == replicas && set.Status.ReadyReplicas == replicas
	})
}

func says(hpa *autoscaler, kind autoscalingv2.HorizontalPodAutoscalerConditionType, status v1.ConditionStatus, reason string) scenario.Condition {
	return scenario.Has(hpa, fmt.Sprint(kind, " ", status, " for ", reason), func(hpa *autoscaler) bool {
		return slices.ContainsFunc(hpa.Status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool {
			return c.Type == kind && c.Status == status && c.Reason == reason
		})
	})
}

func TestAutoscalerFollowsCPUWithinItsBounds(t *testing.T) {
	s := withMetrics(t)
	set, hpa := fixture.ReplicaSet("web", 1, requesting), autoscalerOf(5, cpu(utilization(50)))
	hpa.Spec.MinReplicas = new(int32(2))
	useCPU(s, "200m")
	s.Create(set, hpa)
	s.Await(sized(set, 4), says(hpa, autoscalingv2.ScalingActive, v1.ConditionTrue, "ValidMetricFound"), scenario.Event(hpa, "SuccessfulRescale", "New size: 4"),
		scenario.Has(hpa, "a utilization of 50", func(hpa *autoscaler) bool {
			m := hpa.Status.CurrentMetrics
			return hpa.Status.CurrentReplicas == 4 && hpa.Status.DesiredReplicas == 4 && hpa.Status.LastScaleTime != nil &&
				len(m) == 1 && m[0].Resource != nil && *m[0].Resource.Current.AverageUtilization == 50 && m[0].Resource.Current.AverageValue.MilliValue() == 50
		}))
	useCPU(s, "2")
	s.Await(sized(set, 5), says(hpa, autoscalingv2.ScalingLimited, v1.ConditionTrue, "TooManyReplicas"))
	useCPU(s, "10m")
	s.Await(sized(set, 2), says(hpa, autoscalingv2.ScalingLimited, v1.ConditionTrue, "TooFewReplicas"))
	scenario.Edit(s, set, func(set *appsv1.ReplicaSet) { set.Spec.Replicas = new(int32(0)) })
	s.Await(says(hpa, autoscalingv2.ScalingActive, v1.ConditionFalse, "ScalingDisabled"), sized(set, 0))
}

func TestEachKindOfMetricSetsTheSize(t *testing.T) {
	hits := autoscalingv2.MetricIdentifier{Name: "hits", Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"verb": "get"}}}
	about := func(apiVersion, kind string, target autoscalingv2.MetricTarget) autoscalingv2.MetricSpec {
		return autoscalingv2.MetricSpec{Type: autoscalingv2.ObjectMetricSourceType, Object: &autoscalingv2.ObjectMetricSource{
			DescribedObject: autoscalingv2.CrossVersionObjectReference{APIVersion: apiVersion, Kind: kind, Name: "front"}, Metric: hits, Target: target,
		}}
	}
	for name, prepare := range map[string]func(*scenario.Scenario) autoscalingv2.MetricSpec{
		"average CPU": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			useCPU(s, "600m")
			return cpu(average("200m"))
		},
		"container": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			useCPU(s, "150m", resourcemetrics.ContainerMetrics{Name: "noisy", Usage: v1.ResourceList{v1.ResourceCPU: resource.MustParse("8")}})
			return autoscalingv2.MetricSpec{
				Type: autoscalingv2.ContainerResourceMetricSourceType, ContainerResource: &autoscalingv2.ContainerResourceMetricSource{Name: v1.ResourceCPU, Container: "main", Target: utilization(50)},
			}
		},
		"pods": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			reportPods(s, "hits", "30")
			return autoscalingv2.MetricSpec{Type: autoscalingv2.PodsMetricSourceType, Pods: &autoscalingv2.PodsMetricSource{Metric: autoscalingv2.MetricIdentifier{Name: "hits"}, Target: average("10")}}
		},
		"object": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			reportObject(s, "ingresses.networking.k8s.io/front/hits?verb=get", "30")
			return about("networking.k8s.io/v1", "Ingress", average("10"))
		},
		"namespace": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			reportObject(s, "metrics/hits?verb=get", "30")
			return about("v1", "Namespace", average("10"))
		},
		"external": func(s *scenario.Scenario) autoscalingv2.MetricSpec {
			reportExternal(s, "hits?verb=get", "12", "18")
			metric := external("hits")
			metric.External.Metric = hits
			return metric
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withMetrics(t)
			set, hpa := fixture.ReplicaSet("web", 1, requesting), autoscalerOf(10, prepare(s))
			s.Create(set, hpa)
			s.Await(sized(set, 3), says(hpa, autoscalingv2.AbleToScale, v1.ConditionTrue, "ReadyForNewScale"), says(hpa, autoscalingv2.ScalingLimited, v1.ConditionFalse, "DesiredWithinRange"))
		})
	}
}

func TestUnreadableMetricPreventsScalingDownButNotUp(t *testing.T) {
	s := withMetrics(t)
	set, hpa := fixture.ReplicaSet("web", 2), autoscalerOf(10, external("broken"), external("queue"))
	reportExternal(s, "queue?", "30")
	s.Create(set, hpa)
	s.Await(sized(set, 3), scenario.Event(hpa, "FailedGetExternalMetric", "broken"))
	reportExternal(s, "queue?", "1")
	s.Await(says(hpa, autoscalingv2.ScalingActive, v1.ConditionFalse, "FailedGetExternalMetric"))
	s.Require(sized(set, 3))
	reportExternal(s, "broken?", "1")
	s.Await(sized(set, 1))
}

func TestBehaviorLimitsTheRateAndHoldsTheSize(t *testing.T) {
	s := withMetrics(t)
	set, hpa := fixture.ReplicaSet("web", 2), autoscalerOf(10, external("queue"))
	hpa.Spec.Behavior = &autoscalingv2.HorizontalPodAutoscalerBehavior{
		ScaleUp:   &autoscalingv2.HPAScalingRules{Policies: []autoscalingv2.HPAScalingPolicy{{Type: autoscalingv2.PodsScalingPolicy, Value: 1, PeriodSeconds: 1800}}},
		ScaleDown: &autoscalingv2.HPAScalingRules{StabilizationWindowSeconds: new(int32(3600))},
	}
	reportExternal(s, "queue?", "80")
	s.Create(set, hpa)
	s.Await(sized(set, 3), says(hpa, autoscalingv2.ScalingLimited, v1.ConditionTrue, "ScaleUpLimit"), says(hpa, autoscalingv2.AbleToScale, v1.ConditionTrue, "ReadyForNewScale"))
	reportExternal(s, "queue?", "1")
	s.Await(says(hpa, autoscalingv2.AbleToScale, v1.ConditionTrue, "ScaleDownStabilized"), sized(set, 3))
	scenario.Edit(s, hpa, func(hpa *autoscaler) {
		hpa.Spec.Behavior.ScaleDown.StabilizationWindowSeconds, hpa.Spec.Behavior.ScaleDown.SelectPolicy = new(int32(0)), new(autoscalingv2.DisabledPolicySelect)
	})
	s.Await(says(hpa, autoscalingv2.ScalingLimited, v1.ConditionTrue, "ScaleDownLimit"), sized(set, 3))
	scenario.Edit(s, hpa, func(hpa *autoscaler) {
		hpa.Spec.Behavior.ScaleDown.SelectPolicy = new(autoscalingv2.MaxChangePolicySelect)
	})
	s.Await(sized(set, 1))
}

func TestAutoscalerSaysWhyItCannotWork(t *testing.T) {
	s := withMetrics(t)
	set, hpa, rival := fixture.ReplicaSet("web", 1), autoscalerOf(10, cpu(utilization(50))), autoscalerOf(10, cpu(utilization(50)))
	useCPU(s, "1")
	s.Create(hpa)
	s.Await(says(hpa, autoscalingv2.AbleToScale, v1.ConditionFalse, "FailedGetScale"))
	s.Create(set)
	s.Await(says(hpa, autoscalingv2.ScalingActive, v1.ConditionFalse, "FailedGetResourceMetric"), scenario.Event(hpa, "FailedGetResourceMetric", "request"))
	rival.Name = "rival"
	s.Create(rival)
	s.Await(says(hpa, autoscalingv2.ScalingActive, v1.ConditionFalse, "AmbiguousSelector"), says(rival, autoscalingv2.ScalingActive, v1.ConditionFalse, "AmbiguousSelector"))
	s.Delete(rival)
	s.Await(says(hpa, autoscalingv2.ScalingActive, v1.ConditionFalse, "FailedGetResourceMetric"), sized(set, 1))
}

func TestAutoscalerScalesACustomResource(t *testing.T) {
	s := withMetrics(t)
	widget, hpa := newWidget(s, 1), autoscalerOf(10, external("queue"))
	hpa.Spec.ScaleTargetRef.APIVersion, hpa.Spec.ScaleTargetRef.Kind = widget.GetAPIVersion(), "Widget"
	reportExternal(s, "queue?", "30")
	s.Create(hpa)
	s.Await(scenario.Has(widget, "3 replicas", func(widget *unstructured.Unstructured) bool {
		replicas, _, _ := unstructured.NestedInt64(widget.Object, "spec", "replicas")
		return replicas == 3
	}))
}
