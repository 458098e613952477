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

// monitors are the driver's own tools, which may have any device open without using it.
var monitors = []string{"rbln-smd", "rbln_daemon", "rbln-smi", "rbln-stat"}

// User is a process that can reach NPUs.
type User struct {
	PID     int
	Command string
	// nodes are the NPU and group nodes that it has open, and the group of its container.
	nodes []npu.Node
}

func (u User) String() string { return fmt.Sprintf("process %d (%s)", u.PID, u.Command) }

// Uses reports whether the process has the node open, or runs in a container that has it as its group.
func (u User) Uses(node npu.Node) bool {
	return slices.Contains(u.nodes, npu.Node{Major: node.Major, Minor: node.Minor})
}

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
		if nodes := nodesOf(dir); len(nodes) > 0 {
			if command, _ := ReadText(filepath.Join(dir, "comm")); !slices.Contains(monitors, command) {
				users = append(users, User{PID: pid, Command: command, nodes: nodes})
			}
		}
	}
	return users, nil
}

// nodesOf ignores errors: they mean that the process or the descriptor has just gone.
func nodesOf(process string) []npu.Node {
	files := []string{filepath.Join(process, "root", GroupNode)}
	descriptors, _ := os.ReadDir(filepath.Join(process, "fd"))
	for _, descriptor := range descriptors {
		// Go by the link's text first: a stat of a file on a dead network mount never returns.
		link := filepath.Join(process, "fd", descriptor.Name())
		if target, _ := os.Readlink(link); npuNode.MatchString(target) {
			files = append(files, link)
		}
	}
	var nodes []npu.Node
	for _, file := range files {
		if node, err := statNode(file); err == nil {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
