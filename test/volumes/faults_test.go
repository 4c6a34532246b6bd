package volumes

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/proxy"
	"github.com/trimtab/controller-manager/test/scenario"
)

func allIn(n int, phase v1.PersistentVolumePhase) scenario.Condition {
	return scenario.Listed(fmt.Sprint(n, " volumes, all ", phase), func(all []*volume) bool {
		return len(all) == n && !slices.ContainsFunc(all, func(pv *volume) bool { return pv.Status.Phase != phase })
	})
}

func TestVolumesAreNotReleasedOnTheWordOfALaggingCache(t *testing.T) {
	const n = 100
	s := scenario.Isolated(t, scenario.Options{Proxy: true, NoNodes: true, Flags: flags(t.TempDir(), "--pvclaimbinder-sync-period=1s")})
	history := scenario.Record[*volume](s)
	first, _ := pair(s, "first")
	release := s.Proxy.HoldWatch("persistentvolumeclaims")
	defer release()
	claims := []scenario.Object{first}
	for i := range n {
		c := fixture.Claim(fmt.Sprint("data-", i), s.Namespace)
		s.Create(c)
		// As an external provisioner makes it.
		s.Create(fixture.Volume(c.Name, s.Namespace, func(pv *volume) {
			pv.Spec.ClaimRef = &v1.ObjectReference{Namespace: c.Namespace, Name: c.Name, UID: c.UID}
		}))
		claims = append(claims, c)
	}
	s.Await(scenario.That("the manager to ask the server about each claim", func() bool {
		asked := map[string]bool{}
		for _, r := range s.Proxy.Requests(func(r proxy.Request) bool { return r.Resource == "persistentvolumeclaims" && r.Name != "" }) {
			asked[r.Name] = true
		}
		return len(asked) > n
	}))
	release()
	s.Await(allIn(n+1, v1.VolumeBound))
	history.Always("no volume released", func(all []*volume) bool {
		return !slices.ContainsFunc(all, func(pv *volume) bool { return pv.Status.Phase == v1.VolumeReleased })
	})

	// Once they are released they cost nothing, not even after a restart.
	s.Delete(claims...)
	s.Await(allIn(n+1, v1.VolumeReleased))
	s.Manager.Kill()
	aboutThem := func(r proxy.Request) bool { return strings.HasPrefix(r.Name, "data-") }
	before := s.Proxy.Count(aboutThem)
	s.StartManager()
	pair(s, "later")
	s.Await(s.Manager.Serves("/metrics", `^workqueue_depth{name="volumes"} 0$`))
	if requests := s.Proxy.Requests(aboutThem)[before:]; len(requests) > 0 {
		t.Errorf("released volumes cost %d requests, such as %v", len(requests), requests[0])
	}
}

func TestWhatCannotBeUndoneIsConfirmedAndNothingLeaks(t *testing.T) {
	scenario.OnlyTrimtab(t, "upstream's provisioner cannot be given a directory of its own")
	dir := t.TempDir()
	s := scenario.Isolated(t, scenario.Options{Proxy: true, Flags: flags(dir)})
	s.Create(fixture.StorageClass("local", hostPathProvisioner))

	// The directory is made, its volume never is, and the claim goes while no manager runs.
	refusal := s.Proxy.Inject(proxy.On("create", "persistentvolumes"), proxy.Always, proxy.Refuse(http.StatusInternalServerError))
	doomed := fixture.Claim("doomed", "local")
	s.Create(doomed)
	s.Await(scenario.Event(doomed, "ProvisioningFailed"), holdsDirectories(dir, 1))
	s.Manager.Kill()
	refusal.Lift()
	scenario.Edit(s, doomed, func(c *claim) { c.Finalizers = nil })
	s.Delete(doomed)
	// An empty directory stays if a volume of another name has it. The sweep comes to this one first.
	adopted := filepath.Join(dir, "pvc-00000000-0000-0000-0000-000000000000")
	s.Must(os.Mkdir(adopted, 0o750))
	s.Create(fixture.Volume("adopted", "adopted", atPath(adopted)))
	s.StartManager()
	s.Await(scenario.That("no leaked directory", func() bool { return !exists(filepath.Join(dir, "pvc-"+string(doomed.UID))) }))
	s.Require(scenario.That("the adopted directory", func() bool { return exists(adopted) }))
	s.Must(os.Remove(adopted))

	// A lost reply makes no second directory.
	s.Proxy.Inject(proxy.On("create", "persistentvolumes"), 1, proxy.LoseReply)
	c := fixture.Claim("data", "local")
	s.Create(c)
	pv := provisioned(s, c)
	s.Require(holdsDirectories(dir, 1))

	// A pod that the cache lacks still holds its claim.
	release := s.Proxy.HoldWatch("pods")
	defer release()
	pod := fixture.Pod("db", fixture.Mounts(c), fixture.OnNode(s.Node()))
	s.Create(pod)
	spare := fixture.Claim("spare", "")
	s.Create(spare)
	s.Delete(c, spare)
	s.Await(scenario.Gone(spare))
	s.Require(scenario.Terminating(c))
	release()

	// The policy changes to Retain just as the deletion is about to begin.
	stall, resume := proxy.Stall()
	defer resume()
	confirming := s.Proxy.Inject(func(r proxy.Request) bool { return proxy.On("list", "persistentvolumes")(r) && r.Name == pv.Name }, proxy.Always, stall)
	s.Delete(pod)
	s.Await(scenario.That("a live read of the volume", func() bool { return confirming.Hits() > 0 }))
	scenario.Edit(s, pv, reclaimed(v1.PersistentVolumeReclaimRetain))
	resume()
	s.Await(scenario.Has(pv, "no finalizer for its storage", func(pv *volume) bool { return !slices.Contains(pv.Finalizers, "kubernetes.io/pv-controller") }))
	s.Require(holdsDirectories(dir, 1), scenario.Alive(pv))
}

func holdsDirectories(dir string, n int) scenario.Condition {
	return func(*scenario.Scenario) error {
		entries, err := os.ReadDir(dir)
		if err == nil && len(entries) != n {
			err = fmt.Errorf("want %d directories; saw %v", n, entries)
		}
		return err
	}
}
