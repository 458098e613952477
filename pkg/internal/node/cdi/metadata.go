package cdi

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/api/metadata/install"
	"k8s.io/dynamic-resource-allocation/api/metadata/v1alpha1"
	"k8s.io/dynamic-resource-allocation/api/metadata/v1beta1"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/libs"
	"rbln-npu-operator/pkg/internal/npu"
)

var metadataCodecs = sync.OnceValue(func() serializer.CodecFactory { return serializer.NewCodecFactory(install.NewScheme()) })

// Metadata keeps the device metadata files, from which KubeVirt learns a claim's PCI addresses.
//
// The format and paths are those of kubeletplugin.EnableDeviceMetadata. Its writer is not used: it
// writes for every claim, lets a prepare succeed without the file, and never writes a lost one again.
type Metadata struct {
	// Dir must have the same path on the host.
	Dir          string
	Driver, Pool string
	// Attributes returns those that a device has in the slice.
	Attributes func(npu.Device) map[resourceapi.QualifiedName]resourceapi.DeviceAttribute
}

// Write makes the file of one request describe these devices, and reports whether it had to change it.
func (m Metadata) Write(claim ledger.Record, request string, devices []npu.Device) (mounts []libs.Mount, changed bool, err error) {
	described := metadata.DeviceMetadataRequest{Name: request}
	for _, device := range devices {
		described.Devices = append(described.Devices, metadata.Device{Driver: m.Driver, Pool: m.Pool, Name: device.Address.Name(), Attributes: m.Attributes(device)})
	}
	object := &metadata.DeviceMetadata{
		ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: claim.Name, UID: types.UID(claim.ID), Generation: 1},
		Requests:   []metadata.DeviceMetadataRequest{described},
	}
	file := filepath.Join(m.Dir, claim.ID, request+extension)
	// KubeVirt looks under the claim's own name whenever the VM names the claim, even one that was made from a template.
	mounts = []libs.Mount{{HostPath: file, ContainerPath: metadata.ResourceClaimFilePath(m.Driver, claim.Name, request)}}
	if claim.PodClaim != "" {
		object.PodClaimName = &claim.PodClaim
		byTemplate := metadata.ResourceClaimTemplateFilePath(m.Driver, claim.PodClaim, request)
		mounts = append(mounts, libs.Mount{HostPath: file, ContainerPath: byTemplate})
	}
	// A reader takes the first version that it knows, and the oldest readers only the first.
	var stream bytes.Buffer
	for _, version := range []schema.GroupVersion{v1alpha1.SchemeGroupVersion, v1beta1.SchemeGroupVersion} {
		if err := metadataCodecs().LegacyCodec(version).Encode(object, &stream); err != nil {
			return nil, false, fmt.Errorf("encode the device metadata: %w", err)
		}
	}
	if changed, err = host.WriteFileIfChanged(file, stream.Bytes(), 0o644); err != nil {
		return nil, false, fmt.Errorf("write the device metadata: %w", err)
	}
	return mounts, changed, nil
}

// Remove deletes a claim's files, if it has any.
func (m Metadata) Remove(claim string) error {
	if m.Dir == "" || claim != filepath.Base(claim) || !filepath.IsLocal(claim) || claim == "." {
		return nil
	}
	return os.RemoveAll(filepath.Join(m.Dir, claim))
}
