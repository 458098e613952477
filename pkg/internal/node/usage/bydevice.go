package usage

import (
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
)

const guess = "perhaps "

// IsGuess reports whether [ByDevice] has listed a process that may be on another device instead.
func IsGuess(name string) bool { return strings.HasPrefix(name, guess) }

// ByDevice names the processes that use each device, for a program that has no ledger. A process that may be on any of
// several devices is listed for them all.
func ByDevice(root host.Root, users []host.User, devices []npu.Device, report smi.Report) map[npu.Address][]string {
	names := map[npu.Address][]string{}
	add := func(address npu.Address, name string) { names[address] = append(names[address], name) }
	// A context names its device by an index that may repeat in each group. A process that was seen
	// with a group's node needs no guess.
	placed := map[string]bool{}
	for _, device := range devices {
		var group npu.DeviceNode
		fromSMI, listed := report.Device(device.Address)
		if listed && fromSMI.Group != smi.Unknown {
			// A group without a node has no users.
			group, _ = root.DeviceNode(rsd.Group{ID: fromSMI.Group}.NodePath())
		}
		for _, user := range users {
			inGroup := group.Path != "" && usesGroup(user, fromSMI.Group, group)
			onDevice := device.Node.Path != "" && user.Uses(device.Node)
			if inGroup || onDevice {
				add(device.Address, user.String())
			}
			if inGroup {
				placed[strconv.Itoa(user.PID)] = true
			}
		}
	}
	for _, context := range report.Contexts {
		candidates := slices.DeleteFunc(slices.Clone(report.Devices), func(d smi.Device) bool {
			hasOtherIndex := context.Index != smi.Unknown && d.Index != context.Index
			return placed[context.PID] || hasOtherIndex
		})
		for _, device := range candidates {
			if len(candidates) > 1 {
				add(device.Address, guess+context.String())
			} else {
				add(device.Address, context.String())
			}
		}
	}
	return names
}

// usesGroup reports whether a process uses a group. Every process of the host can reach the default group, so
// that group counts only while its node is open.
func usesGroup(user host.User, id int, node npu.DeviceNode) bool {
	if id > 0 {
		return user.Uses(node)
	}
	return user.Opens(node)
}
