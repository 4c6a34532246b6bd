// Package flexvolume is the plugin for FlexVolume drivers: executables that are
// looked up at each use, so they may come, change and go while the manager runs.
package flexvolume

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/pkg/volume"
)

// reserved are the attachable plugins that are, or once were, built into
// Kubernetes. A FlexVolume's ID starts with just its driver's name, so these are no driver's.
var reserved = []string{"csi", "iscsi", "fc", "rbd", "aws-ebs", "gce-pd", "cinder", "azure-disk", "vsphere-volume", "portworx-volume"}

// New returns the plugin for the drivers in dir. A call that outlasts timeout is killed.
func New(dir string, timeout time.Duration) volume.Attacher {
	return &plugin{dir: dir, timeout: timeout, drivers: map[string]*driver{}}
}

func (*plugin) Name() string { return "kubernetes.io/flexvolume" }

func (*plugin) Supports(spec volume.Spec) bool { return sourceOf(spec) != nil }

func (p *plugin) Identify(spec volume.Spec) (volume.ID, error) {
	id := volume.ID(sourceOf(spec).Driver + "/" + spec.Name())
	if !p.Owns(id) {
		return "", fmt.Errorf("volume %s: %q is a built-in plugin, not a FlexVolume driver", spec.Name(), sourceOf(spec).Driver)
	}
	return id, nil
}

func (*plugin) Owns(id volume.ID) bool {
	return strings.Contains(string(id), "/") &&
		!slices.ContainsFunc(reserved, func(name string) bool { return strings.HasPrefix(string(id), "kubernetes.io/"+name+"/") })
}

func (p *plugin) NeedsAttach(ctx context.Context, spec volume.Spec) (bool, error) {
	d, err := p.load(ctx, sourceOf(spec).Driver)
	return err == nil && d.attaches, err
}

func (p *plugin) Attach(ctx context.Context, spec volume.Spec, node types.NodeName) (string, error) {
	answer, err := p.call(ctx, sourceOf(spec).Driver, "attach", options(spec), string(node))
	return answer.Device, err
}

func (p *plugin) Attached(ctx context.Context, spec volume.Spec, node types.NodeName) (bool, error) {
	answer, err := p.call(ctx, sourceOf(spec).Driver, "isattached", options(spec), string(node))
	return answer.Attached || answer.Status == notSupported, err
}

func (p *plugin) Detach(ctx context.Context, id volume.ID, node types.NodeName) error {
	rest := string(id)
	i := strings.LastIndex(rest, "/")
	if i < 0 {
		return fmt.Errorf("%s names no driver and volume", id)
	}
	_, err := p.call(ctx, rest[:i], "detach", rest[i+1:], string(node))
	return err
}

func (p *plugin) Expand(ctx context.Context, pv *v1.PersistentVolume, size resource.Quantity) (volume.Expansion, error) {
	d, err := p.load(ctx, pv.Spec.FlexVolume.Driver)
	if err != nil {
		return volume.Expansion{}, err
	}
	// The mount path is empty, since nothing is mounted on this host.
	_, err = d.call(ctx, "expandvolume", options(volume.Spec{Persistent: pv}), "",
		strconv.FormatInt(size.Value(), 10), strconv.FormatInt(pv.Spec.Capacity.Storage().Value(), 10))
	return volume.Expansion{Size: size, OnNode: d.resizesOnNode}, err
}

func (p *plugin) call(ctx context.Context, name, verb string, args ...string) (reply, error) {
	d, err := p.load(ctx, name)
	if err != nil {
		return reply{}, err
	}
	if !d.attaches {
		return reply{Status: notSupported}, nil
	}
	return d.call(ctx, verb, args...)
}

func sourceOf(spec volume.Spec) *v1.FlexVolumeSource {
	if spec.Persistent == nil {
		return spec.Inline.FlexVolume
	}
	s := spec.Persistent.Spec.FlexVolume
	if s == nil {
		return nil
	}
	return &v1.FlexVolumeSource{Driver: s.Driver, FSType: s.FSType, ReadOnly: s.ReadOnly, Options: s.Options}
}

// options returns the JSON argument that describes the volume to its driver.
func options(spec volume.Spec) string {
	source := sourceOf(spec)
	all := map[string]string{"kubernetes.io/fsType": source.FSType, "kubernetes.io/readwrite": "rw", "kubernetes.io/pvOrVolumeName": spec.Name()}
	if source.ReadOnly {
		all["kubernetes.io/readwrite"] = "ro"
	}
	maps.Copy(all, source.Options)
	text, _ := json.Marshal(all) // a map of strings always encodes
	return string(text)
}
