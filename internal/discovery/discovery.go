// Package discovery finds out which resources the server has, as CRDs and
// aggregated APIs come and go.
package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/trimtab/controller-manager/internal/cluster"
)

const timeout = 30 * time.Second

// Resource is a resource in its preferred version.
type Resource struct {
	cluster.API
	Verbs []string
}

// Supports reports whether the resource has all the verbs.
func (r Resource) Supports(verbs ...string) bool {
	return !slices.ContainsFunc(verbs, func(verb string) bool { return !slices.Contains(r.Verbs, verb) })
}

// Lasting returns the resources whose objects are worth watching: they can be
// watched and deleted, and are not events, which are many and expire by themselves.
func Lasting(resources []Resource) (apis []cluster.API) {
	for _, r := range resources {
		if r.Supports("list", "watch", "delete") && (r.Kind != "Event" || r.Group != "" && r.Group != "events.k8s.io") {
			apis = append(apis, r.API)
		}
	}
	return apis
}

// Served is what the server said that it has.
type Served struct {
	Resources []Resource // sorted
	// Failed are the APIs that did not answer. Their resources are unknown, not absent.
	Failed map[schema.GroupVersion]error
}

// Ask asks the server now.
func Ask(ctx context.Context, c *cluster.Cluster) (Served, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(c.Client())
	if err != nil {
		return Served{}, fmt.Errorf("set up discovery: %w", err)
	}
	var served Served
	lists, err := client.ServerPreferredResourcesWithContext(ctx)
	if partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		served.Failed = partial.Groups
	} else if err != nil {
		return Served{}, fmt.Errorf("discover the server's resources: %w", err)
	}
	for _, list := range lists {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue // client-go made the string from a parsed one
		}
		for _, r := range list.APIResources {
			api := cluster.API{GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced}
			served.Resources = append(served.Resources, Resource{API: api, Verbs: r.Verbs})
		}
	}
	slices.SortFunc(served.Resources, func(a, b Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	return served, nil
}
