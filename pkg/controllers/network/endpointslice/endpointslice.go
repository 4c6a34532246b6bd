// Package endpointslice keeps the EndpointSlices of each Service that has a selector.
package endpointslice

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/internal/engine"
	"github.com/trimtab/controller-manager/pkg/controllers/network/internal/backends"
	"github.com/trimtab/controller-manager/pkg/controllers/network/internal/slicepack"
)

const managerName = "endpointslice-controller.k8s.io"

// Config holds the controller's settings.
type Config struct {
	Workers int
	// BatchPeriod is how long pod changes are gathered.
	BatchPeriod          time.Duration
	MaxEndpointsPerSlice int
}

// Descriptor describes the controller.
var Descriptor = engine.Describe(declare, engine.Info{
	Name: "endpointslice-controller", Alias: "endpointslice",
	Account: "endpointslice-controller", Component: "endpoint-slice-controller", Inspectable: true, Manual: "services",
})

func declare(c *cluster.Cluster, cfg Config) engine.Controller {
	services := cluster.Of[*v1.Service](c)
	r := reconciler{
		cluster: c, pods: cluster.Pods(c), nodes: cluster.Of[*v1.Node](c), slices: cluster.Of[*discoveryv1.EndpointSlice](c), backends: backends.New(c),
		maxPerSlice: cfg.MaxEndpointsPerSlice, weights: &engine.Table[pool, int64]{}, metrics: newMetrics(c),
	}
	r.byService, r.balanced = r.slices.MetadataIndex(serviceOf), services.Where(balancesByCPU)
	return engine.New(c, engine.Spec[*v1.Service]{
		Name: "endpoint_slice", For: services, Only: backends.Selects, Workers: cfg.Workers,
		Watches:   []engine.Watch{r.backends.Watch(cfg.BatchPeriod), engine.Map(r.slices.MetadataSource(), serviceOf), engine.Derive(r.weights, r.nodes, r.affectedByNode)},
		Reconcile: r.reconcile, Explain: r.backends.Explain,
		Gone: func(_ context.Context, key cluster.Key) engine.Result {
			r.metrics.count(key, tally{}) // its slices are the garbage collector's
			return engine.Done()
		},
	})
}

type reconciler struct {
	cluster     *cluster.Cluster
	pods        cluster.PodView
	nodes       cluster.Resource[*v1.Node]
	slices      cluster.Resource[*discoveryv1.EndpointSlice]
	byService   cluster.Index[*discoveryv1.EndpointSlice]
	balanced    cluster.Subset[*v1.Service]
	backends    backends.Relation
	weights     *engine.Table[pool, int64]
	maxPerSlice int
	metrics     *metrics
}

// serviceOf returns nothing for a slice that someone else manages, or that is on its way out.
func serviceOf(slice cluster.Object) []cluster.Key {
	name, manager := slice.GetLabels()[discoveryv1.LabelServiceName], slice.GetLabels()[discoveryv1.LabelManagedBy]
	return cluster.KeyIf(name != "" && manager == managerName && slice.GetDeletionTimestamp() == nil, cluster.Key{Namespace: slice.GetNamespace(), Name: name})
}

func (r reconciler) affectedByNode(weights map[pool]int64, change cluster.Change[*v1.Node]) (keys []cluster.Key) {
	old, node := change.Old, change.New
	if reweigh(weights, change) && !change.Initial {
		keys = cluster.Keys(r.balanced.All())
	}
	if change.Initial || old != nil && node != nil && old.Labels[v1.LabelTopologyZone] == node.Labels[v1.LabelTopologyZone] {
		return keys
	}
	for _, pod := range r.pods.OnNode(types.NodeName(cmp.Or(node, old).Name)) {
		keys = append(keys, r.backends.Services(pod)...)
	}
	return keys
}

func (r reconciler) reconcile(ctx context.Context, service *v1.Service) engine.Result {
	existing := r.byService.Get(cluster.KeyOf(service))
	groups, homeless := groupsOf(service, r.backends.Pods(service), r.nodes.Named)
	r.hint(ctx, service, groups, existing)
	plan := slicepack.Pack(existing, desired(service, groups, r.maxPerSlice))
	if service.DeletionTimestamp != nil {
		// The garbage collector would only have to delete it again.
		plan.Writes = slices.DeleteFunc(plan.Writes, func(w slicepack.Write) bool { return w.Old == nil })
	}

	var err error
	if len(plan.Writes) == 0 {
		r.metrics.synced(service, groups, plan, nil)
	} else {
		err = engine.Coalesce(ctx, engine.Soon.If(!plan.MovesTraffic()), func() error {
			err := r.write(ctx, service, plan, len(existing) == 0)
			r.metrics.synced(service, groups, plan, err)
			return err
		})
	}
	switch {
	case apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause):
		return engine.Waiting(nil, "the namespace is being deleted")
	case stale(err):
		return engine.Failed(err)
	case err != nil:
		r.cluster.Warningf(ctx, service, "FailedToUpdateEndpointSlices", "Cannot write the EndpointSlices: %v", err)
		return engine.Failed(err)
	case homeless != nil:
		return engine.Waiting(homeless, "pod %s is left out, because its node %q does not exist", homeless.Name, homeless.NodeName)
	default:
		return engine.Done()
	}
}

func stale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || errors.Is(err, cluster.ErrStale)
}

func (r reconciler) write(ctx context.Context, service *v1.Service, plan slicepack.Plan, first bool) error {
	var changed []*cluster.Pod
	for _, endpoint := range plan.Changed {
		if pod, found := r.pods.Get(cluster.Key{Namespace: service.Namespace, Name: endpoint.TargetRef.Name}); found {
			changed = append(changed, pod)
		}
	}
	trigger := backends.TriggerTime(service, first, changed)
	_, err := engine.Each(ctx, plan.Writes, func(w slicepack.Write) error {
		err := w.Apply(ctx, r.slices, service, func(meta *metav1.ObjectMeta) { backends.Stamp(meta, trigger) })
		if err == nil {
			r.metrics.changes.WithLabelValues(w.Operation()).Inc()
		}
		return err
	})
	return err
}

// announced holds, for each address type, why it last had no hints: "" if it had them.
type announced map[discoveryv1.AddressType]string

var announcedMemory = engine.NewMemory[announced]()

// hint gives the endpoints their hints. The annotation goes before the field.
func (r reconciler) hint(ctx context.Context, service *v1.Service, groups []slicepack.Group, existing []*discoveryv1.EndpointSlice) {
	last, next := announcedMemory.Of(ctx), announced(nil)
	if balancesByCPU(service) {
		next = announced{}
		shares, obstacle := zoneShares(r.weights.All())
		for _, addressType := range addressTypes(service) {
			if next[addressType] = obstacle; obstacle == "" {
				next[addressType] = balance(readyEndpoints(groups, addressType), hintedZones(existing), shares)
			}
		}
	} else {
		hintOwnPlace(groups, trafficDistribution(service))
	}
	for addressType, obstacle := range next {
		switch before, known := (*last)[addressType]; {
		case known && before == obstacle:
		case obstacle == "":
			r.cluster.Eventf(ctx, service, "TopologyAwareHintsEnabled", "%s endpoints have zone hints", addressType)
		default:
			r.cluster.Warningf(ctx, service, "TopologyAwareHintsDisabled", "%s endpoints have no zone hints: %s", addressType, obstacle)
		}
	}
	if next == nil && *last != nil {
		r.cluster.Warningf(ctx, service, "TopologyAwareHintsDisabled", "The Service no longer sets %s to Auto", v1.AnnotationTopologyMode)
	}
	*last = next
}
