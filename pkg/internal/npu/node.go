package npu

import (
	"errors"
	"fmt"
)

// GroupPath is where the user-space driver looks for its RSD group, on a host or in a container.
const GroupPath = "/dev/rsd0"

// DeviceNode is a character device.
type DeviceNode struct {
	Path         string
	Major, Minor uint32
}

// SameDevice reports whether two nodes lead to the same device, whatever their paths. The zero node leads to none.
func (n DeviceNode) SameDevice(other DeviceNode) bool {
	return n.Major != 0 && n.Major == other.Major && n.Minor == other.Minor
}

// CheckGroupPath says why the container runtime would not put a container's own RSD group at [GroupPath].
// mountPaths are the clean paths of the container's volume mounts.
func CheckGroupPath(mountPaths []string, userNamespace bool) error {
	for _, path := range mountPaths {
		if path == "/dev" || path == GroupPath {
			return fmt.Errorf("the container mounts a volume at %s, which would hide its own RSD group at %s: "+
				"remove that volumeMount, since the driver adds every device that the container needs", path, GroupPath)
		}
	}
	if userNamespace {
		return errors.New("with hostUsers: false, the container runtime would give the container the host's " +
			GroupPath + " and not its own RSD group: remove hostUsers from the pod")
	}
	return nil
}
