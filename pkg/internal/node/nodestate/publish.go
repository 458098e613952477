package nodestate

import (
	"errors"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/npu"
)

// Publication says how the publishing of a State's devices went.
type Publication struct {
	// Error says why the API in use is not ready. Otherwise Summary describes what it offers.
	Error   error
	Summary string
	// PluginRemembered says, under DRA, why the kubelet may still count the NPUs as a device plugin's.
	PluginRemembered error
}

// SliceDevices returns the devices for the node's ResourceSlice. known is false until the runtime has been checked and
// the foreign users have been found. Until then the last agent's slice is the better one.
func (s *State) SliceDevices() (devices []npu.Device, known bool) {
	for _, device := range s.Devices {
		if device.Withheld == "" && !device.adopted {
			devices = append(devices, device.Device)
		}
	}
	return devices, s.ForeignUsersKnown && !errors.Is(s.RuntimeError, ErrRuntimeUnchecked)
}

// WithdrawsSlice reports whether the node's ResourceSlice must go. An agent that has no spec yet leaves it.
func (s *State) WithdrawsSlice() bool {
	knowsEnough := s.HasSpec() || s.Takeover.Pending != nil
	return s.API != v1alpha1.APIDRA && knowsEnough
}

// PluginDevices returns the device plugin's list. publish is false if the plugin must be left as it is.
//
// The list has every device, so that the Node's capacity stays the count of chips. The kubelet knows only
// healthy and unhealthy, so a device that is not offered is given a Problem.
func (s *State) PluginDevices() (devices []npu.Device, publish bool) {
	isRetiring := s.Change != nil && CheckOf(s.DrainChecks, s.Change).Blocker == nil
	if s.ActiveAPI != v1alpha1.APIDevicePlugin || isRetiring || s.AwaitsScan() {
		return nil, false
	}
	devices = make([]npu.Device, len(s.Devices))
	for i, device := range s.Devices {
		devices[i] = device.Device
		if !s.pluginOffers(device) {
			devices[i].Problem = "not offered"
		} else if device.Held && device.VFIO && !device.Verdict.Fault && s.awaitsBinding(device.Device) {
			// After a reboot the kubelet would fail the holder's pod for good, where a refused start is tried again.
			devices[i].Problem = ""
		}
	}
	return devices, true
}

func (s *State) pluginOffers(device DeviceStatus) bool {
	if s.API == v1alpha1.APIDevicePlugin {
		// A restarted agent cannot wait for its own search for foreign users. The Node still advertises the last
		// agent's offer, and the kubelet fails a pod whose chips are not healthy. PreStartContainer checks again.
		checked := s.ForeignUsersKnown || device.Held || s.LastOffer.Has(device.Address)
		return checked && device.Withheld == ""
	}
	// After a reboot the kubelet fails the pods whose devices it is not told of at once.
	// The free devices can wait for the spec, which may keep them from new pods.
	isStarting := !s.HasSpec() || s.Takeover.Pending != nil
	return isStarting && device.Held
}

// OfferedByDevicePlugin returns the healthy devices that the device plugin offers.
func (s *State) OfferedByDevicePlugin() npu.Set {
	if s.API != v1alpha1.APIDevicePlugin {
		return nil
	}
	var addresses []npu.Address
	for _, device := range s.Devices {
		if device.Problem == "" && device.Withheld == "" {
			addresses = append(addresses, device.Address)
		}
	}
	return npu.NewSet(addresses...)
}
