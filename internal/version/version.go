// Package version says which build this is and which Kubernetes it follows.
package version

import "runtime/debug"

const (
	// Kubernetes is the release whose controller manager we behave as.
	Kubernetes = "1.34"
	// NewestAPI is the release of k8s.io/api that we are built on. A newer
	// server may have fields that our decoding drops.
	NewestAPI = "1.37"
	// OldestServer is the first release that accepts all of our writes.
	OldestServer = "1.31"
)

// stamped is set by the linker in release builds.
var stamped string

// Trimtab returns the version of this build.
func Trimtab() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// UserAgent names us to the API server. The server takes the field manager
// from the part before the slash, and GitOps ignore rules expect upstream's.
func UserAgent(role string) string {
	return "kube-controller-manager/v" + Kubernetes + ".0 trimtab/" + Trimtab() + "/" + role
}
