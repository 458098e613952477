package cdi

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"tags.cncf.io/container-device-interface/pkg/cdi"
	"tags.cncf.io/container-device-interface/pkg/parser"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/host"
)

// Specs has the claims' specs, in the directory that the container runtime reads.
type Specs struct{ dir string }

// New returns the specs in dir.
func New(dir string) Specs {
	RemoveTemporaryFiles(dir, prefix)
	return Specs{dir}
}

func (s Specs) path(claim string) string { return filepath.Join(s.dir, prefix+claim+extension) }

// Write makes a claim's spec say this, and reports whether it had to change the file.
func (s Specs) Write(claim Claim) (changed bool, err error) {
	if len(claim.Devices) == 0 {
		return false, s.Remove(claim.UID) // Runtimes refuse a spec with no device.
	}
	namesOfEachBoot := func(device Device) (names []string) {
		for reboots := range claim.Reboots + 1 {
			names = append(names, device.name(claim.UID, reboots))
		}
		return names
	}
	data, err := Encode(claim.Spec(vendor+"/"+class, namesOfEachBoot))
	if err != nil {
		return false, fmt.Errorf("make the CDI spec: %w", err)
	}
	return WriteFile(s.path(claim.UID), data)
}

// Remove deletes a claim's spec, if it has one.
func (s Specs) Remove(claim string) error { return host.RemoveFile(s.path(claim)) }

// Claims lists the claims that have a spec.
func (s Specs) Claims() []string { return ListSpecs(s.dir, prefix, extension) }

// Encode checks a spec and returns it as JSON.
func Encode(spec *specs.Spec) ([]byte, error) {
	// containerd 1.7.2 refuses anything newer than 0.5.0, so never stamp the library's own version.
	version, err := specs.MinimumRequiredVersion(spec)
	if err != nil {
		return nil, err
	}
	spec.Version = version
	for _, device := range spec.Devices {
		edits := cdi.ContainerEdits{ContainerEdits: &device.ContainerEdits}
		if err := errors.Join(parser.ValidateDeviceName(device.Name), edits.Validate()); err != nil {
			return nil, err
		}
	}
	return json.Marshal(spec)
}

// WriteFile writes a spec, and reports whether it had to change the file. The CDI library's writer is not used, because
// its temporary files cannot be told from those of other drivers, and so could not be removed after a crash.
func WriteFile(path string, data []byte) (changed bool, err error) {
	changed, err = host.WriteFileIfChanged(path, data, 0o600)
	if err != nil {
		return false, fmt.Errorf("write the CDI spec: %w", err)
	}
	return changed, nil
}

// RemoveTemporaryFiles deletes what a crash during [WriteFile] has left of the specs whose names have this prefix.
func RemoveTemporaryFiles(dir, prefix string) {
	for _, rest := range ListSpecs(dir, "."+prefix, "") {
		_ = os.Remove(filepath.Join(dir, "."+prefix+rest)) // Runtimes ignore the file if it stays.
	}
}

// ListSpecs returns what stands between the prefix and the extension in the names of a directory's files.
func ListSpecs(dir, prefix, extension string) (names []string) {
	files, _ := os.ReadDir(dir) // A missing directory has no specs.
	for _, file := range files {
		rest, hasPrefix := strings.CutPrefix(file.Name(), prefix)
		name, hasExtension := strings.CutSuffix(rest, extension)
		if hasPrefix && hasExtension {
			names = append(names, name)
		}
	}
	return names
}
