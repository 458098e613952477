package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/nodestate"
	"rbln-npu-operator/pkg/internal/npu"
)

// knownDevices is the devices that the agent knows of. With it the next agent can report a chip that has
// left the bus, which no scan would find.
type knownDevices struct {
	BootID  string       `json:"bootID"`
	Devices []npu.Device `json:"devices"`
	// EmptySlots are the chips of the cards that were missing after a reboot.
	EmptySlots []npu.Device `json:"emptySlots,omitempty"`
	// HeldVFs maps each virtual function that has a holder to its chip, also while the function is missing.
	HeldVFs map[npu.Address]npu.Address `json:"heldVFs,omitempty"`
}

func (a *agent) knownDevicesPath() string { return filepath.Join(a.StateDir, "devices.json") }

// readKnownDevices tells the inventory of the last agent's devices. All of them keep their positions. Across a
// reboot, when cards are taken out on purpose, only the devices that still have a holder are expected.
func (a *agent) readKnownDevices() {
	var last knownDevices
	data, err := os.ReadFile(a.knownDevicesPath())
	if err != nil || json.Unmarshal(data, &last) != nil {
		return
	}
	a.vfParents.byVF = last.HeldVFs
	a.vfParents.note(last.Devices)
	damaged := func(d npu.Device) bool {
		_, err := npu.ParseAddress(string(d.Address))
		return err != nil
	}
	held := ledger.HeldBy(a.preparer.Records())
	a.inventory.Expect(slices.DeleteFunc(slices.Clone(last.Devices), func(d npu.Device) bool {
		mayHaveBeenRemoved := last.BootID != a.bootID && !held.Has(d.Address)
		return damaged(d) || mayHaveBeenRemoved
	}))
	a.inventory.KeepPositions(slices.DeleteFunc(slices.Concat(last.Devices, last.EmptySlots), damaged))
}

func (a *agent) writeKnownDevices(state *nodestate.State) error {
	devices := slices.Clone(state.Snapshot.Devices)
	for i := range devices {
		devices[i] = state.WithDrainedSerial(devices[i])
		// These fields are left out, or each fault would cost a write.
		d := &devices[i]
		d.Name, d.Node, d.Unbound, d.Problem = "", npu.DeviceNode{}, false, ""
	}
	data, err := json.Marshal(knownDevices{BootID: a.bootID, Devices: devices, EmptySlots: state.Snapshot.EmptySlots, HeldVFs: state.HeldVFs})
	if err != nil {
		return err
	}
	return host.WriteOrRemove(a.knownDevicesPath(), string(data), true)
}
