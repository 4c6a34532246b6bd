package volumes

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

func TestDeletedAttributesClassStaysWhileAnythingNamesIt(t *testing.T) {
	s := scenario.New(t)
	s.NeedsServer("1.34", "VolumeAttributesClass v1")
	class := func(name string) *storagev1.VolumeAttributesClass {
		return &storagev1.VolumeAttributesClass{ObjectMeta: metav1.ObjectMeta{Name: s.Unique(name)}, DriverName: manualDriver, Parameters: map[string]string{"iops": "1"}}
	}
	ofClaim, ofVolume, spare := class("claim"), class("volume"), class("spare")
	c := fixture.Claim("data", s.Namespace, func(c *claim) { c.Spec.VolumeAttributesClassName = &ofClaim.Name })
	pv := fixture.Volume(s.Unique("data"), s.Namespace, fixture.OfDriver(manualDriver), func(pv *volume) { pv.Spec.VolumeAttributesClassName = &ofVolume.Name })
	s.Create(ofClaim, ofVolume, spare, c, pv)
	s.Await(inPhase(pv, v1.VolumeAvailable), scenario.Event(c, "ProvisioningFailed"))
	s.Delete(ofClaim, ofVolume, spare)
	s.Await(scenario.Gone(spare))
	s.Require(scenario.Terminating(ofClaim), scenario.Terminating(ofVolume), claimIn(c, v1.ClaimPending))
	s.Delete(c, pv)
	s.Await(scenario.Gone(ofClaim), scenario.Gone(ofVolume))
}

func TestEphemeralVolumeGetsAClaimOfItsOwnAndNeverAnothers(t *testing.T) {
	s := scenario.New(t)
	scratch := fixture.WithVolume("scratch", v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{VolumeClaimTemplate: &v1.PersistentVolumeClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Labels: fixture.App("scratch")}, Spec: fixture.Claim("", s.Namespace).Spec,
	}}})
	made, squatter := fixture.Claim("db-scratch", ""), fixture.Claim("late-scratch", s.Unique("other"))
	pod, late := fixture.Pod("db", scratch), fixture.Pod("late", scratch)
	s.Create(fixture.Volume(s.Unique("data"), s.Namespace), squatter, pod, late)
	s.Await(scenario.Ready(pod), scenario.Event(late, "FailedBinding", "late-scratch"), scenario.Has(made, "the pod as owner, and the template's labels", func(c *claim) bool {
		return metav1.IsControlledBy(c, pod) && *c.OwnerReferences[0].BlockOwnerDeletion && c.Labels["app"] == "scratch"
	}), s.Manager.Serves("/metrics", `^ephemeral_volume_controller_create_total [1-9]`))
	s.Require(scenario.Has(squatter, "no owner", func(c *claim) bool { return len(c.OwnerReferences) == 0 }))
	s.Delete(squatter)
	s.Await(scenario.Has(squatter, "the late pod as owner", func(c *claim) bool { return metav1.IsControlledBy(c, late) }))
}

// growable returns a bound claim whose class allows expansion.
func growable(s *scenario.Scenario, name string, source func(*volume)) (*claim, *volume) {
	s.T.Helper()
	s.Create(fixture.StorageClass(s.Unique(name), "example.com/none", func(class *storagev1.StorageClass) { class.AllowVolumeExpansion = new(true) }))
	return pair(s, name, source)
}

func grow(s *scenario.Scenario, c *claim, size string) {
	s.T.Helper()
	// Admission refuses until its own cache has the class.
	s.Await(func(s *scenario.Scenario) error {
		now := scenario.Get(s, c)
		now.Spec.Resources.Requests = fixture.Storage(size)
		return s.Client.Update(s.Context(), now)
	})
}

func TestExpansionIsHandedToTheExternalResizer(t *testing.T) {
	s := scenario.New(t)
	csi, _ := growable(s, "csi", fixture.OfDriver(manualDriver))
	migrated, _ := growable(s, "migrated", from(v1.PersistentVolumeSource{GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{PDName: "disk"}}))
	grow(s, csi, "2Gi")
	grow(s, migrated, "2Gi")
	s.Await(scenario.Event(csi, "ExternalExpanding"), scenario.Has(migrated, "the resizer's name", func(c *claim) bool {
		return c.Annotations["volume.kubernetes.io/storage-resizer"] == "pd.csi.storage.gke.io"
	}))
	s.Require(scenario.Has(csi, "its old size", func(c *claim) bool { return c.Status.Capacity.Storage().String() == "1Gi" }))
}

func TestPodsThatDisagreeOnAVolumesSELinuxLabelAreWarned(t *testing.T) {
	s := scenario.New(t)
	s.NeedsServer("1.33", "seLinuxChangePolicy")
	driver := &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: s.Unique("driver")}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false), SELinuxMount: new(true)},
	}
	s.Create(driver)
	labelled, _ := pair(s, "labelled", fixture.OfDriver(driver.Name))
	relabelled, _ := pair(s, "relabelled", fixture.OfDriver(driver.Name))
	pod := func(name string, c *claim, level string, policy *v1.PodSELinuxChangePolicy) *v1.Pod {
		return fixture.Pod(name, fixture.Mounts(c), func(t *v1.PodTemplateSpec) {
			t.Spec.SecurityContext = &v1.PodSecurityContext{SELinuxOptions: &v1.SELinuxOptions{Level: level}, SELinuxChangePolicy: policy}
		})
	}
	one, other := pod("one", labelled, "s0:c1", nil), pod("other", labelled, "s0:c2", nil)
	recursive, torn := pod("recursive", relabelled, "s0:c1", new(v1.SELinuxChangePolicyRecursive)), pod("torn", labelled, "s0:c1", nil)
	torn.Spec.Containers = append(torn.Spec.Containers, v1.Container{
		Name: "side", Image: "example.invalid/side", VolumeMounts: slices.Clone(torn.Spec.Containers[0].VolumeMounts),
		SecurityContext: &v1.SecurityContext{SELinuxOptions: &v1.SELinuxOptions{Level: "s0:c3"}},
	})
	s.Create(one, other, recursive, torn, pod("mounting", relabelled, "s0:c1", nil))
	s.Await(scenario.Event(one, "SELinuxLabelConflict", "other"), scenario.Event(other, "SELinuxLabelConflict", "one"),
		scenario.Event(recursive, "SELinuxChangePolicyConflict", "mounting"), scenario.Event(torn, "MultipleSELinuxLabels"),
		s.Manager.Serves("/metrics", `^selinux_warning_controller_selinux_volume_conflict{pod1_name="one",pod1_namespace="`+s.Namespace+
			`",pod1_value=":::s0:c1",pod2_name="other",.*property="SELinuxLabel"} 1$`))
}
