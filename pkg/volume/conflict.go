package volume

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// NoDiskConflict reports whether two pods with these inline volumes may run on
// one node. They may share a GCE PD, iSCSI or RBD volume only if both mount it
// read-only, and never an EBS volume.
func NoDiskConflict(one, other []v1.Volume) bool {
	for i := range one {
		for j := range other {
			if conflict(&one[i].VolumeSource, &other[j].VolumeSource) {
				return false
			}
		}
	}
	return true
}

func conflict(a, b *v1.VolumeSource) bool {
	switch {
	case a.AWSElasticBlockStore != nil && b.AWSElasticBlockStore != nil:
		return a.AWSElasticBlockStore.VolumeID == b.AWSElasticBlockStore.VolumeID
	case a.GCEPersistentDisk != nil && b.GCEPersistentDisk != nil:
		x, y := a.GCEPersistentDisk, b.GCEPersistentDisk
		return x.PDName == y.PDName && (!x.ReadOnly || !y.ReadOnly)
	case a.ISCSI != nil && b.ISCSI != nil:
		// The scheduler goes by the target alone, whatever the portal and LUN.
		return a.ISCSI.IQN == b.ISCSI.IQN && (!a.ISCSI.ReadOnly || !b.ISCSI.ReadOnly)
	case a.RBD != nil && b.RBD != nil:
		x, y := a.RBD, b.RBD
		sameCluster := slices.ContainsFunc(x.CephMonitors, func(m string) bool { return slices.Contains(y.CephMonitors, m) })
		return sameCluster && cmp.Or(x.RBDPool, "rbd") == cmp.Or(y.RBDPool, "rbd") && x.RBDImage == y.RBDImage && (!x.ReadOnly || !y.ReadOnly)
	default:
		return false
	}
}
