package containerruntime

import (
	"os"
	"path"
	"slices"
	"strings"
)

// daemon is how containerd was started. Either field may be empty.
type daemon struct{ config, service string }

// findContainerd finds how the kubelet's containerd was started. It prefers a containerd with a configuration file
// of its own, because one without may be Docker's, and it ignores any that runs in a container.
func (r Runtime) findContainerd() (found daemon) {
	// If the processes cannot be listed, the default file and service apply.
	processes, _ := r.Root.List("/proc")
	for _, pid := range processes {
		command, _ := r.Root.Text(path.Join("/proc", pid, "comm"))
		if command != containerd || r.mountNamespace(pid) != r.mountNamespace("1") {
			continue
		}
		var d daemon
		line, _ := r.Root.Text(path.Join("/proc", pid, "cmdline"))
		args := strings.Split(strings.ReplaceAll(line, "=", "\x00"), "\x00")
		i := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--config" })
		if i >= 0 && i+1 < len(args) {
			d.config = args[i+1]
		}
		groups, _ := r.Root.Text(path.Join("/proc", pid, "cgroup"))
		for _, element := range strings.FieldsFunc(groups, func(r rune) bool { return r == '/' || r == '\n' }) {
			if strings.HasSuffix(element, ".service") {
				d.service = element
			}
		}
		if d.service != "docker.service" && found.config == "" {
			found = d
		}
	}
	return found
}

func (r Runtime) mountNamespace(pid string) string {
	// The name is empty for a process that has gone.
	name, _ := os.Readlink(path.Join(string(r.Root), "proc", pid, "ns/mnt"))
	return name
}
