package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func attributesOf(device resourceapi.Device) map[string]string {
	attributes := map[string]string{}
	for name, value := range device.Attributes {
		if value.IntValue != nil {
			attributes[string(name)] = fmt.Sprintf("int %d", *value.IntValue)
		} else if value.BoolValue != nil {
			attributes[string(name)] = fmt.Sprintf("bool %t", *value.BoolValue)
		} else {
			attributes[string(name)] = *value.StringValue
		}
	}
	return attributes
}

func TestSliceDescribesTheDevices(t *testing.T) {
	hardware := sim.CA25x8()
	r := readyRig(t, hardware)
	device, chip := r.awaitOffered(upTo(32)...).Spec.Devices[17], hardware.Chips[17]
	want := map[string]string{
		"product": "RBLN-CA25", "family": "atom", "position": "int 17",
		"block2": "int 8", "block4": "int 4", "block8": "int 2", "block16": "int 1", "block32": "int 0",
		"vf": "bool false", "numVFs": "int 0", "partitionMode": "none", "parentPCIBusID": "", "deviceNodeName": "rbln17", "iommuGroup": "int -1",
		"type": "npu", "productName": "RBLN-CA25", "sid": chip.Serial, "uuid": chip.UUID, "pciDeviceID": "0x1250",
		"pciLinkSpeed": "32.0GT/s", "pciLinkWidth": "16", "firmwareVersion": hardware.DriverVersion, "driverVersion": hardware.DriverVersion,
		"resource.kubernetes.io/pciBusID": "0000:86:00.0", "resource.kubernetes.io/pcieRoot": "pci0000:80", "resource.kubernetes.io/numaNode": "int 1",
		"dra.net/numaNode": "int 1",
	}
	if diff := cmp.Diff(want, attributesOf(device)); diff != "" {
		t.Errorf("attributes (-want +got):\n%s", diff)
	}
	if memory := device.Capacity["memory"].Value; device.Name != "npu-0000-86-00-0" || memory.Value() != chip.Memory {
		t.Errorf("device %s has the memory %s, want npu-0000-86-00-0 with %d", device.Name, &memory, chip.Memory)
	}
	status := r.object().Status
	if got := fmt.Sprint(status.Product, " ", status.Family, " ", status.NPUs, status.Healthy, status.Free, " ", status.API, " ", status.DriverVersion); got != "RBLN-CA25 atom 32 32 32 dra "+hardware.DriverVersion {
		t.Errorf("status = %s", got)
	}
	if got := fmt.Sprint(status.Blocks[2:]); got != "[{8 [0 8 16 24]} {16 [0 16]} {32 [0]}]" {
		t.Errorf("the larger blocks = %s", got)
	}
}

func TestValuesThatKubernetesRejectsDoNotCostTheSlice(t *testing.T) {
	hardware := sim.Cards("9999", 2)
	hardware.DriverVersion = "3.4.1~rc1"
	hardware.Chips[0].Serial = "7" + strings.Repeat("é", 100) // the limit falls inside a character
	hardware.Chips[1].NUMA = -1
	hardware.Chips[0].NUMA = -1
	r := readyRig(t, hardware)
	attributes := attributesOf(r.awaitOffered(0, 1).Spec.Devices[0])
	if attributes["product"] != sim.UnknownProduct || attributes["driverVersion"] != "3.4.1~rc1" || attributes["sid"] != "7"+strings.Repeat("é", 31) {
		t.Errorf("attributes = %v", attributes)
	}
	for _, name := range []string{"resource.kubernetes.io/numaNode", "dra.net/numaNode"} {
		if numa, present := attributes[name]; present {
			t.Errorf("%s = %s; Kubernetes leaves it out for a device with no affinity", name, numa)
		}
	}
	r.wantExactly(r.prepare(r.claim(0)), 0)
}

func TestNodeWithoutNPUsReportsACompletedScan(t *testing.T) {
	t.Parallel()
	hardware := sim.CA22x8()
	hardware.Chips, hardware.Driver = nil, sim.DriverNone
	r := newRig(t, defaultServer, hardware)
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "NoNPUs")
	if status := r.object().Status; status.BootID == "" || len(r.slices()) > 0 {
		t.Errorf("status = %+v with %d slices, want a boot ID and no slice", status, len(r.slices()))
	}
}

func TestNodeWithoutDriverSaysSo(t *testing.T) {
	t.Parallel()
	hardware := sim.CR13x4()
	hardware.Driver = sim.DriverNone
	r := newRig(t, defaultServer, hardware)
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "DriverMissing")
	r.awaitOffered()
	if s := r.object().Status; s.Family != "rebel100" || s.Product != "RBLN-CR13" || s.NPUs != 4 || s.Healthy != 0 {
		t.Errorf("status = %+v, want the family, product and count without a driver", s)
	}
}
