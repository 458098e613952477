package containerruntime

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

const (
	containerdConfig = "/etc/containerd/config.toml"
	crioConfig       = "/etc/crio/crio.conf"
	dropIn           = "99-rbln"
)

// change is a new content for one file, and the service that must read it. Service is empty where the runtime
// is restarted for us when the file changes.
type change struct {
	File    string `json:"file"`
	Service string `json:"service"`
	content []byte
}

// plan works out the change that has the runtime read our spec directory, as well as those that it has now.
func (r Runtime) plan(name string, s cdiSupport) (change, error) {
	specDirs := s.specDirs
	if !s.lists(r.CDIDir) {
		specDirs = append(slices.Clone(specDirs), r.CDIDir)
	}
	if r.Root.Exists("/etc/machine-config-daemon") {
		return change{}, errors.New("OpenShift owns this node's configuration, so change it with a MachineConfig")
	}
	if name == crio {
		content, err := toml.Marshal(crioSettings{Crio: crioTable{Runtime: crioRuntime{SpecDirs: specDirs}}})
		return change{File: path.Join(crioConfig+".d", dropIn+".conf"), Service: "crio.service", content: content}, err
	}
	c, err := r.containerdFile(s.socket)
	if err != nil {
		return c, err
	}
	c.content, err = enableCDI(c.content, specDirs)
	if err != nil {
		return c, fmt.Errorf("%s: %w: correct the file, or switch CDI on by hand", c.File, err)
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
func enableCDI(content []byte, specDirs []string) ([]byte, error) {
	config := table{}
	if err := toml.Unmarshal(content, &config); err != nil {
		return nil, err
	}
	if len(config) == 0 {
		// Version 2 is the one that both containerd 1.7 and containerd 2 read.
		config["version"] = int64(2)
	}
	plugin := "io.containerd.cri.v1.runtime"
	configVersion, _ := config["version"].(int64)
	switch configVersion {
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
		child, isTable := settings[key].(table)
		if !isTable {
			return nil, fmt.Errorf("%s is not a table", key)
		}
		settings = child
	}
	settings["enable_cdi"], settings["cdi_spec_dirs"] = true, specDirs
	return toml.Marshal(config)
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

// crioSupport reads CRI-O's configuration files in the order that CRI-O does. CDI is always on in CRI-O, so only
// the spec directories matter.
func (r Runtime) crioSupport() (cdiSupport, error) {
	files := []string{cmp.Or(r.ConfigPath, crioConfig)}
	// CRI-O works without a directory of drop-in files, so a missing one is no error.
	dropIns, _ := r.Root.List(crioConfig + ".d")
	for _, name := range dropIns {
		files = append(files, path.Join(crioConfig+".d", name))
	}
	s := cdiSupport{enabled: true, specDirs: defaultSpecDirs}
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
