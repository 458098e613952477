package deviceplugin

import (
	"context"

	"rbln-npu-operator/pkg/internal/npu"
)

// Adopter serves the pods that got their devices from an earlier device plugin, which had other IDs for them.
type Adopter interface {
	// Aliases returns the earlier plugin's IDs that the kubelet still uses.
	Aliases() Aliases
	// BookDevices is told of the IDs that the kubelet is allocating, and returns the aliases that apply to them.
	// It refuses a device that the kubelet may have given out under its other ID.
	BookDevices(ids []string) (Aliases, error)
	// StartAdoptedContainer prepares a container that has the earlier plugin's answer. It reports false, and
	// does nothing, for any other container.
	StartAdoptedContainer(ctx context.Context, resource string, ids []string) (adopted bool, err error)
}

// Alias is the device behind an ID of an earlier plugin. Its JSON form is stored.
type Alias struct {
	Address  npu.Address `json:"address"`
	Resource string      `json:"resource"`
}

// Aliases is keyed by the earlier plugin's ID. The kubelet books devices by ID, so a device with an alias is listed
// under that alias and nothing else. The map is shared: do not change it.
type Aliases map[string]Alias

// ID returns the ID under which the kubelet is told of a device.
func (a Aliases) ID(address npu.Address) string {
	for id, alias := range a {
		if alias.Address == address {
			return id
		}
	}
	return address.Name()
}

// Resolve returns the devices behind the IDs that are our own or aliases, and the remaining IDs apart.
func (a Aliases) Resolve(ids []string) (addresses npu.Set, unknown []string) {
	for _, id := range ids {
		if address, err := npu.ParseName(id); err == nil {
			addresses = append(addresses, address)
		} else if alias, found := a[id]; found {
			addresses = append(addresses, alias.Address)
		} else {
			unknown = append(unknown, id)
		}
	}
	return npu.NewSet(addresses...), unknown
}
