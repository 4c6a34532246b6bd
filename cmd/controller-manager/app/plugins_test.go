package app

import (
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/trimtab/controller-manager/pkg/options"
	"github.com/trimtab/controller-manager/pkg/volume"
	"github.com/trimtab/controller-manager/pkg/volume/hostpath"
)

type cloudWithDisks struct{ plugin volume.Provisioner }

func (cloudWithDisks) ProviderName() string             { return "disks" }
func (c cloudWithDisks) DiskPlugin() volume.Provisioner { return c.plugin }

func TestProvisionerComesFromTheCloudOrTheFlag(t *testing.T) {
	cloud, hostPath := cloudWithDisks{hostpath.NewProvisioner("/cloud")}, options.VolumesOptions{HostPathProvisioner: true, HostPathProvisionerDir: "/host"}
	if got, err := NewVolumeProvisioner(nil, options.VolumesOptions{}); got != nil || err != nil {
		t.Errorf("neither: got %v, %v", got, err)
	}
	if got, err := NewVolumeProvisioner(nil, hostPath); got != hostpath.NewProvisioner("/host") || err != nil {
		t.Errorf("the flag: got %v, %v", got, err)
	}
	if got, err := NewVolumeProvisioner(cloud, options.VolumesOptions{}); got != cloud.plugin || err != nil {
		t.Errorf("the cloud: got %v, %v", got, err)
	}
	if _, err := NewVolumeProvisioner(cloud, hostPath); err == nil {
		t.Error("both: got no error")
	}
}

func TestMissingTemplatesStopTheStart(t *testing.T) {
	s, dir := options.NewCMServer(), t.TempDir()
	s.Volumes.HostPathRecycler.TemplateFile, s.Volumes.NFSRecycler.TemplateFile = filepath.Join(dir, "a.yaml"), filepath.Join(dir, "b.yaml")
	_, err := newManager(t.Context(), s, &rest.Config{}, nil)
	for _, want := range []string{"filepath-hostpath", "a.yaml", "filepath-nfs", "b.yaml", "no such file"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
