package cdi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/libs"
)

// Legacy keeps the CDI names alive that the kubelet got from the vendor's plugins, and gives the
// runtime again at each restart of a container. It uses the vendor's own file names, so that no name
// is ever in two files.
type Legacy struct {
	Dir    string
	Driver string
}

const (
	legacyVersion = "0.5.0"
	common        = "common"
)

// ours begins each file that Legacy writes. The vendor's are YAML.
var ours = []byte(`{"cdiVersion"`)

func (l Legacy) kind() string { return "k8s." + l.Driver + "/npu" }

func (l Legacy) file(name string) string {
	return filepath.Join(l.Dir, strings.Replace(l.kind(), "/", "-", 1)+"_"+filepath.Base(name)+".yaml")
}

// HasClaim reports whether the vendor's plugin has prepared a claim during this boot.
func (l Legacy) HasClaim(claim string) bool {
	_, err := os.Stat(l.file(claim))
	return err == nil
}

// WriteClaim defines a claim's devices under the vendor's names for them.
func (l Legacy) WriteClaim(claim string, names []string, devices []Device, mounts []libs.Mount) error {
	spec := specs.Spec{Version: legacyVersion, Kind: l.kind()}
	for i, device := range devices {
		spec.Devices = append(spec.Devices, specs.Device{Name: claim + "-" + names[i], ContainerEdits: specs.ContainerEdits{DeviceNodes: device.nodes()}})
	}
	return errors.Join(keep(l.file(common), libraries(l.kind(), common, mounts)), keep(l.file(claim), spec))
}

// WriteRuntime stands in for the spec that the vendor's toolkit deletes as it ends.
func (l Legacy) WriteRuntime(mounts []libs.Mount) error {
	file := filepath.Join(l.Dir, VendorSpec)
	if data, err := os.ReadFile(file); err == nil && !bytes.HasPrefix(data, ours) {
		return nil // a toolkit that still runs would only write it again
	}
	return keep(file, libraries("rebellions.ai/npu", "runtime", mounts))
}

func libraries(kind, name string, mounts []libs.Mount) specs.Spec {
	device := specs.Device{Name: name}
	for _, mount := range mounts {
		device.ContainerEdits.Mounts = append(device.ContainerEdits.Mounts, readOnly(mount))
	}
	return specs.Spec{Version: legacyVersion, Kind: kind, Devices: []specs.Device{device}}
}

func keep(file string, spec specs.Spec) error {
	data, err := json.Marshal(spec)
	if err != nil || host.HasContent(file, data) {
		return err
	}
	return renameio.WriteFile(file, data, 0o600, renameio.WithTempDir(filepath.Dir(file)))
}

// RemoveClaim deletes a claim's spec, whoever wrote it.
func (l Legacy) RemoveClaim(claim string) error {
	if err := os.Remove(l.file(claim)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveShared deletes the lists of libraries that Legacy wrote, once no holder needs them.
func (l Legacy) RemoveShared() {
	for _, file := range []string{l.file(common), filepath.Join(l.Dir, VendorSpec)} {
		if data, err := os.ReadFile(file); err == nil && bytes.HasPrefix(data, ours) {
			_ = os.Remove(file) // one that stays only names files, and goes with the boot
		}
	}
}
