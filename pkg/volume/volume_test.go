package volume

import (
	"errors"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

type prefixPlugin string

func (p prefixPlugin) Name() string            { return "plugin-" + string(p) }
func (p prefixPlugin) Supports(spec Spec) bool { return strings.HasPrefix(spec.Name(), string(p)) }

func TestExactlyOnePluginMustClaimAVolume(t *testing.T) {
	set := Set{prefixPlugin("a"), prefixPlugin("ab")}
	named := func(name string) Spec { return Spec{Inline: &v1.Volume{Name: name}} }
	if plugin, err := set.For(named("ax")); err != nil || plugin != set[0] {
		t.Errorf("one claimant: got %v, %v", plugin, err)
	}
	if _, err := set.For(named("x")); !errors.Is(err, ErrNoPlugin) {
		t.Errorf("no claimant: got %v", err)
	}
	if plugin, err := set.For(named("abc")); plugin != nil || err == nil || !strings.Contains(err.Error(), "plugin-a and plugin-ab") {
		t.Errorf("two claimants: got %v, %v", plugin, err)
	}
}

func TestNoDiskConflict(t *testing.T) {
	pd := func(name string, readOnly bool) v1.VolumeSource {
		return v1.VolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: name, ReadOnly: readOnly}}
	}
	ebs := func(id string, readOnly bool) v1.VolumeSource {
		return v1.VolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: id, ReadOnly: readOnly}}
	}
	iscsi := func(iqn string, readOnly bool) v1.VolumeSource {
		return v1.VolumeSource{ISCSI: &v1.ISCSIVolumeSource{IQN: iqn, ReadOnly: readOnly}}
	}
	rbd := func(pool, image string, readOnly bool, monitors ...string) v1.VolumeSource {
		return v1.VolumeSource{RBD: &v1.RBDVolumeSource{RBDPool: pool, RBDImage: image, ReadOnly: readOnly, CephMonitors: monitors}}
	}
	for name, test := range map[string]struct {
		a, b v1.VolumeSource
		want bool
	}{
		"PD, both read":         {pd("a", true), pd("a", true), true},
		"PD, one writes":        {pd("a", true), pd("a", false), false},
		"two PDs":               {pd("a", false), pd("b", false), true},
		"EBS, both read":        {ebs("a", true), ebs("a", true), false},
		"two EBS volumes":       {ebs("a", false), ebs("b", false), true},
		"two kinds, one name":   {ebs("a", false), pd("a", false), true},
		"iSCSI, both read":      {iscsi("a", true), iscsi("a", true), true},
		"iSCSI, one writes":     {iscsi("a", true), iscsi("a", false), false},
		"two iSCSI targets":     {iscsi("a", false), iscsi("b", false), true},
		"RBD, both read":        {rbd("p", "a", true, "m"), rbd("p", "a", true, "m"), true},
		"RBD, a shared monitor": {rbd("p", "a", true, "m", "n"), rbd("p", "a", false, "n", "o"), false},
		"RBD, default pool":     {rbd("", "a", false, "m"), rbd("rbd", "a", false, "m"), false},
		"RBD, two clusters":     {rbd("p", "a", false, "m"), rbd("p", "a", false, "n"), true},
		"RBD, two pools":        {rbd("p", "a", false, "m"), rbd("q", "a", false, "m"), true},
		"RBD, two images":       {rbd("p", "a", false, "m"), rbd("p", "b", false, "m"), true},
	} {
		a, b := []v1.Volume{{}, {VolumeSource: test.a}}, []v1.Volume{{VolumeSource: test.b}, {}}
		if NoDiskConflict(a, b) != test.want || NoDiskConflict(b, a) != test.want {
			t.Errorf("%s: want %v both ways", name, test.want)
		}
	}
}
