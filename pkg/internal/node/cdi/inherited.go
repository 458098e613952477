package cdi

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/libs"
)

// The kubelet replays the CDI names that the vendor's plugins gave it for as long as their pods last.
// The specs that keep those names resolving go into the vendor's own files. So no name is ever in two
// files, also if the vendor's components come back after the agent has gone.
const (
	vendorClaimKind   = "k8s.npu.rebellions.ai/npu"
	vendorClaimPrefix = "k8s.npu.rebellions.ai-npu_"
	vendorExtension   = ".yaml"
	vendorCommon      = "common"
	// inheritedHeader tells our version of such a file from the vendor's.
	inheritedHeader = "# Written by rbln-node for pods that the vendor's plugins started.\n"
)

// VendorFile is one of the vendor's specs.
type VendorFile struct {
	name, kind string
	devices    []string
}

// The specs of the vendor's device plugin and DRA driver that have only the driver's files, and serve all their pods.
var (
	Runtime = VendorFile{VendorSpec, "rebellions.ai/npu", []string{"runtime", "all"}}
	Common  = VendorFile{VendorClaim(vendorCommon).name, vendorClaimKind, []string{vendorCommon}}
)

// VendorClaim is the spec of a claim's devices.
func VendorClaim(claim string) VendorFile {
	return VendorFile{name: vendorClaimPrefix + claim + vendorExtension}
}

// WriteLibraries makes the spec's names give these files, and reports whether it had to change it.
func (s *Specs) WriteLibraries(file VendorFile, mounts []libs.Mount) (changed bool, err error) {
	spec := &specs.Spec{Kind: file.kind}
	for _, name := range file.devices {
		spec.Devices = append(spec.Devices, specs.Device{Name: name, ContainerEdits: specs.ContainerEdits{Mounts: readOnlyAll(mounts)}})
	}
	return s.writeInherited(file.name, spec)
}

// IsForeign reports whether the spec is there, and someone else wrote it.
func (s *Specs) IsForeign(file VendorFile) bool {
	data, err := os.ReadFile(filepath.Join(s.dir, file.name))
	return err == nil && !isInherited(data)
}

// RemoveInherited deletes the spec, unless someone else wrote it.
func (s *Specs) RemoveInherited(file VendorFile) error {
	if data, _ := os.ReadFile(filepath.Join(s.dir, file.name)); !isInherited(data) {
		return nil
	}
	return host.RemoveFile(filepath.Join(s.dir, file.name))
}

// WriteInherited is Write for the names that the vendor's DRA driver gave a claim's devices.
func (s *Specs) WriteInherited(claim Claim) (changed bool, err error) {
	file := VendorClaim(claim.UID).name
	if len(claim.Devices) == 0 {
		return false, host.RemoveFile(filepath.Join(s.dir, file))
	}
	spec := &specs.Spec{Kind: vendorClaimKind, ContainerEdits: claim.edits()}
	for _, device := range claim.Devices {
		addDevice(spec, claim.UID+"-"+device.VendorName, specs.ContainerEdits{DeviceNodes: device.nodes()})
	}
	return s.writeInherited(file, spec)
}

func (s *Specs) writeInherited(file string, spec *specs.Spec) (changed bool, err error) {
	if spec.Version, err = specs.MinimumRequiredVersion(spec); err != nil {
		return false, err
	}
	data, err := json.Marshal(spec) // which is also YAML
	if err != nil {
		return false, err
	}
	return s.writeFile(file, append([]byte(inheritedHeader), data...))
}

func isInherited(data []byte) bool { return bytes.HasPrefix(data, []byte(inheritedHeader)) }

// VendorClaims lists the claims that have a spec in dir under the vendor's names.
func VendorClaims(dir string) []string {
	files, _ := os.ReadDir(dir) // no directory, no specs
	var claims []string
	for _, file := range files {
		rest, theirs := strings.CutPrefix(file.Name(), vendorClaimPrefix)
		if claim, isSpec := strings.CutSuffix(rest, vendorExtension); theirs && isSpec && claim != vendorCommon {
			claims = append(claims, claim)
		}
	}
	return claims
}
