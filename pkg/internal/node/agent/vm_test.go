package agent_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

const (
	forVMs        = v1alpha1.WorkloadVMPassthrough
	forContainers = v1alpha1.WorkloadContainer
	vfioClass     = "vfio-npu.rebellions.ai"
	sandboxName   = "rebellions.ai/RBLN-CA22_PF"
	native, vfio  = "rebellions", "vfio-pci"
)

func chips(n int) sim.Spec { return sim.Cards("0x1220", n) }

// bindingRig is a node whose kernel acts on writes to its binding files. Its agent has not started.
func bindingRig(t *testing.T, hardware sim.Spec) *rig {
	t.Helper()
	t.Parallel()
	r := newRig(t, defaultServer, hardware)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.host.ServeBinding(ctx) }()
	t.Cleanup(func() {
		r.stop()
		cancel()
		must(t, <-done)
	})
	return r
}

func (r *rig) setWorkload(workload v1alpha1.Workload, api v1alpha1.API, keepBinding bool) {
	r.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"workload":%q,"api":%q,"keepBinding":%t}}`, workload, api, keepBinding)
	must(r.t, r.Patch(r.t.Context(), r.object(), client.RawPatch(types.MergePatchType, patch)))
}

// awaitWorkload waits until the present spec is answered with this workload and reason for Ready.
func (r *rig) awaitWorkload(workload v1alpha1.Workload, reason, inMessage string) v1alpha1.RBLNNodeStatus {
	r.t.Helper()
	generation := r.object().Generation
	return r.awaitStatus(fmt.Sprintf("%s, %s and %q", workload, reason, inMessage), func(s v1alpha1.RBLNNodeStatus) bool {
		ready := meta.FindStatusCondition(s.Conditions, v1alpha1.NodeReady)
		return s.ObservedGeneration == generation && s.Workload == workload && ready != nil && ready.Reason == reason && strings.Contains(ready.Message, inMessage)
	})
}

func (r *rig) pciFile(chip int, name string) string {
	return filepath.Join(r.host.Root(), "sys/bus/pci/devices", r.address(chip), name)
}

func (r *rig) pciLink(chip int, name string) string {
	target, _ := os.Readlink(r.pciFile(chip, name))
	return target[strings.LastIndex(target, "/")+1:]
}

func (r *rig) groupNode(chip int) string { return "/dev/vfio/" + r.pciLink(chip, "iommu_group") }

func (r *rig) wantDrivers(drivers ...string) {
	r.t.Helper()
	for chip, want := range drivers {
		if got := r.pciLink(chip, "driver"); got != want {
			r.t.Fatalf("chip %d is bound to %q, want %q", chip, got, want)
		}
	}
}

// open shows in the host's /proc a process that has the node open.
func (r *rig) open(node string) (exit func()) {
	r.t.Helper()
	process := filepath.Join(r.host.Root(), "proc", strconv.Itoa(1000+int(r.serial.Add(1))))
	must(r.t, os.MkdirAll(process+"/fd", 0o755))
	must(r.t, os.WriteFile(process+"/comm", []byte("qemu-kvm\n"), 0o644))
	must(r.t, os.Symlink(filepath.Join(r.host.Root(), node), process+"/fd/9"))
	return func() { must(r.t, os.RemoveAll(process)) }
}

// launch returns what the runtime makes of a claim's devices, if its nodes are exactly those of the chips.
func (r *rig) launch(devices prepared, chips ...int) (*oci.Spec, error) {
	cache, err := cdi.NewCache(cdi.WithSpecDirs(r.config.CDIDir), cdi.WithAutoRefresh(false))
	if err != nil {
		return nil, err
	}
	var ids, got []string
	for _, device := range devices {
		ids = append(ids, device.CdiDeviceIds...)
	}
	spec := &oci.Spec{Process: &oci.Process{}, Linux: &oci.Linux{}}
	if _, err := cache.InjectDevices(spec, ids...); err != nil {
		return nil, err
	}
	for _, node := range spec.Linux.Devices {
		var stat unix.Stat_t
		if err := unix.Stat(filepath.Join(r.host.Root(), node.Path), &stat); err != nil || stat.Rdev != unix.Mkdev(uint32(node.Major), uint32(node.Minor)) {
			return nil, fmt.Errorf("%s is not the host's node of that name", node.Path)
		}
		if node.UID == nil || node.GID == nil || *node.UID != 107 || *node.GID != 107 {
			return nil, fmt.Errorf("%s does not belong to 107:107", node.Path)
		}
		got = append(got, node.Path)
	}
	want := []string{"/dev/vfio/vfio"}
	for _, chip := range chips {
		want = append(want, r.groupNode(chip))
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		return nil, fmt.Errorf("the container gets %v, want %v", got, want)
	}
	return spec, nil
}
