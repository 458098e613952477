package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/npu"
)

// GroupNode is where the user-space driver looks for its RSD group, on a host or in a container.
const GroupNode = npu.GroupPath

var npuNode = regexp.MustCompile(`/dev/(rbln[0-9-]+|rsd[0-9]+|accel/accel[0-9]+)( \(deleted\))?$`)

var vfioNode = regexp.MustCompile(`/dev/vfio/[0-9]+( \(deleted\))?$`)

// MayBeNPU reports whether a device node with this path may be an NPU's, an RSD group's or an IOMMU group's.
func MayBeNPU(path string) bool { return npuNode.MatchString(path) || vfioNode.MatchString(path) }

// monitors are the driver's own tools, which may have any device open without using it.
var monitors = []string{"rbln-smd", "rbln_daemon", "rbln-smi", "rbln-stat"}

// User is a process that can reach NPUs.
type User struct {
	PID     int
	Command string
	// Container is nil for a process of the host.
	Container *Container
	// open has the NPU and RSD group nodes that the process has open. vfio has the IOMMU group nodes that it has
	// open, which may belong to devices other than NPUs.
	open, vfio []npu.DeviceNode
}

// String quotes the process's name, which a tenant chooses and other tenants read in their Events.
func (u User) String() string { return fmt.Sprintf("process %d (%q)", u.PID, u.Command) }

// Uses reports whether the process has the node open, or runs in a container that has it as its group.
func (u User) Uses(node npu.DeviceNode) bool {
	inGroup := u.Container != nil && u.Container.Group.SameDevice(node)
	return inGroup || u.Opens(node)
}

// Opens reports whether the process has the node open. A workload's container counts as having all
// its nodes open, because it may open them at any moment.
func (u User) Opens(node npu.DeviceNode) bool {
	if u.Container.IsWorkload() {
		return u.Container.Allows(node)
	}
	isOpen := slices.ContainsFunc(u.open, node.SameDevice) || slices.ContainsFunc(u.vfio, node.SameDevice)
	return isOpen && !slices.Contains(monitors, u.Command)
}

// HasOpen reports whether the process may keep the kernel module busy.
func (u User) HasOpen() bool {
	mayOpenGroup := u.Container.IsWorkload() && u.Container.HasGroup()
	return len(u.open) > 0 || mayOpenGroup
}

// Users lists the processes that can reach NPUs, whoever started them. Unlike the kubelet's
// lists it shows init containers and the containers of pods that were deleted by force.
//
// A tenant controls the files and descriptors of its container, and could use them to imitate a
// neighbour or to make this call slow. So a container is judged by what the runtime has given it.
func (r Root) Users() ([]User, error) {
	proc, err := r.Path("/proc")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(proc)
	if err != nil {
		return nil, fmt.Errorf("list the host's processes: %w", err)
	}
	containers := r.newContainerFinder(proc)
	var users []User
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// Errors below mean that the process or the descriptor has just gone.
		dir := filepath.Join(proc, entry.Name())
		user := User{PID: pid, Container: containers.find(dir)}
		hasNodes := user.Container != nil && user.Container.hasNPUNodes()
		if user.Container != nil && !hasNodes && !user.Container.Privileged {
			continue
		}
		if !user.Container.IsWorkload() {
			user.open, user.vfio = openNodes(dir)
		}
		if hasNodes || len(user.open)+len(user.vfio) > 0 {
			user.Command, _ = ReadText(filepath.Join(dir, "comm"))
			users = append(users, user)
		}
	}
	return users, nil
}

func openNodes(process string) (nodes, vfio []npu.DeviceNode) {
	descriptors, _ := os.ReadDir(filepath.Join(process, "fd"))
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(filepath.Join(process, "fd", descriptor.Name()))
		if !MayBeNPU(target) {
			continue
		}
		node, isOpen := openDevice(process, descriptor.Name())
		if isOpen && vfioNode.MatchString(target) {
			vfio = append(vfio, node)
		} else if isOpen {
			nodes = append(nodes, node)
		}
	}
	return nodes, vfio
}

var openFlags = regexp.MustCompile(`(?m)^flags:\s+([0-7]+)$`)

// openDevice returns the character device that a process has open under a descriptor.
func openDevice(process, descriptor string) (node npu.DeviceNode, isOpen bool) {
	// O_PATH gives a descriptor for a device that the process is not allowed to open.
	info, _ := ReadText(filepath.Join(process, "fdinfo", descriptor))
	if match := openFlags.FindStringSubmatch(info); match != nil {
		flags, _ := strconv.ParseInt(match[1], 8, 64)
		if flags&unix.O_PATH != 0 {
			return npu.DeviceNode{}, false
		}
	}
	// Without AT_STATX_DONT_SYNC, a file on a dead network or FUSE mount would never answer.
	var stat unix.Statx_t
	file := filepath.Join(process, "fd", descriptor)
	err := unix.Statx(unix.AT_FDCWD, file, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
		return npu.DeviceNode{}, false
	}
	return npu.DeviceNode{Major: stat.Rdev_major, Minor: stat.Rdev_minor}, true
}
