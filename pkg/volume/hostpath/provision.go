package hostpath

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/trimtab/controller-manager/pkg/volume"
)

const directoryMode = 0o750

// NewProvisioner returns the plugin that makes a directory in dir for each claim.
func NewProvisioner(dir string) volume.Provisioner {
	return provisioner{directory(filepath.Clean(dir))}
}

type provisioner struct{ directory }

func (p provisioner) Provision(_ context.Context, req volume.Request) (*v1.PersistentVolume, error) {
	switch {
	case ptr.Deref(req.Claim.Spec.VolumeMode, "") == v1.PersistentVolumeBlock:
		return nil, errors.New("a directory cannot be a block device; ask for volumeMode Filesystem")
	case len(req.Class.MountOptions) > 0:
		return nil, errors.New("hostPath volumes take no mount options; remove mountOptions from the class")
	case !provisionedName.MatchString(req.Name):
		return nil, fmt.Errorf("volume name %q does not derive from a claim's UID", req.Name)
	}
	if err := p.make(req.Name); err != nil {
		return nil, fmt.Errorf("make the directory: %w", err)
	}
	return &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"kubernetes.io/createdby": "hostpath-dynamic-provisioner"}},
		Spec: v1.PersistentVolumeSpec{
			Capacity: v1.ResourceList{v1.ResourceStorage: *req.Claim.Spec.Resources.Requests.Storage()},
			PersistentVolumeSource: v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{
				Path: filepath.Join(string(p.directory), req.Name), Type: new(v1.HostPathDirectoryOrCreate),
			}},
		},
	}, nil
}

func (p provisioner) make(name string) error {
	if err := os.MkdirAll(string(p.directory), directoryMode); err != nil {
		return err
	}
	root, err := os.OpenRoot(string(p.directory))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.Mkdir(name, directoryMode); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return requireDirectory(root, name)
}

func (p provisioner) Blank(context.Context, volume.Cluster) (names []string, _ error) {
	entries, err := os.ReadDir(string(p.directory))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() && strings.HasPrefix(name, namePrefix) && provisionedName.MatchString(name) && isEmpty(filepath.Join(string(p.directory), name)) {
			names = append(names, name)
		}
	}
	return names, err
}

// DeleteBlank relies on the kernel, which removes only an empty directory.
func (p provisioner) DeleteBlank(_ context.Context, _ volume.Cluster, name string) error {
	return p.remove(name, (*os.Root).Remove)
}

func isEmpty(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
