package takeover

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

const (
	claimKind     = "k8s.npu.rebellions.ai/npu"
	claimPrefix   = "k8s.npu.rebellions.ai-npu_"
	specExtension = ".yaml"
	// commonName is the name of the CDI device that the vendor's DRA driver adds to every claim.
	commonName = "common"
)

// claimSpec is the name of the vendor's spec file for a claim's devices.
func claimSpec(uid string) string { return claimPrefix + uid + specExtension }

// sharedSpec is a spec of the vendor's that has only the driver's files, and serves all holders of one kind.
type sharedSpec struct {
	file, kind string
	devices    []string
}

var sharedSpecs = map[v1alpha1.HolderKind]sharedSpec{
	v1alpha1.HolderPod:   {cdi.VendorSpec, "rebellions.ai/npu", []string{"runtime", "all"}},
	v1alpha1.HolderClaim: {claimSpec(commonName), claimKind, []string{commonName}},
}

// Specs keeps the vendor's CDI names resolving, since the kubelet replays them for as long as their pods last. It writes
// our versions of the specs into the vendor's own files. So no name is ever in two files, even if the vendor's
// components come back after the agent has gone. It implements [inject.AdoptedSpecs].
type Specs struct {
	dir string
	// keepsToolkitSpec says that the spec of the vendor's container toolkit is the administrator's, if there is one.
	keepsToolkitSpec bool

	// mu is held while the shared specs change. mayHaveShared is false once there are known to be none of ours.
	mu            sync.Mutex
	mayHaveShared bool
}

// NewSpecs returns the vendor's specs in the container runtime's CDI directory.
func NewSpecs(dir string, keepsToolkitSpec bool) *Specs {
	cdi.RemoveTemporaryFiles(dir, claimPrefix)
	return &Specs{dir: dir, keepsToolkitSpec: keepsToolkitSpec, mayHaveShared: true}
}

// Write implements [inject.AdoptedSpecs].
func (s *Specs) Write(record ledger.Record, claim cdi.Claim) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayHaveShared = true
	shared := sharedSpecs[record.Kind]
	if record.Kind == v1alpha1.HolderPod && s.keepsToolkitSpec && s.isVendorsVersion(shared.file) {
		return false, nil
	}
	changed, err = s.write(shared.file, cdi.FilesSpec(shared.kind, shared.devices, claim.Mounts))
	if err != nil || record.Kind == v1alpha1.HolderPod {
		return changed, err
	}
	if len(claim.Devices) == 0 {
		return changed, s.Remove(claim.UID) // Runtimes refuse a spec with no device.
	}
	vendorName := func(device cdi.Device) []string { return []string{claim.UID + "-" + device.VendorName} }
	rewritten, err := s.write(claimSpec(claim.UID), claim.Spec(claimKind, vendorName))
	return changed || rewritten, err
}

func (s *Specs) write(file string, spec *specs.Spec) (changed bool, err error) {
	data, err := cdi.Encode(spec) // JSON is also YAML.
	if err != nil {
		return false, err
	}
	return cdi.WriteFile(filepath.Join(s.dir, file), append([]byte(cdi.OwnVersionHeader), data...))
}

// Remove implements [inject.AdoptedSpecs].
func (s *Specs) Remove(uid string) error {
	return host.RemoveFile(filepath.Join(s.dir, claimSpec(uid)))
}

// RemoveUnused implements [inject.AdoptedSpecs].
func (s *Specs) RemoveUnused(listRecords func() []ledger.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.mayHaveShared {
		return nil
	}
	var errs []error
	inUse := false
	for kind, shared := range sharedSpecs {
		needsSpec := func(r ledger.Record) bool { return r.Adopted() && r.Kind == kind && !r.Unprepared() }
		if slices.ContainsFunc(listRecords(), needsSpec) {
			inUse = true
		} else {
			errs = append(errs, s.removeOurVersion(shared.file))
		}
	}
	err := errors.Join(errs...)
	s.mayHaveShared = inUse || err != nil
	return err
}

// isVendorsVersion reports whether the spec is there, and was not written by us.
func (s *Specs) isVendorsVersion(file string) bool {
	data, err := os.ReadFile(filepath.Join(s.dir, file))
	return err == nil && !cdi.IsOwnVersion(data)
}

// removeOurVersion deletes the spec if we wrote it.
func (s *Specs) removeOurVersion(file string) error {
	if data, _ := os.ReadFile(filepath.Join(s.dir, file)); !cdi.IsOwnVersion(data) {
		return nil
	}
	return host.RemoveFile(filepath.Join(s.dir, file))
}

// claims lists the UIDs of the claims that have a spec under the vendor's names.
func (s *Specs) claims() []string {
	return slices.DeleteFunc(cdi.ListSpecs(s.dir, claimPrefix, specExtension), func(uid string) bool { return uid == commonName })
}

// givesGroup reports whether the claim's spec, in either version, gives containers this node of the host as their group.
func (s *Specs) givesGroup(uid string, group npu.DeviceNode) bool {
	spec, _, _ := cdi.ReadVendorSpec(s.dir, claimSpec(uid)) // A spec that cannot be read gives nothing.
	nodes := spec.ContainerEdits.DeviceNodes
	for _, device := range spec.Devices {
		nodes = append(nodes, device.ContainerEdits.DeviceNodes...)
	}
	return slices.ContainsFunc(nodes, func(node *specs.DeviceNode) bool {
		if node == nil || node.Path != host.GroupNode || cmp.Or(node.HostPath, node.Path) != group.Path {
			return false
		}
		hasGroupsNumbers := node.Major == int64(group.Major) && node.Minor == int64(group.Minor)
		return hasGroupsNumbers || node.Major == 0
	})
}
