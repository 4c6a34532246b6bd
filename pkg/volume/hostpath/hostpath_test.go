package hostpath

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/pkg/volume"
)

const (
	uid   = "0f8fad5b-d9cb-469f-a165-70867728950e"
	ours  = "pvc-" + uid
	other = "pvc-7c9e6679-7425-40de-944b-e07fc1f90ae7"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func provision(t *testing.T, p volume.Provisioner, name string) string {
	t.Helper()
	pv, err := p.Provision(t.Context(), volume.Request{Name: name, Claim: &v1.PersistentVolumeClaim{}, Class: &storagev1.StorageClass{}})
	must(t, err)
	return pv.Spec.HostPath.Path
}

func TestOnlyWhatTheProvisionerMadeHasAnIdentity(t *testing.T) {
	identified := func(path, provisioner string) bool {
		_, err := NewProvisioner("/srv/pv/").Identify(volume.Spec{Persistent: &v1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: ours, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": provisioner}},
			Spec:       v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path}}},
		}})
		return err == nil
	}
	for path, want := range map[string]bool{
		"/srv/pv/" + ours: true, "/srv/pv/" + uid: true,
		"/srv/pv/" + other: false, "/srv/pv": false, "/srv/pv/": false, "/srv/pv/..": false, "/srv/pv/data": false, "/": false, "": false,
		"/srv/pv/../" + ours: false, "/srv/pv/link/../" + ours: false, "/srv/pv2/" + ours: false, "/srv/pv/" + other + "/" + ours: false,
	} {
		if identified(path, pluginName) != want {
			t.Errorf("%q: want %v", path, want)
		}
	}
	if identified("/srv/pv/"+ours, "") {
		t.Error("a volume that nobody provisioned has an identity")
	}
}

func TestDeleteFollowsNoLink(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	precious := filepath.Join(outside, "precious")
	must(t, os.WriteFile(precious, nil, 0o600))
	p := NewProvisioner(dir)
	path := provision(t, p, ours)
	must(t, os.Symlink(outside, filepath.Join(path, "link")))
	must(t, os.Symlink(outside, filepath.Join(dir, other)))

	for range 2 {
		must(t, p.Delete(t.Context(), pluginName+"/"+ours))
	}
	for _, name := range []string{other, "..", ".", "", "../" + filepath.Base(outside)} {
		if p.Delete(t.Context(), volume.ID(pluginName+"/"+name)) == nil {
			t.Errorf("deleting %q succeeded", name)
		}
	}
	if _, err := p.Provision(t.Context(), volume.Request{Name: other, Claim: &v1.PersistentVolumeClaim{}, Class: &storagev1.StorageClass{}}); err == nil {
		t.Error("a link was handed out as a volume")
	}
	if _, err := os.Lstat(path); err == nil {
		t.Error("the directory is still there")
	}
	_, err := os.Stat(precious)
	must(t, err)
}

func TestDeleteFailsWithoutTheHostsDirectory(t *testing.T) {
	if NewProvisioner(filepath.Join(t.TempDir(), "unmounted")).Delete(t.Context(), pluginName+"/"+ours) == nil {
		t.Error("it reported data as deleted that it could not see")
	}
}

func TestDataSurvivesASecondProvisionAndASweep(t *testing.T) {
	p := NewProvisioner(t.TempDir())
	data := filepath.Join(provision(t, p, ours), ".data")
	must(t, os.WriteFile(data, nil, 0o600))
	provision(t, p, ours)
	provision(t, p, other)
	sweeper := p.(volume.Sweeper)
	if blank, err := sweeper.Blank(t.Context(), volume.Cluster{}); err != nil || !slices.Equal(blank, []string{other}) {
		t.Errorf("blank: %v, %v", blank, err)
	}
	if sweeper.DeleteBlank(t.Context(), volume.Cluster{}, ours) == nil {
		t.Error("a directory with data was swept")
	}
	_, err := os.Stat(data)
	must(t, err)
}
