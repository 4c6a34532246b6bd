// Package endpoints keeps the Endpoints of each Service that has a selector.
package endpoints

import (
	"context"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/network/internal/backends"
)

const (
	managedByLabel = "endpoints.kubernetes.io/managed-by"
	managerName    = "endpoint-controller"
)

// Config holds the controller's settings.
type Config struct {
	Workers int
	// BatchPeriod is how long pod changes are gathered.
	BatchPeriod time.Duration
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "endpoints-controller", Alias: "endpoint", Account: "endpoint-controller", Manual: "services",
})

func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	r := reconciler{cluster: c, services: cluster.Of[*v1.Service](c), endpoints: cluster.Of[*v1.Endpoints](c), backends: backends.New(c)}
	return engine.New(c, engine.Spec[*v1.Service]{
		Name: "endpoint", For: r.services, Only: backends.Selects, Workers: cfg.Workers,
		Watches: []engine.Watch{
			r.backends.Watch(cfg.BatchPeriod),
			engine.Map(r.endpoints.MetadataSource(), func(e cluster.Object) []cluster.Key { return []cluster.Key{cluster.KeyOf(e)} }),
		},
		Reconcile: r.reconcile, Gone: r.deleteLeftover,
	})
}

type reconciler struct {
	cluster   *cluster.Cluster
	services  cluster.Resource[*v1.Service]
	endpoints cluster.Resource[*v1.Endpoints]
	backends  backends.Relation
}

func (r reconciler) reconcile(ctx context.Context, service *v1.Service) engine.Result {
	pods := r.backends.Pods(service)
	subsets, truncated := subsetsOf(service, pods)
	labels := backends.Labels(service)
	labels[managedByLabel] = managerName

	current, exists := r.endpoints.Get(cluster.KeyOf(service))
	if !exists {
		current = &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
	}
	_, marked := current.Annotations[v1.EndpointsOverCapacity]
	if exists && marked == truncated && maps.Equal(current.Labels, labels) && sameSubsets(current.Subsets, subsets) {
		return engine.Done()
	}
	trigger := backends.TriggerTime(service, !exists, changedPods(current.Subsets, subsets, pods))
	edit := func(e *v1.Endpoints) {
		e.Labels, e.Subsets = labels, subsets
		backends.Stamp(&e.ObjectMeta, trigger)
		if delete(e.Annotations, v1.EndpointsOverCapacity); truncated {
			metav1.SetMetaDataAnnotation(&e.ObjectMeta, v1.EndpointsOverCapacity, "truncated")
		}
	}

	var err error
	reason := "FailedToUpdateEndpoint"
	if exists {
		err = engine.Coalesce(ctx, engine.Soon.If(maps.Equal(current.Labels, labels) && onlyGains(current.Subsets, subsets)), func() error {
			return r.endpoints.Update(ctx, current, edit)
		})
	} else {
		edit(current)
		reason = "FailedToCreateEndpoint"
		_, err = r.endpoints.Create(ctx, current)
	}
	switch {
	case err == nil:
		return engine.Done()
	case apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause):
		return engine.Waiting(nil, "the namespace is being deleted")
	case !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !cluster.Interrupted(err):
		r.cluster.Warningf(ctx, service, reason, "Cannot write the Endpoints: %v", err)
	}
	return engine.Failed(fmt.Errorf("write the Endpoints: %w", err))
}

// deleteLeftover deletes Endpoints of ours whose Service is gone. The API server
// deletes them with the Service, but a write of ours may come after that.
func (r reconciler) deleteLeftover(ctx context.Context, key cluster.Key) engine.Result {
	leftover, found := r.endpoints.Get(key)
	if _, hasService := r.services.Get(key); hasService || !found || leftover.Labels[managedByLabel] != managerName || leftover.DeletionTimestamp != nil {
		return engine.Done()
	}
	if err := r.services.Confirm(ctx, key, "that the Service is gone", func(_ *v1.Service, found bool) bool { return !found }); err != nil {
		return engine.Failed(err)
	}
	return engine.DoneOrFailed(r.endpoints.Delete(ctx, leftover, cluster.ServiceGone.ByNamed("Service", key), cluster.IfUnchanged))
}
