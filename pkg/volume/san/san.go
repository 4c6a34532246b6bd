// Package san holds the plugins for iSCSI and Fibre Channel. The kubelet
// connects such volumes itself, but only once its node's status lists them:
// that is what keeps a single-node volume on one node.
package san

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/pkg/volume"
)

// ISCSI returns the plugin for iSCSI volumes.
func ISCSI() volume.Attacher { return plugin{name: "kubernetes.io/iscsi", address: iscsiAddress} }

// FibreChannel returns the plugin for Fibre Channel volumes.
func FibreChannel() volume.Attacher { return plugin{name: "kubernetes.io/fc", address: fcAddress} }

type plugin struct {
	name string
	// address is empty for a volume of another kind.
	address func(volume.Spec) string
}

func iscsiAddress(spec volume.Spec) string {
	switch {
	case spec.Persistent != nil && spec.Persistent.Spec.ISCSI != nil:
		s := spec.Persistent.Spec.ISCSI
		return fmt.Sprintf("%s:%s:%d", s.TargetPortal, s.IQN, s.Lun)
	case spec.Inline != nil && spec.Inline.ISCSI != nil:
		s := spec.Inline.ISCSI
		return fmt.Sprintf("%s:%s:%d", s.TargetPortal, s.IQN, s.Lun)
	default:
		return ""
	}
}

func fcAddress(spec volume.Spec) string {
	var s *v1.FCVolumeSource
	if spec.Persistent != nil {
		s = spec.Persistent.Spec.FC
	} else {
		s = spec.Inline.FC
	}
	switch {
	case s == nil:
		return ""
	case len(s.TargetWWNs) > 0 && s.Lun != nil:
		return fmt.Sprintf("%v:%d", s.TargetWWNs, *s.Lun)
	default:
		return fmt.Sprint(s.WWIDs)
	}
}

func (p plugin) Name() string                   { return p.name }
func (p plugin) Supports(spec volume.Spec) bool { return p.address(spec) != "" }
func (p plugin) Owns(id volume.ID) bool         { return strings.HasPrefix(string(id), p.name+"/") }

func (p plugin) Identify(spec volume.Spec) (volume.ID, error) {
	return volume.ID(p.name + "/" + p.address(spec)), nil
}

func (plugin) NeedsAttach(context.Context, volume.Spec) (bool, error)              { return true, nil }
func (plugin) Attach(context.Context, volume.Spec, types.NodeName) (string, error) { return "", nil }
func (plugin) Detach(context.Context, volume.ID, types.NodeName) error             { return nil }
