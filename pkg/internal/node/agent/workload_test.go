package agent_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/api/metadata"
	"k8s.io/dynamic-resource-allocation/devicemetadata"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/usage"
	binder "rbln-npu-operator/pkg/internal/node/vfio"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// checkMetadata checks that a launcher with one request gets its chip, and one file that describes it.
func (r *rig) checkMetadata(devices prepared, chip int, dirs ...string) error {
	spec, err := r.launch(devices, chip)
	if err != nil {
		return err
	}
	if len(spec.Mounts) != len(dirs) {
		return fmt.Errorf("the mounts are %v, want one in each of %s", spec.Mounts, dirs)
	}
	for _, dir := range dirs {
		want := "/var/run/kubernetes.io/dra-device-attributes/" + dir + "/npu.rebellions.ai-metadata.json"
		isWanted := func(mount oci.Mount) bool { return mount.Destination == want && mount.Source == spec.Mounts[0].Source }
		if !slices.ContainsFunc(spec.Mounts, isWanted) {
			return fmt.Errorf("the mounts are %v, want the one file at %s too", spec.Mounts, want)
		}
	}
	data, err := os.ReadFile(spec.Mounts[0].Source)
	if err != nil {
		return err
	}
	stream := json.NewDecoder(bytes.NewReader(data))
	for _, version := range []string{"v1alpha1", "v1beta1"} {
		var object json.RawMessage
		var read metadata.DeviceMetadata
		if err := stream.Decode(&object); err != nil || !bytes.Contains(object, []byte(`"apiVersion":"metadata.resource.k8s.io/`+version)) {
			return errors.Join(err, fmt.Errorf("no %s in %s", version, data))
		}
		if err := devicemetadata.DecodeMetadataFromStream(json.NewDecoder(bytes.NewReader(object)), &read); err != nil {
			return err
		}
		if described := read.Requests[0].Devices; len(described) != 1 || *described[0].Attributes["resource.kubernetes.io/pciBusID"].StringValue != r.address(chip) {
			return fmt.Errorf("want %s alone in %s", r.address(chip), object)
		}
	}
	return nil
}

func TestWorkloadChangesThroughDRA(t *testing.T) {
	r := bindingRig(t, chips(3))
	r.start()
	r.awaitWorkload(forContainers, "Ready", "")
	early := r.claimOf(request{name: "npu", chips: []int{1}, class: vfioClass})
	_, err := r.tryPrepare(early)
	wantError(t, err, "are for containers")
	must(t, r.Delete(t.Context(), early))

	job := r.claim(0)
	devices := r.prepare(job)
	r.setWorkload(forVMs, v1alpha1.APIDRA, false)
	r.awaitWorkload(forContainers, "ChangingWorkload", job.Name)
	r.wantExactly(devices, 0)
	exit := r.open("/dev/rbln2")
	r.unprepare(job)
	must(t, r.Delete(t.Context(), job))
	r.awaitWorkload(forContainers, "ChangingWorkload", "qemu-kvm")
	r.wantDrivers(native, native, native)
	exit()

	r.awaitWorkload(forVMs, "Ready", "")
	must(t, r.host.ResetCalls())
	r.wantDrivers(vfio, vfio, vfio)
	r.awaitReadyFiles("vfio-pci-ready")
	got := r.awaitOffered(0, 1, 2).Spec.Devices[1].Attributes
	if *got["type"].StringValue != "vfio" || *got["pciDeviceID"].StringValue != "1220" || fmt.Sprint(*got["iommuGroup"].IntValue) != r.pciLink(1, "iommu_group") {
		t.Errorf("attributes = %v", got)
	}
	late := r.claim(0)
	_, err = r.tryPrepare(late)
	wantError(t, err, "are for virtual machines")
	must(t, r.Delete(t.Context(), late))

	vm := r.claimOf(request{name: "a", chips: []int{0}, class: vfioClass}, request{name: "b", chips: []int{1}, class: vfioClass})
	templated := r.claimOf(request{name: "npu", chips: []int{2}, class: vfioClass})
	templated.Annotations = map[string]string{resourceapi.PodResourceClaimAnnotation: "own"}
	must(t, r.Update(t.Context(), templated))
	exit = r.open(r.groupNode(2))
	_, err = r.tryPrepare(templated)
	wantError(t, err, "in use by", "qemu-kvm")
	r.awaitOffered(0, 1)
	exit()
	devices = r.prepare(vm)
	must(t, r.checkMetadata(r.prepare(templated), 2, "resourceclaimtemplates/own/npu", "resourceclaims/"+templated.Name+"/npu"))
	r.unprepare(templated)
	must(t, r.Delete(t.Context(), templated))
	served := func() error { return r.checkMetadata(devices.request("b"), 1, "resourceclaims/"+vm.Name+"/b") }
	must(t, served())
	must(t, os.Rename(r.config.RunDir+"/metadata", r.config.RunDir+"/gone")) // in one step, since the agent mends it at once
	eventually(t, served)
	if calls := r.host.Calls(); len(calls) > 0 {
		t.Errorf("a node for virtual machines ran rbln-smi %q", calls)
	}

	// The holder outlives a reboot, although the node has been asked to change back.
	r.setWorkload(forContainers, v1alpha1.APIDRA, false)
	r.awaitWorkload(forVMs, "ChangingWorkload", vm.Name)
	r.reboot()
	eventually(t, served)
	exit = r.open(r.groupNode(0))
	r.unprepare(vm)
	must(t, r.Delete(t.Context(), vm))
	r.awaitWorkload(forVMs, "ChangingWorkload", "qemu-kvm")
	r.wantDrivers(vfio, vfio)
	exit()

	r.awaitWorkload(forContainers, "Ready", "")
	r.awaitOffered(0, 1, 2)
	r.awaitReadyFiles("driver-ready", "toolkit-ready")
	r.awaitClean()
	r.wantExactly(r.prepare(r.claim(0, 1)), 0, 1)
	if left, _ := filepath.Glob(r.config.RunDir + "/metadata/*"); len(left) > 0 {
		t.Errorf("metadata with no virtual machine: %v", left)
	}
}

func TestWorkloadWithTheSandboxPlugin(t *testing.T) {
	r := bindingRig(t, chips(3))
	r.start()
	r.awaitWorkload(forContainers, "Ready", "")
	r.setWorkload(forVMs, v1alpha1.APIDevicePlugin, false)
	r.awaitHealthy(sandboxName, 0, 1, 2)
	r.awaitWorkload(forVMs, "Ready", "sandbox")

	ids := r.deviceNames(2, 0)
	response, err := r.manager.plugin(sandboxName).client.Allocate(t.Context(), &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: ids}}})
	must(t, err)
	answer := response.ContainerResponses[0]
	if want := strings.Join(r.addresses(0, 2), ","); len(answer.Envs) != 1 || answer.Envs["PCI_RESOURCE_REBELLIONS_AI_RBLN-CA22_PF"] != want || len(answer.Mounts) > 0 {
		t.Errorf("answer = %v, want only the variable with %s", answer, want)
	}
	start := func() error {
		if _, err := r.manager.plugin(sandboxName).client.PreStartContainer(t.Context(), &api.PreStartContainerRequest{DevicesIds: ids}); err != nil {
			return err
		}
		var nodes []string
		for _, device := range answer.Devices {
			if target, _ := os.Readlink(device.HostPath); target != device.ContainerPath && device.HostPath != device.ContainerPath {
				return fmt.Errorf("%s leads to %q", device.ContainerPath, target)
			}
			nodes = append(nodes, device.ContainerPath)
		}
		if want := []string{"/dev/vfio/vfio", r.groupNode(0), r.groupNode(2)}; !slices.Equal(nodes, want) {
			return fmt.Errorf("the container gets %v, want %v", nodes, want)
		}
		return nil
	}
	r.listAs(sandboxName, "launcher", 0, 2)
	must(t, start())
	r.awaitStatus("the holder", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Free == 1 && len(s.Holders) == 1 && s.Holders[0].Kind == v1alpha1.HolderVM && s.Holders[0].Name == "launcher"
	})

	rebinds := func() int { return len(r.host.Rebinds()) }
	before := rebinds()
	r.restart()
	r.awaitWorkload(forVMs, "Ready", "")
	if rebinds() != before {
		t.Error("a restart of the agent bound a device")
	}
	r.reboot()
	r.awaitHealthy(sandboxName, 0, 1, 2)
	eventually(t, start)

	// As if the reboot had renumbered the groups.
	r.stop()
	file := records(t, r.config.StateDir)[0]
	data, err := os.ReadFile(file)
	must(t, err)
	must(t, os.WriteFile(file, bytes.Replace(data, []byte(`"iommuGroup":"`), []byte(`"iommuGroup":"99`), 1), 0o600))
	r.startKubelet()
	r.restart()
	r.awaitHealthy(sandboxName, 0, 1, 2)
	wantError(t, start(), "was in IOMMU group 99", "recreate the pod")

	r.setFence("uninstall", "")
	r.awaitWorkload(forVMs, "Withdrawn", "launcher")
	r.list("launcher")
	r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
	r.awaitClean()
	r.setFence("", "")
	r.setWorkload(forContainers, v1alpha1.APIDevicePlugin, false)
	r.awaitHealthy(resourceName, 0, 1, 2)
	r.runLimitsPod(1)
	if left := r.manager.plugin(sandboxName).devices; len(left) > 0 {
		t.Errorf("the kubelet still has %v", left)
	}
}

func TestWorkloadSurvivesKillsInARebind(t *testing.T) {
	r := bindingRig(t, chips(2))
	r.start()
	r.awaitWorkload(forContainers, "Ready", "")
	// A device takes three writes. Before the second it has an override, before the third no driver, and then it is done.
	for n := 2; n <= 4; n++ {
		for _, workload := range []v1alpha1.Workload{forVMs, forContainers} {
			r.setWorkload(workload, v1alpha1.APIDRA, true)
			r.awaitWorkload(workload, "BindingFailed", "VFIO manager is off")
			r.stop()
			v := r.startVictim(n, nil)
			v.only = "/sys/"
			v.arm()
			r.setWorkload(workload, v1alpha1.APIDRA, false)
			eventually(t, func() error {
				if !v.killed.Load() {
					return errors.New("the agent has not reached the step")
				}
				return nil
			})
			from, to := native, vfio
			if workload == forContainers {
				from, to = to, from
			}
			r.wantDrivers([]string{from, "", to}[n-2], from)
			r.restart()
			r.awaitWorkload(workload, "Ready", "")
			r.wantDrivers(to, to)
		}
	}
}

func TestWorkloadLeavesAChipThatWasGivenBackByHand(t *testing.T) {
	r := bindingRig(t, chips(1))
	r.setWorkload(forVMs, v1alpha1.APIDRA, false)
	r.start()
	r.awaitWorkload(forVMs, "Ready", "")
	r.setWorkload(forContainers, v1alpha1.APIDRA, true)
	r.awaitWorkload(forContainers, "BindingFailed", "VFIO manager is off")
	byHand := binder.Binder{Root: host.Root(r.host.Root()), Timeout: time.Minute, CheckNotInUse: usage.CheckUnbind}
	must(t, byHand.Restore(t.Context(), npu.Address(r.address(0))))
	r.awaitWorkload(forContainers, "Ready", "")
	eventually(t, func() error {
		if record, err := os.ReadFile(r.config.StateDir + "/workload.json"); err == nil {
			return fmt.Errorf("the agent would take it from vfio-pci again: %s", record)
		}
		return nil
	})
}

func TestWorkloadObstacles(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		reason, fix string
		change      func(*sim.Spec)
		drivers     []string
	}{
		{"NoIOMMU", "intel_iommu=on", func(s *sim.Spec) { s.NoIOMMU = true }, []string{native, native}},
		{"NoVFIOModule", "vfio_iommu_type1", func(s *sim.Spec) { s.NoVFIO = true }, []string{native, native}},
		{"IOMMUGroupShared", "ACS", func(s *sim.Spec) {
			s.Foreign = append(s.Foreign, sim.Function{Address: "0000:f0:00.0", Root: s.Chips[0].Root, Vendor: "15b3", DeviceID: "101d", Class: "020000"})
			s.Chips[0].SharesGroupWith = "0000:f0:00.0"
		}, []string{native, vfio}},
	} {
		t.Run(c.reason, func(t *testing.T) {
			hardware := chips(2)
			c.change(&hardware)
			r := bindingRig(t, hardware)
			r.setWorkload(forVMs, v1alpha1.APIDRA, false)
			r.start()
			r.awaitWorkload(forVMs, c.reason, c.fix)
			if c.drivers[1] == vfio {
				r.awaitOffered(1)
			} else {
				r.awaitOffered()
			}
			r.wantDrivers(c.drivers...)
		})
	}
}

func TestWorkloadChangeKeepsBadChipsFromVMs(t *testing.T) {
	hardware := chips(3)
	r := bindingRig(t, hardware)
	r.start()
	r.awaitWorkload(forContainers, "Ready", "")
	must(t, r.host.SetStatus(r.address(0), sim.Fault))
	patch := fmt.Appendf(nil, `{"spec":{"outOfService":%q}}`, hardware.Chips[1].Serial)
	must(t, r.Patch(t.Context(), r.object(), client.RawPatch(types.MergePatchType, patch)))
	r.awaitOffered(2)
	r.setWorkload(forVMs, v1alpha1.APIDRA, false)
	if status := r.awaitWorkload(forVMs, "Ready", ""); status.Free != 1 {
		t.Errorf("%d chips are free for virtual machines, want 1: %+v", status.Free, status.Devices)
	}
	r.awaitOffered(2)
	if card := r.object().Status.Devices[1].Card; card != hardware.Chips[1].Serial {
		t.Errorf("the drained chip's card is %q, so the controller would not take it for drained", card)
	}
}
