package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"rbln-npu-operator/pkg/internal/npu"
)

// GroupNode is where the user-space driver looks for its RSD group, on a host or in a container.
const GroupNode = "/dev/rsd0"

var npuNode = regexp.MustCompile(`/dev/(rbln[0-9-]+|rsd[0-9]+|accel/accel[0-9]+)( \(deleted\))?$`)

var vfioNode = regexp.MustCompile(`/dev/vfio/[0-9]+( \(deleted\))?$`)

// monitors are the driver's own tools, which may have any device open without using it.
var monitors = []string{"rbln-smd", "rbln_daemon", "rbln-smi", "rbln-stat"}

// User is a process that can reach NPUs.
type User struct {
	PID     int
	Command string
	// open has the NPU and group nodes that it has open, and group is the /dev/rsd0 that it sees.
	open  []npu.Node
	group npu.Node
	// vfio has the IOMMU groups that it has open, of any device.
	vfio []npu.Node
}

func (u User) String() string { return fmt.Sprintf("process %d (%s)", u.PID, u.Command) }

// Uses reports whether the process has the node open, or runs in a container that has it as its group.
func (u User) Uses(node npu.Node) bool {
	node.Path = ""
	return !slices.Contains(monitors, u.Command) && (u.group == node || slices.Contains(u.open, node) || slices.Contains(u.vfio, node))
}

// Opens reports whether the process has the node open.
func (u User) Opens(node npu.Node) bool {
	return User{Command: u.Command, open: u.open}.Uses(node)
}

// HasOpen reports whether the process keeps the kernel module busy.
func (u User) HasOpen() bool { return len(u.open) > 0 }

// Users lists the processes that can reach NPUs, whoever started them. Unlike the kubelet's
// lists it shows init containers and the containers of pods that were deleted by force.
func (r Root) Users() ([]User, error) {
	proc, err := r.Path("/proc")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(proc)
	if err != nil {
		return nil, fmt.Errorf("list the host's processes: %w", err)
	}
	var users []User
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		dir := filepath.Join(proc, entry.Name())
		user := User{PID: pid}
		user.open, user.vfio = openNodes(dir)
		// Errors mean that the process or the descriptor has just gone.
		if user.group, _, err = statNode(filepath.Join(dir, "root", GroupNode)); err == nil || user.HasOpen() || len(user.vfio) > 0 {
			user.Command, _ = ReadText(filepath.Join(dir, "comm"))
			users = append(users, user)
		}
	}
	return users, nil
}

func openNodes(process string) (nodes, vfio []npu.Node) {
	descriptors, _ := os.ReadDir(filepath.Join(process, "fd"))
	for _, descriptor := range descriptors {
		// Go by the link's text first: a stat of a file on a dead network mount never returns.
		link := filepath.Join(process, "fd", descriptor.Name())
		if target, _ := os.Readlink(link); npuNode.MatchString(target) {
			if node, _, err := statNode(link); err == nil {
				nodes = append(nodes, node)
			}
		} else if vfioNode.MatchString(target) {
			if node, _, err := statNode(link); err == nil {
				vfio = append(vfio, node)
			}
		}
	}
	return nodes, vfio
}
