package revisions

import (
	"encoding/json"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
)

type patch[T any] struct {
	Spec struct {
		Template T `json:"template"`
	} `json:"spec"`
}

// encode returns the template as a strategic merge patch. Upstream compares
// these bytes, so they take its way, through a generic map with sorted keys.
func encode(template *v1.PodTemplateSpec) ([]byte, error) {
	typed, err := json.Marshal(template)
	if err != nil {
		return nil, err
	}
	var p patch[map[string]any]
	if err := json.Unmarshal(typed, &p.Spec.Template); err != nil {
		return nil, err
	}
	p.Spec.Template["$patch"] = "replace"
	return json.Marshal(p)
}

// Template returns the pod template that the revision holds.
func Template(revision *appsv1.ControllerRevision) (*v1.PodTemplateSpec, error) {
	var p patch[v1.PodTemplateSpec]
	if err := json.Unmarshal(revision.Data.Raw, &p); err != nil {
		return nil, fmt.Errorf("read revision %s: %w", revision.Name, err)
	}
	return &p.Spec.Template, nil
}
