package cloudprovider

import "github.com/trimtab/controller-manager/pkg/volume"

// Disks offers the cloud's block storage.
type Disks interface {
	// DiskPlugin returns the controller half of the cloud's CSI driver, under the
	// driver's name. It also implements what else of package volume it can serve.
	DiskPlugin() volume.Provisioner
}
