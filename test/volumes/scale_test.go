//go:build volumebench

package volumes

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trimtab/controller-manager/test/fixture"
	"github.com/trimtab/controller-manager/test/scenario"
)

// TestTimeToBind1000Claims is `make bench-volumes`. With a sync period of an
// hour, Trimtab could not finish if it waited for one.
func TestTimeToBind1000Claims(t *testing.T) {
	const n = 1000
	settings := []string{"--controllers=persistentvolume-binder", "-v=0"}
	if scenario.UnderTest() == scenario.Trimtab {
		settings = append(settings, "--pvclaimbinder-sync-period=1h")
	}
	s := scenario.Isolated(t, scenario.Options{NoNodes: true, Flags: append(settings, strings.Fields(os.Getenv("MANAGER_FLAGS"))...)})
	createAll := func(object func(name string) scenario.Object) {
		var creators sync.WaitGroup
		for first := range 8 {
			creators.Go(func() {
				for i := first; i < n; i += 8 {
					if err := s.Client.Create(s.Context(), object(fmt.Sprint("data-", i))); err != nil {
						t.Error(err)
					}
				}
			})
		}
		creators.Wait()
	}
	createAll(func(name string) scenario.Object { return fixture.Volume(name, "bulk") })
	s.Await(allIn(n, v1.VolumeAvailable))

	watch, err := s.Client.Watch(s.Context(), &v1.PersistentVolumeClaimList{}, client.InNamespace(s.Namespace))
	s.Must(err)
	defer watch.Stop()
	began := time.Now()
	go createAll(func(name string) scenario.Object {
		return fixture.Claim(name, "bulk", func(c *claim) { c.Namespace = s.Namespace })
	})
	taken := map[string]bool{}
	for event := range watch.ResultChan() {
		if c, ok := event.Object.(*claim); ok && c.Status.Phase == v1.ClaimBound {
			if taken[c.Spec.VolumeName] = true; len(taken) == n {
				break
			}
		}
	}
	took := time.Since(began)
	if len(taken) < n {
		t.Fatalf("the watch ended with %d volumes bound", len(taken))
	}
	load, _ := os.ReadFile("/proc/loadavg") // only Linux has it
	t.Logf("%s %s: %d claims bound in %.1f s; load %.14s", scenario.UnderTest(), os.Getenv("MANAGER_FLAGS"), n, took.Seconds(), load)
}
