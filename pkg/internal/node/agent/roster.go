package agent

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// roster is the devices that the agent knows of. With it the next agent can report a chip that has
// left the bus, which no scan would find.
type roster struct {
	BootID  string       `json:"bootID"`
	Devices []npu.Device `json:"devices"`
}

func (a *agent) rosterPath() string { return filepath.Join(a.StateDir, "devices.json") }

// expectedDevices returns the last agent's devices. Across a reboot, when cards are taken out on
// purpose, only those count that still have a holder.
func (a *agent) expectedDevices() []npu.Device {
	var last roster
	if data, err := os.ReadFile(a.rosterPath()); err != nil || json.Unmarshal(data, &last) != nil {
		return nil
	}
	held := ledger.HeldBy(a.custody.Records())
	return slices.DeleteFunc(last.Devices, func(d npu.Device) bool {
		_, err := npu.ParseAddress(string(d.Address))
		return err != nil || last.BootID != a.bootID && !held.Has(d.Address)
	})
}

func (a *agent) writeRoster(v *view) error {
	devices := slices.Clone(v.snapshot.Devices)
	for i := range devices {
		d := &devices[i]
		d.Name, d.Node, d.Unbound, d.Problem = "", npu.Node{}, false, "" // or each fault would cost a write
	}
	data, err := json.Marshal(roster{a.bootID, devices})
	if err != nil {
		return err
	}
	return keepFile(a.rosterPath(), string(data), true)
}
