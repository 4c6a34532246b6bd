// Package volume defines what a volume plugin can do for the controllers.
//
// A plugin implements only the interfaces that it can serve. They never gain
// methods: a new capability is a new interface. Setting up takes a Spec, and
// tearing down only an ID, because the spec may be gone by then. Every
// operation must be idempotent, safe for concurrent use, and end with its context.
package volume

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

// ErrNotInstalled means that a plugin lacks the driver for a volume. That may change at any time.
var ErrNotInstalled = errors.New("not installed")

// ErrKeepNode, from Provision, means that another node would fare no better, or that
// storage may be on its way for this one. After any other error the scheduler chooses again.
var ErrKeepNode = errors.New("will be tried again")

// Cluster is what marks storage as one cluster's, where several share it.
type Cluster struct {
	Name string
	// UID is that of the kube-system namespace, since most clusters keep the default name.
	UID string
}

// Spec describes a volume. Exactly one of Persistent and Inline is set. Both
// point into shared caches, and must not be changed.
type Spec struct {
	Persistent *v1.PersistentVolume
	Inline     *v1.Volume
	// Namespace is that of the pod which holds Inline.
	Namespace string
}

// Name is the PersistentVolume's name, or the volume's within its pod.
func (s Spec) Name() string {
	if s.Persistent != nil {
		return s.Persistent.Name
	}
	return s.Inline.Name
}

// ID is the stored identity of a piece of storage. It starts with its plugin's
// name. For an attached volume it is the name in the node's status, so it must
// be the one that the kubelet computes.
type ID string

// Plugin serves one kind of volume.
type Plugin interface {
	// Name is the plugin's name, and for a Provisioner the one that StorageClasses give.
	Name() string
	// Supports reports whether the volume is of the plugin's kind. It is a pure function.
	Supports(Spec) bool
}

// Identifier is a plugin whose volumes have identities.
type Identifier interface {
	Plugin
	// Identify is a pure function. It fails for a volume that the plugin must not touch.
	Identify(Spec) (ID, error)
}

// Request asks for new storage.
type Request struct {
	// Name is that of the volume to be. It derives from the claim's UID, so every try has the same.
	Name  string
	Claim *v1.PersistentVolumeClaim
	Class *storagev1.StorageClass
	// Node is where the first consumer will run, or nil.
	Node *v1.Node
	// Nodes returns all nodes, in no order.
	Nodes   func() []*v1.Node
	Cluster Cluster
}

// Provisioner makes storage, and deletes what it made.
type Provisioner interface {
	Deleter
	// Provision first looks for what an earlier try made. It returns a volume with
	// its source, capacity and any affinity, labels and annotations; the binder adds the rest.
	Provision(context.Context, Request) (*v1.PersistentVolume, error)
}

// Deleter destroys storage.
type Deleter interface {
	Identifier
	// Delete succeeds if the storage is already gone.
	Delete(context.Context, ID) error
}

// Sweeper is a Provisioner that can list what it made, so that storage whose
// claim went away before a volume recorded it does not leak.
type Sweeper interface {
	// Blank returns the Request.Name of all storage that holds no data.
	Blank(context.Context, Cluster) ([]string, error)
	// DeleteBlank deletes the storage only if it still holds no data.
	DeleteBlank(ctx context.Context, cluster Cluster, name string) error
}

// Recycler has released volumes emptied by a pod.
type Recycler interface {
	Plugin
	// Scrubber returns the pod, which the binder names. It is a pure function.
	Scrubber(*v1.PersistentVolume) *v1.Pod
}

// Attacher attaches volumes to nodes itself.
type Attacher interface {
	Identifier
	// Owns reports whether Identify may have returned the ID.
	Owns(ID) bool
	// NeedsAttach reports whether the volume must be attached before it is mounted.
	NeedsAttach(context.Context, Spec) (bool, error)
	// Attach may have taken effect even if it fails, so Detach follows either way.
	Attach(context.Context, Spec, types.NodeName) (devicePath string, _ error)
	// Detach succeeds if the volume is not attached.
	Detach(context.Context, ID, types.NodeName) error
}

// Verifier is an Attacher that can tell whether an attachment still exists.
type Verifier interface {
	Attached(context.Context, Spec, types.NodeName) (bool, error)
}

// Delegator leaves attaching to a CSI driver, which is asked through a VolumeAttachment.
type Delegator interface {
	Identifier
	// AsCSI returns the volume with a CSI source. It is a pure function.
	AsCSI(Spec) (*v1.PersistentVolume, error)
}

// Expander grows volumes.
type Expander interface {
	Plugin
	// Expand grows the storage to at least size.
	Expand(ctx context.Context, volume *v1.PersistentVolume, size resource.Quantity) (Expansion, error)
}

// Expansion is the outcome of Expand.
type Expansion struct {
	Size resource.Quantity
	// OnNode is true if the kubelet has yet to grow the file system.
	OnNode bool
}

// Prober is a plugin with drivers of its own.
type Prober interface {
	// Probe loads the drivers that are installed now, and logs what each can do.
	Probe(context.Context)
}

// VolumeConfig holds the settings of a plugin that recycles.
type VolumeConfig struct {
	// RecyclerPodTemplate is nil for the built-in scrubber.
	RecyclerPodTemplate *v1.Pod
	// RecyclerMinimumTimeout is a scrubber's least deadline, in seconds.
	RecyclerMinimumTimeout int64
	// RecyclerTimeoutIncrement is its deadline for each GiB, in seconds.
	RecyclerTimeoutIncrement int64
}
