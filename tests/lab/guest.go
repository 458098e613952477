package lab

import (
	"os/exec"

	"golang.org/x/sys/unix"
)

// GuestIP is where a program started with StartGuest can listen, for DialContext to reach.
const GuestIP = controlPlaneIP

// StartGuest starts a program of this machine in the lab's network, from where it reaches every pod
// and nothing outside. It dies with the cluster at the latest. The caller must wait for it.
func (c *Cluster) StartGuest(cmd *exec.Cmd) error {
	return c.controlPlane().enter(unix.CLONE_NEWNET|unix.CLONE_NEWPID, cmd.Start)
}
