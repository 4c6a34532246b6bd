package controllers

import (
	"slices"

	"github.com/trimtab/controller-manager/internal/catalog"
	"github.com/trimtab/controller-manager/pkg/cloudprovider"
	"github.com/trimtab/controller-manager/pkg/options"
)

// WhyOff says why a controller does not run under the settings, or returns "".
func WhyOff(s *options.CMServer, name catalog.Name) string {
	chosen, _ := catalog.Select(s.Controllers) // Validate reports its error
	switch {
	case !Built(name):
		return "this release lacks it"
	case !slices.ContainsFunc(chosen, func(c catalog.Choice) bool { return c.Name == name }):
		return "--controllers leaves it out"
	case (name == catalog.NodeIPAM || name == catalog.NodeRoute) && !s.NodeIPAM.Allocate:
		return "--allocate-node-cidrs is false"
	case name == catalog.GarbageCollector && !s.GarbageCollector.Enabled:
		return "--enable-garbage-collector is false"
	case name == catalog.ServiceAccountToken && s.ServiceAccountToken.KeyFile == "":
		return "--service-account-private-key-file is not given"
	case name == catalog.CSRSigning && s.Signing == (options.SigningOptions{Duration: s.Signing.Duration}):
		return "--cluster-signing-cert-file is not given"
	case cloud()[name] != nil && (s.Cloud.Provider == "" || s.Cloud.Provider == cloudprovider.External):
		return "no cloud provider runs in this process"
	case name == catalog.NodeRoute && !s.Routes.Configure:
		return "--configure-cloud-routes is false"
	case name == catalog.CloudDiskAttacher && !s.Volumes.CloudDisks:
		return "--enable-cloud-disks is false"
	default:
		return ""
	}
}
