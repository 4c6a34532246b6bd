package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/internal/objects/jobstate"
)

// What follows reads the leader's own findings, which a step with our rights and no memory cannot repeat.

func (e *examination) job(job *batchv1.Job) {
	switch end, manager := jobstate.End(job), ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName); {
	case end != nil && end.Type == batchv1.JobFailed:
		e.add(obstacle{final: true, Result: engine.Waiting(nil, "it has failed: %s: %s", end.Reason, end.Message).Suggests("read its pods' logs, then make the Job again")})
	case end == nil && manager != batchv1.JobControllerName:
		e.add(obstacle{Result: engine.Waiting(nil, "it is managed by %s", manager).Suggests("ask that controller")})
	}
}

func (e *examination) migration(m *migrationv1.StorageVersionMigration) {
	if c := meta.FindStatusCondition(m.Status.Conditions, string(migrationv1.MigrationFailed)); c != nil && c.Status == metav1.ConditionTrue {
		e.add(obstacle{final: true, Result: engine.Waiting(nil, "it has failed: %s", c.Message).Suggests("keep the old keys and versions until a new migration has succeeded")})
	}
}

func (e *examination) budget(ctx context.Context, b *budget) {
	switch {
	case e.report.deleted:
	case b.Spec.Selector == nil:
		e.add(obstacle{Result: engine.Waiting(nil, "it protects nothing: it has no selector").Needs("give it a selector, or delete it")})
	case len(e.selected(ctx, b.Namespace, b.Spec.Selector)) == 0 && !e.partial:
		e.add(obstacle{Result: engine.Waiting(nil, "it protects nothing: no pod matches its selector %s", metav1.FormatLabelSelector(b.Spec.Selector)).
			Needs("correct the selector, or delete the budget")})
	}
}

func (e *examination) signingRequest(request *certificatesv1.CertificateSigningRequest) {
	var approval *certificatesv1.CertificateSigningRequestCondition
	for _, c := range request.Status.Conditions {
		switch c.Type {
		case certificatesv1.CertificateDenied, certificatesv1.CertificateFailed:
			e.add(obstacle{final: true, Result: engine.Waiting(nil, "it is marked %s: %s", c.Type, cmp.Or(c.Message, c.Reason)).Suggests("remove that cause, and make a new request")})
			return
		case certificatesv1.CertificateApproved:
			approval = &c
		}
	}
	approve := "check who asks and for which names, then " + kubectl("certificate approve", "csr", request)
	switch signer := request.Spec.SignerName; {
	case len(request.Status.Certificate) > 0:
	case approval != nil:
		e.add(obstacle{since: approval.LastUpdateTime.Time, Result: engine.Waiting(nil, "it is approved, but its signer %s has issued nothing", signer).Needs("check that this signer runs and has its key")})
	case signer == certificatesv1.KubeletServingSignerName:
		e.add(obstacle{Result: engine.Waiting(nil, "nobody has approved the serving certificate of %s, and no controller manager does; logs and exec may fail on that node", request.Spec.Username).
			Needs(approve)})
	default:
		e.add(obstacle{Result: engine.Waiting(nil, "nobody has approved this request of %s to %s", request.Spec.Username, signer).Needs(approve)})
	}
}

func (e *examination) deployment(d *appsv1.Deployment) {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Status == v1.ConditionFalse {
			e.add(obstacle{vague: true, Result: engine.Waiting(nil, "it makes no progress: %s", c.Message).Needs(kubectl("rollout undo", "deployment", d))})
		}
	}
}

func saysAny(message string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

// autoscaler takes the waits of our own step, which can tell what the condition's reason does not: that the pods are at fault.
// A user who may not read the metrics gets no such step. Then only the message tells, in our words or upstream's.
func (e *examination) autoscaler(ctx context.Context, hpa *autoscalingv2.HorizontalPodAutoscaler, waits []obstacle) {
	for _, c := range hpa.Status.Conditions {
		result := engine.Waiting(nil, "it cannot scale: %s: %s", c.Reason, c.Message)
		switch {
		case c.Type == autoscalingv2.ScalingLimited && c.Status == v1.ConditionTrue:
			result = engine.Note("it is at a limit: %s", c.Message)
		case c.Type == autoscalingv2.ScaledToZero && c.Status == v1.ConditionTrue:
			result = engine.Note("it has scaled its target to zero, and wakes it when a metric asks for that")
		case c.Type == autoscalingv2.ScalingLimited, c.Type == autoscalingv2.ScaledToZero, c.Status != v1.ConditionFalse:
			continue
		case c.Reason == "ScalingDisabled":
			result = result.Suggests("scale its target above zero")
		case strings.HasSuffix(c.Reason, "Metric") && len(waits) > 0 && waits[0].Stuck:
			result = result.Needs(waits[0].Remedy)
		case saysAny(c.Message, "set a request", "missing request"):
			result = result.Needs("give every container a request for that resource")
		case saysAny(c.Message, "has a sample", "has no pods", "did not receive metrics", "no pods returned"):
			result = result.Needs("see that its target has ready pods, and that the metrics cover them")
		case saysAny(c.Message, "metrics.k8s.io", "metrics API"):
			result.Reason = "it has no metrics: " + c.Message
			result = result.Needs("install or mend metrics-server, or the adapter for this metric; kubectl get apiservices shows whether it answers")
		default:
			result = result.Needs("correct its target or its metrics")
		}
		e.add(obstacle{Result: result, since: c.LastTransitionTime.Time})
	}
	if len(e.obstacles) == 0 {
		target := hpa.Spec.ScaleTargetRef
		e.relate(ctx, &v1.ObjectReference{APIVersion: target.APIVersion, Kind: target.Kind, Namespace: hpa.Namespace, Name: target.Name})
	}
}

func (e *examination) claim(ctx context.Context, claim *v1.PersistentVolumeClaim) {
	if claim.Status.Phase == v1.ClaimBound {
		e.relate(ctx, &v1.ObjectReference{Kind: "PersistentVolume", Name: claim.Spec.VolumeName})
		return
	}
	if !metav1.HasAnnotation(claim.ObjectMeta, volumehelpers.AnnStorageProvisioner) {
		return // no provisioner has been asked, so the binder's step says it all
	}
	failure := func(event *v1.Event) bool {
		return event.Reason == "ProvisioningFailed" && !e.outdated(ctx, claim, event)
	}
	if event := e.latestWarningThat(ctx, failure); event != nil {
		e.add(obstacle{Result: engine.Waiting(nil, "its provisioner fails: %s", event.Message).Needs("remove the cause that the provisioner names")})
	}
}

// outdated is true of the binder's warnings from before it asked a provisioner, such as that the class was missing.
func (e *examination) outdated(ctx context.Context, claim *v1.PersistentVolumeClaim, event *v1.Event) bool {
	fromBinder := event.Source.Component == "persistentvolume-controller"
	if !fromBinder || !strings.HasPrefix(claim.Annotations[volumehelpers.AnnStorageProvisioner], "kubernetes.io/") {
		return fromBinder
	}
	// The binder is the provisioner too, so only the time tells.
	class, _ := e.follow(ctx, &v1.ObjectReference{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass", Name: volumehelpers.GetPersistentVolumeClaimClass(claim)})
	return class != nil && event.LastTimestamp.Time.Before(class.GetCreationTimestamp().Time)
}
