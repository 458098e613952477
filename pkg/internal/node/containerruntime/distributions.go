package containerruntime

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const (
	k0sSocket  = "/run/k0s/containerd.sock"
	k0sConfig  = "/etc/k0s/containerd.toml"
	k0sDropIns = "/etc/k0s/containerd.d"
	// k0sMarker is in the configuration for as long as k0s generates it.
	k0sMarker = "# k0s_managed=true"

	microK8sSocket   = "/var/snap/microk8s/common/run/containerd.sock"
	microK8sTemplate = "/var/snap/microk8s/current/args/containerd-template.toml"
	microK8sService  = "snap.microk8s.daemon-containerd.service"
)

// containerdFile returns the file in which a change to the containerd at that socket lasts, with the content to start
// from. Several distributions generate the file that containerd reads, and would undo a change there.
func (r Runtime) containerdFile(socket string) (change, error) {
	if socket == microK8sSocket {
		return r.microK8sFile()
	}
	if socket == k0sSocket {
		config, err := r.readFile(k0sConfig)
		if err != nil {
			return change{}, err
		}
		// An administrator who removes the marker takes the file over, and it is then edited like any other.
		if bytes.Contains(config, []byte(k0sMarker)) {
			return k0sFile(config)
		}
	}
	daemon := r.findContainerd()
	c := change{
		File:    cmp.Or(r.ConfigPath, daemon.config, containerdConfig),
		Service: cmp.Or(daemon.service, "containerd.service"),
	}
	var err error
	c.content, err = r.readFile(c.File)
	if err == nil && strings.HasPrefix(c.File, "/var/lib/rancher/") {
		// k3s and RKE2 rewrite that file at each start, so only a change in a file that it imports lasts.
		c.File, c.content, err = importedFile(c.File, c.content)
	}
	return c, err
}

// k0sFile returns a drop-in file, which k0s merges into the configuration that it generates. k0s watches the
// directory and restarts containerd itself. That spares a restart of its own service, which may run the control plane.
func k0sFile(generated []byte) (change, error) {
	var config struct {
		Version int `toml:"version"`
	}
	if err := toml.Unmarshal(generated, &config); err != nil {
		return change{}, fmt.Errorf("%s: %w", k0sConfig, err)
	}
	return change{File: path.Join(k0sDropIns, dropIn+".toml"), content: fmt.Appendf(nil, "version = %d\n", config.Version)}, nil
}

// microK8sFile returns the template from which MicroK8s makes containerd.toml at each start of the service.
func (r Runtime) microK8sFile() (change, error) {
	content, err := r.readFile(microK8sTemplate)
	if err == nil && len(content) == 0 {
		// A template with nothing but our settings would leave the node without a pod network.
		err = fmt.Errorf("%s is missing or empty: restore it, or switch CDI on by hand", microK8sTemplate)
	}
	return change{File: microK8sTemplate, Service: microK8sService, content: content}, err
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
	i := slices.IndexFunc(config.Imports, func(pattern string) bool {
		return path.IsAbs(pattern) && path.Base(pattern) == "*.toml"
	})
	// containerd 1.7, which reads version 2, lets an imported table replace the whole of the CRI plugin's.
	if i < 0 || config.Version < 3 {
		return "", nil, fmt.Errorf(
			"%s is generated at each start, so set enable_cdi = true in the template beside it", generated)
	}
	file = path.Join(path.Dir(config.Imports[i]), dropIn+".toml")
	return file, fmt.Appendf(nil, "version = %d\n", config.Version), nil
}
