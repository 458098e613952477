package agent_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// vmRig is a running node for virtual machines.
func vmRig(t *testing.T, hardware sim.Spec, api v1alpha1.API) *rig {
	t.Helper()
	r := bindingRig(t, hardware)
	r.setWorkload(forVMs, api, false)
	r.start()
	r.awaitWorkload(forVMs, "Ready", "")
	return r
}

// dividedChip is a node whose first chip has one virtual function, at the returned address.
func dividedChip() (hardware sim.Spec, vf string) {
	hardware = sim.Cards("2130", 2)
	hardware.Chips[0].VFs = 1
	return hardware, strings.TrimSuffix(hardware.Chips[0].Address, "0") + "1"
}

func TestChipIsNotBoundWholeWhileItsFunctionHasAHolder(t *testing.T) {
	hardware, vf := dividedChip()
	r := vmRig(t, hardware, v1alpha1.APIDRA)
	vm := r.claimOf(request{name: "npu", addresses: []string{vf}, class: vfioClass})
	r.prepare(vm)
	eventually(t, func() error { _, err := os.Stat(r.config.StateDir + "/devices.json"); return err })

	r.stop()
	must(t, errors.Join(r.host.Reboot(), r.host.EnableVFs(r.address(0), false)))
	r.clearRunDirs()
	for range 2 {
		r.restart()
		r.awaitWorkload(forVMs, "VirtualFunctionMissing", npu.Address(vf).Name())
		r.awaitOffered(1)
		r.wantDrivers(native, vfio)
	}

	must(t, r.host.EnableVFs(r.address(0), true))
	r.awaitWorkload(forVMs, "Ready", "")
	r.prepare(vm)

	// Without a holder the chip serves whole.
	r.unprepare(vm)
	must(t, r.host.EnableVFs(r.address(0), false))
	r.awaitOffered(0, 1)
}

func TestChipsReturnWhateverAProbeWouldDo(t *testing.T) {
	for name, configure := range map[string]func(*sim.Host) error{
		"vfio-pci has the IDs": (*sim.Host).GiveVFIOTheIDs,
		"no autoprobe":         (*sim.Host).DisableVFAutoprobe,
	} {
		t.Run(name, func(t *testing.T) {
			hardware, vf := dividedChip()
			r := vmRig(t, hardware, v1alpha1.APIDRA)
			must(t, configure(r.host))
			r.setWorkload(forContainers, v1alpha1.APIDRA, false)
			r.awaitWorkload(forContainers, "Ready", "")
			for _, address := range []string{vf, r.address(1)} {
				eventually(t, func() error {
					override, err := os.ReadFile(r.host.Root() + "/sys/bus/pci/devices/" + address + "/driver_override")
					cleared := slices.Contains([]string{"", "(null)"}, strings.TrimSpace(string(override)))
					if driver := r.host.DriverOf(address); driver != native || !cleared {
						return fmt.Errorf("%s has the driver %q and the override %q", address, driver, override)
					}
					return err
				})
			}
		})
	}
}

func TestChipsThatLeftVFIOAreNotOwedWithTheManagerOff(t *testing.T) {
	r := vmRig(t, chips(2), v1alpha1.APIDRA)
	r.setWorkload(forContainers, v1alpha1.APIDRA, true)
	r.awaitWorkload(forContainers, "BindingFailed", "VFIO manager is off")

	// After the reboot one card is gone, and the other has no driver yet.
	r.stop()
	must(t, errors.Join(r.host.Reboot(), r.host.Remove(r.address(0)), r.host.UnloadModule()))
	r.clearRunDirs()
	r.restart()
	r.awaitWorkload(forContainers, "NoHealthyNPU", "load the kernel module")
	eventually(t, func() error {
		if record, err := os.ReadFile(r.config.StateDir + "/workload.json"); err == nil {
			return fmt.Errorf("the agent would take them from vfio-pci again: %s", record)
		}
		return nil
	})
}

func TestVMNodeSurvivesTheLossOfItsState(t *testing.T) {
	lose := func(r *rig) {
		r.stop()
		must(r.t, errors.Join(os.RemoveAll(r.config.StateDir), os.RemoveAll(r.config.RunDir+"/ledger")))
	}
	awaitHolder := func(r *rig, name string) {
		r.awaitWorkload(forVMs, "Ready", "")
		r.awaitStatus("the holder "+name, func(s v1alpha1.RBLNNodeStatus) bool {
			return s.Free == 1 && len(s.Holders) == 1 && s.Holders[0].Name == name
		})
	}
	t.Run("claim", func(t *testing.T) {
		r := vmRig(t, chips(2), v1alpha1.APIDRA)
		vm := r.claimOf(request{name: "npu", chips: []int{0}, class: vfioClass})
		r.pod(uses(vm.Name))
		devices := r.prepare(vm)
		exit := r.open(r.groupNode(0))
		lose(r)
		r.restart()
		awaitHolder(r, vm.Name)
		_, err := r.launch(devices, 0)
		must(t, err)

		exit()
		lose(r)
		r.reboot()
		r.awaitWorkload(forVMs, "Ready", "")
		_, err = r.launch(r.prepare(vm), 0)
		must(t, err)
	})
	t.Run("limits", func(t *testing.T) {
		r := vmRig(t, chips(2), v1alpha1.APIDevicePlugin)
		launcher := r.pod(container{limit: 1, resource: sandboxName})
		r.listAs(sandboxName, launcher.Name, 0)
		start := &api.PreStartContainerRequest{DevicesIds: r.deviceNames(0)}
		_, err := r.manager.plugin(sandboxName).client.PreStartContainer(t.Context(), start)
		must(t, err)
		r.open(r.groupNode(0))
		lose(r)
		r.restart()
		awaitHolder(r, launcher.Name)
	})
}

func TestFaultThatBeginsOnAVMNode(t *testing.T) {
	for _, api := range []v1alpha1.API{v1alpha1.APIDRA, v1alpha1.APIDevicePlugin} {
		t.Run(string(api), func(t *testing.T) {
			r := bindingRig(t, chips(3))
			must(t, r.host.AddFatalError(r.address(2))) // The kernel recovered from this error before the agent came.
			r.setWorkload(forVMs, api, false)
			r.start()
			awaitAvailable := func(chips ...int) {
				t.Helper()
				if api == v1alpha1.APIDRA {
					r.awaitOffered(chips...)
				} else {
					r.awaitHealthy(sandboxName, chips...)
				}
			}
			awaitAvailable(0, 1, 2)

			must(t, r.host.SetLinkDown(r.address(0), true))
			awaitAvailable(1, 2)
			if message := r.awaitEvent(r.name, "NPUUnhealthy"); !strings.Contains(message, "all ones") {
				t.Errorf("event = %q", message)
			}
			r.awaitStatus("a dead chip", func(s v1alpha1.RBLNNodeStatus) bool { return s.Devices[0].DeadSince != nil })
			must(t, r.host.SetLinkDown(r.address(0), false))
			awaitAvailable(0, 1, 2)

			must(t, r.host.AddFatalError(r.address(1)))
			awaitAvailable(0, 2)
		})
	}
}

func TestVMNodeWithoutPCIHealthFiles(t *testing.T) {
	hardware := chips(2)
	hardware.OmitAttributes = []string{"config", "aer_dev_fatal"}
	vmRig(t, hardware, v1alpha1.APIDRA).awaitOffered(0, 1)
}
