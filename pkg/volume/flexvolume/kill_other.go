//go:build !unix

package flexvolume

import "os/exec"

// killWithChildren leaves the default, which kills only the driver: there are no process groups here.
func killWithChildren(*exec.Cmd) {}
