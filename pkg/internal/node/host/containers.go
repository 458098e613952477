package host

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/node/ocibundle"
	"rbln-npu-operator/pkg/internal/npu"
)

// Container is a running container, as the runtime has configured it.
type Container struct {
	ID string
	ocibundle.Config
}

// IsWorkload reports whether the container is confined to its devices and can run work on them, because
// it has an RSD group or an IOMMU group. A monitor has neither. A nil container is no workload.
func (c *Container) IsWorkload() bool {
	if c == nil || c.Privileged {
		return false
	}
	isVFIO := func(node npu.DeviceNode) bool { return vfioNode.MatchString(node.Path) }
	return c.HasGroup() || slices.ContainsFunc(c.Devices, isVFIO)
}

func (c *Container) hasNPUNodes() bool {
	isNPU := func(node npu.DeviceNode) bool { return MayBeNPU(node.Path) }
	return c.Group != (npu.DeviceNode{}) || slices.ContainsFunc(c.Devices, isNPU)
}

// containerID finds a container's ID in the path of a cgroup. CRI-O's monitor, conmon, has a cgroup with
// the same ID, and is not part of the container.
var containerID = regexp.MustCompile(`(conmon-)?([0-9a-f]{64})`)

// containerdMount and crioMount match a mount point that shows where a runtime keeps its bundles, whatever its
// configuration. containerd mounts each container's root in its bundle, and CRI-O mounts each pod's shared memory
// in the sandbox's bundle.
var (
	containerdMount = regexp.MustCompile(`^(/.*/io\.containerd\.runtime\.v[12]\.\w+/[^/]+)/[0-9a-f]{64}/rootfs$`)
	crioMount       = regexp.MustCompile(`^(/.*/\w+-containers)/[0-9a-f]{64}/userdata/shm$`)
)

// bundleDir is a host directory that has a container's bundle at <dir>/<ID>/<below>.
type bundleDir struct{ dir, below string }

// usualBundleDirs are tried in addition to those found from mount points. They cover Docker, which mounts nothing
// in its bundles, and a runtime that has a mount namespace of its own.
var usualBundleDirs = []bundleDir{
	{dir: "/run/containerd/io.containerd.runtime.v2.task/k8s.io"},
	{dir: "/run/containers/storage/overlay-containers", below: "userdata"},
	{dir: "/run/containerd/io.containerd.runtime.v2.task/moby"},
	{dir: "/run/containerd/io.containerd.runtime.v1.linux/moby"},
}

func findBundleDirs(proc string) []bundleDir {
	dirs := slices.Clone(usualBundleDirs)
	// If the host's mounts cannot be read, only the usual directories are searched.
	mounts, _ := os.ReadFile(filepath.Join(proc, "1", "mountinfo"))
	for line := range strings.Lines(string(mounts)) {
		// Only the mount point counts. The field before it is a bind mount's source, which a tenant
		// chooses with subPath.
		fields := strings.Fields(line)
		if len(fields) < 5 {
			continue
		}
		var found bundleDir
		if match := containerdMount.FindStringSubmatch(fields[4]); match != nil {
			found = bundleDir{dir: match[1]}
		} else if match := crioMount.FindStringSubmatch(fields[4]); match != nil {
			found = bundleDir{dir: match[1], below: "userdata"}
		}
		if found.dir != "" && !slices.Contains(dirs, found) {
			dirs = append(dirs, found)
		}
	}
	return dirs
}

// containerFinder tells which container a process is in. It reads each container's bundle once.
type containerFinder struct {
	root       Root
	bundleDirs func() []bundleDir
	// found has nil for an ID with no bundle.
	found map[string]*Container
}

func (r Root) newContainerFinder(proc string) *containerFinder {
	return &containerFinder{
		root:       r,
		found:      map[string]*Container{},
		bundleDirs: sync.OnceValue(func() []bundleDir { return findBundleDirs(proc) }),
	}
}

// CheckContainers returns an error if the agent cannot find the bundle of its own container, and so of any other.
func (r Root) CheckContainers() error {
	proc, err := r.Path("/proc")
	if err != nil {
		return err
	}
	self := filepath.Join(proc, "self")
	if len(containerIDs(self)) > 0 && r.newContainerFinder(proc).find(self) == nil {
		return errors.New("cannot find the container runtime's OCI bundles, " +
			"so no RSD group is replaced after an init container and no container is stopped after a rebind: " +
			"use containerd or CRI-O, with its state in the usual directory")
	}
	return nil
}

// IsRunning reports whether a container's process is still there.
func (r Root) IsRunning(user User) bool {
	dir, err := r.Path(path.Join("/proc", strconv.Itoa(user.PID)))
	return err == nil && slices.Contains(containerIDs(dir), user.Container.ID)
}

// find takes a process's directory in /proc, and returns nil for a process of the host.
func (f *containerFinder) find(process string) *Container {
	for _, id := range containerIDs(process) {
		container, known := f.found[id]
		if !known {
			container = f.read(id)
			f.found[id] = container
		}
		if container != nil {
			return container
		}
	}
	return nil
}

func (f *containerFinder) read(id string) *Container {
	for _, candidate := range f.bundleDirs() {
		dir, err := f.root.Path(path.Join(candidate.dir, id, candidate.below))
		if err != nil {
			continue
		}
		if config, err := ocibundle.Read(dir); err == nil {
			return &Container{ID: id, Config: config}
		}
	}
	return nil
}

// containerIDs returns the IDs in a process's cgroup path, outermost first. A container can add
// cgroups below its own, but cannot leave it.
func containerIDs(process string) []string {
	ids := cgroupIDs(process)
	if len(ids) > 0 {
		return ids
	}
	// Under cgroup v1, a process whose first thread has ended shows no cgroup, and also has no root.
	if _, err := os.Readlink(filepath.Join(process, "root")); err == nil {
		return nil
	}
	threads, _ := os.ReadDir(filepath.Join(process, "task"))
	for _, thread := range threads {
		ids = cgroupIDs(filepath.Join(process, "task", thread.Name()))
		if len(ids) > 0 {
			break
		}
	}
	return ids
}

func cgroupIDs(task string) (ids []string) {
	cgroups, _ := ReadText(filepath.Join(task, "cgroup"))
	for line := range strings.Lines(cgroups) {
		for _, match := range containerID.FindAllStringSubmatch(line, -1) {
			if match[1] == "" {
				ids = append(ids, match[2])
			}
		}
		if len(ids) > 0 {
			// Every cgroup hierarchy has the same path, so the first line with an ID is enough.
			break
		}
	}
	return ids
}

// Kill ends a container's process, and reports false if it had already ended. The caller must be in the
// host's PID namespace.
func (r Root) Kill(user User) (killed bool, err error) {
	dir, err := r.Path(path.Join("/proc", strconv.Itoa(user.PID)))
	if err != nil {
		return false, err
	}
	process, err := os.Open(dir)
	if err != nil {
		return false, nil
	}
	defer process.Close()
	// The open directory stands for one process, so the signal cannot reach a later one with the same PID.
	if !slices.Contains(containerIDs(dir), user.Container.ID) {
		return false, nil
	}
	err = unix.PidfdSendSignal(int(process.Fd()), unix.SIGKILL, nil, 0)
	if errors.Is(err, unix.ESRCH) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("kill %s: %w", user, err)
	}
	return true, nil
}
