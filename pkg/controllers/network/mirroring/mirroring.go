// Package mirroring copies the hand-written Endpoints of Services without a selector into EndpointSlices.
package mirroring

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/network/internal/slicepack"
)

const (
	managerName = "endpointslicemirroring-controller.k8s.io"
	// leaderAnnotation marks Endpoints that serve as a lock, and change all the time.
	leaderAnnotation = "control-plane.alpha.kubernetes.io/leader"
)

// Config holds the controller's settings.
type Config struct {
	Workers      int
	BatchPeriod  time.Duration
	MaxPerSubset int
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "endpointslice-mirroring-controller", Alias: "endpointslicemirroring", Account: "endpointslicemirroring-controller",
	Component: "endpoint-slice-mirroring-controller", Manual: "allocation",
})

func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	r := reconciler{Config: cfg, cluster: c, services: cluster.Of[*v1.Service](c), endpoints: cluster.Of[*v1.Endpoints](c), slices: cluster.Of[*discoveryv1.EndpointSlice](c)}
	r.mirrors = r.slices.MetadataIndex(mirrorOf)
	return engine.NewKeyed(c, engine.KeySpec[cluster.Key]{
		Name: "endpoint_slice_mirroring", Workers: cfg.Workers, Reconcile: r.reconcile,
		Watches: []engine.Watch{
			engine.Delayed(cfg.BatchPeriod, engine.Map(r.endpoints.FromNow(), func(e *v1.Endpoints) []cluster.Key {
				service, _ := r.services.Get(cluster.KeyOf(e))
				return keyIfMirrored(service)
			})),
			engine.Map(r.services, keyIfMirrored), engine.Map(r.slices.MetadataSource(), mirrorOf),
		},
	})
}

type reconciler struct {
	Config
	cluster   *cluster.Cluster
	services  cluster.Resource[*v1.Service]
	endpoints cluster.Resource[*v1.Endpoints]
	slices    cluster.Resource[*discoveryv1.EndpointSlice]
	mirrors   cluster.Index[*discoveryv1.EndpointSlice]
}

func keyIfMirrored(service *v1.Service) []cluster.Key {
	if service == nil || len(service.Spec.Selector) > 0 {
		return nil
	}
	return []cluster.Key{cluster.KeyOf(service)}
}

// mirrored takes nil for what does not exist.
func mirrored(service *v1.Service, endpoints *v1.Endpoints) bool {
	return endpoints != nil && keyIfMirrored(service) != nil && endpoints.DeletionTimestamp == nil &&
		endpoints.Labels[discoveryv1.LabelSkipMirror] != "true" && !metav1.HasAnnotation(endpoints.ObjectMeta, leaderAnnotation)
}

func mirrorOf(slice cluster.Object) []cluster.Key {
	ours := slice.GetLabels()[discoveryv1.LabelManagedBy] == managerName && slice.GetDeletionTimestamp() == nil
	return cluster.KeyIf(ours, cluster.Key{Namespace: slice.GetNamespace(), Name: slice.GetLabels()[discoveryv1.LabelServiceName]})
}

func (r reconciler) reconcile(ctx context.Context, key cluster.Key) engine.Result {
	existing := r.mirrors.Get(key)
	service, _ := r.services.Get(key)
	endpoints, _ := r.endpoints.Get(key)
	if !mirrored(service, endpoints) {
		_, err := engine.Each(ctx, existing, func(slice *discoveryv1.EndpointSlice) error {
			return r.slices.Delete(ctx, slice, cluster.EndpointsChanged.ByNamed("Endpoints", key))
		})
		return engine.DoneOrFailed(err)
	}

	cluster.Reconciling(ctx, endpoints)
	groups, skipped := groupsOf(endpoints, r.MaxPerSubset)
	labels := map[string]string{}
	maps.Copy(labels, endpoints.Labels)
	labels[discoveryv1.LabelServiceName], labels[discoveryv1.LabelManagedBy] = key.Name, managerName
	annotations := maps.Clone(endpoints.Annotations)
	delete(annotations, v1.EndpointsLastChangeTriggerTime)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	writes := slicepack.Pack(existing, slicepack.Desired{
		Namespace: key.Namespace, Owner: cluster.ControllerRef(endpoints), Labels: labels, Groups: groups, MaxPerSlice: r.MaxPerSubset,
	}).Writes
	for _, slice := range existing {
		if !maps.Equal(slice.Annotations, annotations) && !slices.ContainsFunc(writes, func(w slicepack.Write) bool { return w.Old == slice }) {
			writes = append(writes, slicepack.Write{Old: slice, New: slice.DeepCopy()})
		}
	}
	if skipped > 0 && len(writes) > 0 {
		r.cluster.Warningf(ctx, endpoints, "TooManyAddressesToMirror", "%d addresses are left out; at most %d of a subset are mirrored", skipped, r.MaxPerSubset)
	}
	_, err := engine.Each(ctx, writes, func(w slicepack.Write) error {
		return w.Apply(ctx, r.slices, endpoints, func(meta *metav1.ObjectMeta) { meta.Annotations = maps.Clone(annotations) })
	})
	if apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return engine.Done()
	}
	return engine.DoneOrFailed(err)
}
