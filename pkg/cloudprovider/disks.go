package cloudprovider

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
)

// ErrZoneFull means that a disk cannot be made in the zone now, but might in another.
var ErrZoneFull = errors.New("the zone has no room")

// DiskDriver names the CSI driver whose controller half a provider is.
type DiskDriver struct {
	Name string
	// ZoneKeys are the labels by which nodes and classes give a zone. Volumes get the first.
	ZoneKeys []string
}

// DiskPlan is what a StorageClass's parameters mean outside the cloud.
type DiskPlan struct {
	// Attributes are for the driver's node plugin.
	Attributes map[string]string
	// Zones is in how many zones a disk lies. Zero leaves that to the provider, and ignores topology.
	Zones int
}

// DiskRequest asks for a new disk.
type DiskRequest struct {
	// Name is the volume's, and the same in every try.
	Name       string
	Claim      types.NamespacedName
	GiB        int64
	Zones      []string
	Parameters map[string]string
}

// DiskState is how far a disk's creation has come.
type DiskState int

// The states. A disk that is being deleted is broken.
const (
	DiskCreating DiskState = iota
	DiskReady
	DiskBroken
)

// Disk is a block device in the cloud.
type Disk struct {
	// Handle is the driver's volume handle, and Name that of the DiskRequest.
	Handle, Name string
	State        DiskState
	GiB          int64
	// Zones is empty if any node can use the disk.
	Zones []string
	// Blank is the mark that a disk has from CreateDisk until KeepDisk. It holds no data meanwhile.
	Blank bool
	// Nodes are the driver's IDs of the machines that it is attached to.
	Nodes []string
}

// Attachment names a disk and a machine as the CSI driver does.
type Attachment struct {
	Handle, Node string
	ReadOnly     bool
}

// Disks offers the cloud's block storage.
type Disks interface {
	DiskDriver() DiskDriver
	// PlanDisk refuses parameters that are unknown or wrong. It is a pure function.
	PlanDisk(parameters map[string]string) (DiskPlan, error)
	// CreateDisk makes a disk that is marked as the cluster's and as blank. It need not wait for it.
	CreateDisk(context.Context, Cluster, DiskRequest) (handle string, _ error)
	// KeepDisk removes the mark of a blank disk.
	KeepDisk(ctx context.Context, handle string) error
	// DeleteDisk succeeds if there is none, and fails if it is attached.
	DeleteDisk(ctx context.Context, handle string) error

	Disk(ctx context.Context, handle string) (Disk, error)
	// DisksNamed returns what was made for the volume, in any zone, by us or by the real driver.
	DisksNamed(ctx context.Context, name string) ([]Disk, error)
	// DisksOf returns the disks that are marked as the cluster's.
	DisksOf(context.Context, Cluster) ([]Disk, error)

	// AttachDisk waits for the attachment, and returns the driver's publish context.
	AttachDisk(context.Context, Attachment) (map[string]string, error)
	// DetachDisk waits too. It succeeds if the disk is not attached there, or either is gone.
	DetachDisk(context.Context, Attachment) error
	// ExpandDisk returns once the disk has at least the size, with the size that it has.
	ExpandDisk(ctx context.Context, handle string, gib int64) (int64, error)
}
