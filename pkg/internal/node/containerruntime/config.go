package containerruntime

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	crioConfig       = "/etc/crio/crio.conf"
	dropIn           = "99-rbln"
)

// change is a new content for one file, and the service that must read it.
type change struct {
	File    string `json:"file"`
	Service string `json:"service"`
	content []byte
}

// plan works out the change that has the runtime read these spec directories.
func (r Runtime) plan(name string, specDirs []string) (change, error) {
	if r.Root.Exists("/etc/machine-config-daemon") {
		return change{}, errors.New("OpenShift owns this node's configuration, so change it with a MachineConfig")
	}
	if name == crio {
		content, err := toml.Marshal(crioSettings{Crio: crioTable{Runtime: crioRuntime{SpecDirs: specDirs}}})
		return change{File: path.Join(crioConfig+".d", dropIn+".conf"), Service: "crio.service", content: content}, err
	}
	daemon := r.findContainerd()
	c := change{File: cmp.Or(r.ConfigPath, daemon.config, containerdConfig), Service: cmp.Or(daemon.service, "containerd.service")}
	current, err := r.readFile(c.File)
	if err != nil {
		return c, err
	}
	if strings.HasPrefix(c.File, "/var/lib/rancher/") {
		// k3s and RKE2 write that file anew at each start, so only a file that it imports lasts.
		if c.File, current, err = importedFile(c.File, current); err != nil {
			return c, err
		}
	}
	if c.content, err = enableCDI(current, specDirs); err != nil {
		return c, fmt.Errorf("%s: %w", c.File, err)
	}
	return c, nil
}

// readFile returns nil for a file that does not exist.
func (r Runtime) readFile(hostPath string) ([]byte, error) {
	file, err := r.Root.Path(hostPath)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// table is a part of a TOML document that is mostly someone else's, and must come back whole.
type table = map[string]any

// enableCDI edits containerd's configuration in any of its versions. Comments are lost.
func enableCDI(current []byte, specDirs []string) ([]byte, error) {
	config := table{}
	if err := toml.Unmarshal(current, &config); err != nil {
		return nil, err
	}
	if len(config) == 0 {
		config["version"] = int64(2) // read by containerd 1.7 and 2 alike
	}
	plugin := "io.containerd.cri.v1.runtime"
	switch configVersion, _ := config["version"].(int64); configVersion {
	case 0, 1:
		plugin = "cri"
	case 2:
		plugin = "io.containerd.grpc.v1.cri"
	}
	settings := config
	for _, key := range []string{"plugins", plugin} {
		if settings[key] == nil {
			settings[key] = table{}
		}
		var isTable bool
		if settings, isTable = settings[key].(table); !isTable {
			return nil, fmt.Errorf("%s is not a table", key)
		}
	}
	settings["enable_cdi"], settings["cdi_spec_dirs"] = true, specDirs
	return toml.Marshal(config)
}

// importedFile returns a file of our own in a directory that a generated configuration imports,
// and its starting content.
func importedFile(generated string, content []byte) (file string, start []byte, err error) {
	var config struct {
		Version int      `toml:"version"`
		Imports []string `toml:"imports"`
	}
	if err := toml.Unmarshal(content, &config); err != nil {
		return "", nil, fmt.Errorf("%s: %w", generated, err)
	}
	i := slices.IndexFunc(config.Imports, func(pattern string) bool { return path.IsAbs(pattern) && path.Base(pattern) == "*.toml" })
	// containerd 1.7, which reads version 2, lets an imported table replace the whole of the CRI plugin's.
	if i < 0 || config.Version < 3 {
		return "", nil, fmt.Errorf("%s is generated at each start, so set enable_cdi = true in the template beside it", generated)
	}
	return path.Join(path.Dir(config.Imports[i]), dropIn+".toml"), fmt.Appendf(nil, "version = %d\n", config.Version), nil
}

type (
	crioSettings struct {
		Crio crioTable `toml:"crio"`
	}
	crioTable struct {
		Runtime crioRuntime `toml:"runtime"`
	}
	crioRuntime struct {
		SpecDirs []string `toml:"cdi_spec_dirs"`
	}
)

// crioSupport reads CRI-O's files in the order that it does. It has no switch for CDI, only the directories.
func (r Runtime) crioSupport() (support, error) {
	files := []string{cmp.Or(r.ConfigPath, crioConfig)}
	dropIns, _ := r.Root.List(crioConfig + ".d") // there need be none
	for _, name := range dropIns {
		files = append(files, path.Join(crioConfig+".d", name))
	}
	s := support{enabled: true, specDirs: defaultSpecDirs}
	for _, file := range files {
		var settings crioSettings
		data, err := r.readFile(file)
		if err == nil {
			err = toml.Unmarshal(data, &settings)
		}
		if err != nil {
			return s, fmt.Errorf("read CRI-O's configuration %s: %w", file, err)
		}
		if dirs := settings.Crio.Runtime.SpecDirs; dirs != nil {
			s.specDirs = dirs
		}
	}
	return s, nil
}

// daemon is how containerd was started. Either field may be empty.
type daemon struct{ config, service string }

// findContainerd prefers a containerd with a configuration of its own to one that may be Docker's, and
// ignores those that run in a container.
func (r Runtime) findContainerd() (found daemon) {
	processes, _ := r.Root.List("/proc") // without them, the defaults apply
	for _, pid := range processes {
		if command, _ := r.Root.Text(path.Join("/proc", pid, "comm")); command != containerd || r.mountNamespace(pid) != r.mountNamespace("1") {
			continue
		}
		var d daemon
		line, _ := r.Root.Text(path.Join("/proc", pid, "cmdline"))
		args := strings.Split(strings.ReplaceAll(line, "=", "\x00"), "\x00")
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--config" }); i >= 0 && i+1 < len(args) {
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
	name, _ := os.Readlink(path.Join(string(r.Root), "proc", pid, "ns/mnt")) // empty for a process that has gone
	return name
}
