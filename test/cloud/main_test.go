// Package cloud tests the providers against clouds on loopback: directly, and
// through the manager. It is one package, since a binary with the SDKs is slow to link.
package cloud

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/aws"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/gce"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/openstack"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/ovirt"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/vagrant"
	"github.com/trimtab/controller-manager/test/cloudsim"
)

func TestMain(m *testing.M) {
	stop, err := cloudsim.Confine()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
	defer stop()
	m.Run()
}

// clouds has a simulation for each registered provider.
var clouds = map[string]func(testing.TB) cloudsim.Cloud{
	"aws":       func(t testing.TB) cloudsim.Cloud { return cloudsim.NewAWS(t) },
	"gce":       func(t testing.TB) cloudsim.Cloud { return cloudsim.NewGCE(t) },
	"openstack": func(t testing.TB) cloudsim.Cloud { return cloudsim.NewOpenStack(t) },
	"ovirt":     func(t testing.TB) cloudsim.Cloud { return cloudsim.NewOVirt(t) },
	"vagrant":   func(t testing.TB) cloudsim.Cloud { return cloudsim.NewVagrant(t) },
}

// The two have the same name, as most clusters do.
var (
	ours   = cloudprovider.Cluster{Name: "demo", UID: "11111111-1111-4111-8111-111111111111"}
	theirs = cloudprovider.Cluster{Name: "demo", UID: "22222222-2222-4222-8222-222222222222"}
)

func configFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "cloud.conf")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// connect returns a capability of the provider that the configuration gives.
func connect[C any](t *testing.T, name, config string) C {
	t.Helper()
	provider, err := cloudprovider.InitCloudProvider(name, configFile(t, config))
	must(t, err)
	return provider.(C)
}

func open[C any](t *testing.T, cloud cloudsim.Cloud) C {
	t.Helper()
	return connect[C](t, cloud.Provider(), cloud.Config())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func differs[T any](what string, got, want T) error {
	if text := fmt.Sprintf("%+v", got); text != fmt.Sprintf("%+v", want) && !reflect.DeepEqual(got, want) { // nil and empty print alike
		return fmt.Errorf("%s: got %s, want %+v", what, text, want)
	}
	return nil
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	must(t, differs(what, got, want))
}

func contains(t *testing.T, what any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(what), part) {
			t.Fatalf("%q is missing from: %v", part, what)
		}
	}
}

// retry does what a controller would after an error.
func retry(t *testing.T, try func() error) {
	t.Helper()
	var last error
	_ = wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = try()
		return last == nil, nil
	})
	must(t, last)
}

func named(name string) *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

// nodesOf returns the machines' nodes, initialized.
func nodesOf(machines ...cloudsim.Machine) (nodes []*v1.Node) {
	for _, m := range machines {
		node := named(m.Name)
		node.Spec.ProviderID, node.Labels = m.ProviderID, map[string]string{v1.LabelTopologyZone: m.Zone}
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: m.Address}}
		nodes = append(nodes, node)
	}
	return nodes
}
