//go:build unix

package flexvolume

import (
	"os/exec"
	"syscall"
)

// killWithChildren makes a timeout end the driver's whole process group. Most
// drivers are scripts, whose child could otherwise attach long after we gave up.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
