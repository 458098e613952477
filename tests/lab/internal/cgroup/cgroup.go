// Package cgroup gives a lab node control groups of its own, on cgroup v1 or v2.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"
	// systemd is a v1 hierarchy without controllers. containerd 1.6 expects it mounted.
	systemd = "name=systemd"
)

// neededV2 are the controllers without which a pod with limits cannot start.
var neededV2 = []string{"cpu", "memory", "pids"}

// Group is a node's place in one hierarchy.
type Group struct {
	// Controllers names a v1 hierarchy, such as "cpu,cpuacct". It is empty for v2.
	Controllers string `json:"controllers"`
	Dir         string `json:"dir"`
}

// Plan chooses where the groups called name go, and creates nothing.
func Plan(name string) ([]Group, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	return plan(mountPoint, string(own), name)
}

func plan(mount, own, name string) ([]Group, error) {
	_, err := os.Stat(filepath.Join(mount, "cgroup.controllers"))
	v2 := err == nil
	var groups []Group
	for line := range strings.Lines(own) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		switch {
		case v2 && controllers == "":
			parent, err := delegatingAncestor(mount, path)
			return []Group{{Dir: filepath.Join(parent, name)}}, err
		case !v2 && controllers != "" && (controllers == systemd || !strings.HasPrefix(controllers, "name=")):
			groups = append(groups, Group{Controllers: controllers, Dir: filepath.Join(mount, dirName(controllers), path, name)})
		}
	}
	if len(groups) == 0 {
		return nil, fmt.Errorf("the lab needs control groups mounted at %s", mount)
	}
	return groups, nil
}

func dirName(controllers string) string { return strings.TrimPrefix(controllers, "name=") }

// delegatingAncestor finds the nearest v2 group that hands the needed controllers
// to its children. The caller's own cannot, as it has processes, and enabling a
// controller in somebody else's would change the machine.
func delegatingAncestor(mount, path string) (string, error) {
	for path = filepath.Clean("/" + path); ; path = filepath.Dir(path) {
		dir := filepath.Join(mount, path)
		enabled, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err != nil {
			return "", err
		}
		if !slices.ContainsFunc(neededV2, func(c string) bool { return !slices.Contains(strings.Fields(string(enabled)), c) }) {
			return dir, nil
		}
		if path == "/" {
			return "", errors.New("no control group above this process offers the cpu, memory and pids controllers: " +
				"put `systemd-run --scope -p Delegate=yes` before the command, or enable them in " + filepath.Join(mount, "cgroup.subtree_control"))
		}
	}
}

// Join creates the group and moves a process into it.
func (g Group) Join(pid int) error {
	if err := os.Mkdir(g.Dir, 0o755); err != nil {
		return err
	}
	if slices.Contains(strings.Split(g.Controllers, ","), "cpuset") {
		// A new v1 cpuset is empty, and takes no process until it is filled.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(g.Dir), file))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(g.Dir, file), value, 0); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(g.Dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// Remove deletes the group and those below it, which must have no processes left.
func (g Group) Remove() error {
	entries, err := os.ReadDir(g.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := (Group{Dir: filepath.Join(g.Dir, entry.Name())}).Remove(); err != nil {
				return err
			}
		}
	}
	return os.Remove(g.Dir)
}

// Mount shows the groups at dir, as a host's /sys/fs/cgroup. The caller is the only
// process in them, and has a cgroup namespace rooted there.
func Mount(dir string, groups []Group) error {
	if groups[0].Controllers == "" {
		return mountV2(dir)
	}
	if err := mount("tmpfs", dir, "mode=755"); err != nil {
		return err
	}
	for _, g := range groups {
		if err := mount("cgroup", filepath.Join(dir, dirName(g.Controllers)), g.Controllers); err != nil {
			return err
		}
		for controller := range strings.SplitSeq(g.Controllers, ",") {
			if controller == g.Controllers {
				continue
			}
			if err := os.Symlink(g.Controllers, filepath.Join(dir, controller)); err != nil {
				return err
			}
		}
	}
	return nil
}

func mountV2(dir string) error {
	if err := mount("cgroup2", dir, ""); err != nil {
		return err
	}
	// A group either has processes or hands controllers down, so leave the top one.
	if err := (Group{Dir: filepath.Join(dir, "init")}).Join(os.Getpid()); err != nil {
		return err
	}
	controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(controllers)) {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+controller), 0); err != nil {
			return fmt.Errorf("enable %s: %w", controller, err)
		}
	}
	return nil
}

func mount(kind, dir, options string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(kind, dir, kind, 0, options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", kind, dir, err)
	}
	return nil
}
