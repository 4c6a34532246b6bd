package cluster

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// Cached objects never change, so what repeats among them need be held only once.

// sharing is what the caches of a process have in common.
type sharing struct {
	pods      *podCompactor
	templates *pool[template]
}

func newSharing() sharing { return sharing{pods: newPodCompactor(), templates: newPool[template]()} }

// template is the spec of a Deployment and of its current ReplicaSet.
type template struct {
	spec v1.PodSpec
	// The spec points here, so each copy of it keeps the template in its pool.
	securityContext v1.PodSecurityContext
}

func (s sharing) shareTemplate(spec *v1.PodSpec) {
	if spec.SecurityContext == nil { // the server always sets one
		return
	}
	*spec = s.templates.get(spec, func() *template {
		t := &template{spec: *spec, securityContext: *spec.SecurityContext}
		t.spec.SecurityContext = &t.securityContext
		return t
	}).spec
}

// repeats hands out one pointer for each value.
type repeats[T comparable] map[T]*T

func (r repeats[T]) share(p **T) {
	switch {
	case *p == nil:
	case r[**p] == nil:
		r[**p] = *p
	default:
		*p = r[**p]
	}
}

func shareTarget(target, first *v1.ObjectReference) {
	if target != nil && first != nil && target.Kind == first.Kind && target.Namespace == first.Namespace {
		target.Kind, target.Namespace = first.Kind, first.Namespace
	}
}

// Both of these also drop the room that decoding left at the end of a list.

func shareWithinSlice(slice *discoveryv1.EndpointSlice) {
	slice.Endpoints = slices.Clone(slice.Endpoints)
	conditions, zones := repeats[bool]{}, repeats[string]{}
	for i := range slice.Endpoints {
		e := &slice.Endpoints[i]
		conditions.share(&e.Conditions.Ready)
		conditions.share(&e.Conditions.Serving)
		conditions.share(&e.Conditions.Terminating)
		zones.share(&e.Zone)
		shareTarget(e.TargetRef, slice.Endpoints[0].TargetRef)
	}
}

func shareWithinEndpoints(endpoints *v1.Endpoints) {
	for i := range endpoints.Subsets {
		addresses := slices.Clone(endpoints.Subsets[i].Addresses)
		for _, address := range addresses {
			shareTarget(address.TargetRef, addresses[0].TargetRef)
		}
		endpoints.Subsets[i].Addresses = addresses
	}
}
