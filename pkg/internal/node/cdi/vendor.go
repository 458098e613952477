package cdi

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/libs"
)

// VendorSpec is the file in which the vendor's container toolkit lists the driver's files.
const VendorSpec = "rbln.yaml"

// OwnVersionHeader begins a spec that the agent has written into one of the vendor's files.
const OwnVersionHeader = "# Written by rbln-node for pods that the vendor's plugins started.\n"

// IsOwnVersion reports whether the content of one of the vendor's files was written by the agent.
func IsOwnVersion(data []byte) bool { return bytes.HasPrefix(data, []byte(OwnVersionHeader)) }

// ReadVendorSpec reads one of the vendor's specs, and says whether it is our version of it.
func ReadVendorSpec(dir, name string) (spec specs.Spec, isOwn bool, err error) {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return spec, false, err
	}
	// Not the CDI library's parser, which refuses the way that the toolkit spells hookName.
	if err := yaml.Unmarshal(data, &spec); err != nil {
		return spec, false, fmt.Errorf("read the vendor's CDI spec %s: %w", name, err)
	}
	return spec, IsOwnVersion(data), nil
}

// VendorFiles reads the mounts of the vendor's spec in dir, and the further names that its hook
// would link to each file. Its device nodes and hooks are never used.
func VendorFiles(dir string) (mounts []libs.Mount, aliases map[string][]string, err error) {
	spec, isOwn, err := ReadVendorSpec(dir, VendorSpec)
	if err != nil {
		return nil, nil, err
	}
	if isOwn {
		return nil, nil, fs.ErrNotExist // Our version only repeats what was found elsewhere.
	}
	edits := []specs.ContainerEdits{spec.ContainerEdits}
	for _, name := range []string{"runtime", "all"} {
		if i := slices.IndexFunc(spec.Devices, func(d specs.Device) bool { return d.Name == name }); i >= 0 {
			edits = append(edits, spec.Devices[i].ContainerEdits)
			break
		}
	}
	aliases = map[string][]string{}
	for _, edit := range edits {
		for _, mount := range edit.Mounts {
			if mount != nil {
				mounts = append(mounts, libs.Mount{HostPath: mount.HostPath, ContainerPath: mount.ContainerPath})
			}
		}
		for _, hook := range slices.DeleteFunc(edit.Hooks, func(hook *specs.Hook) bool { return hook == nil }) {
			for _, arg := range hook.Args {
				if target, link, found := strings.Cut(strings.TrimPrefix(arg, "--link="), "::"); found {
					aliases[path.Base(target)] = append(aliases[path.Base(target)], path.Base(link))
				}
			}
		}
	}
	// A link may lead to another: librbln-ml.so, librbln-ml.so.1, the file.
	for target, names := range aliases {
		for _, name := range names {
			aliases[target] = append(aliases[target], aliases[name]...)
		}
	}
	return mounts, aliases, nil
}
