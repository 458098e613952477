package takeover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/inventory"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
)

// StartAdoptedContainer implements [deviceplugin.Adopter].
func (t *Takeover) StartAdoptedContainer(ctx context.Context, resource string, ids []string) (adopted bool, err error) {
	if slices.ContainsFunc(ids, isOwnID) {
		return false, nil
	}
	checkpoint, err := kubelet.ReadCheckpoint(t.DevicePluginsDir)
	if err != nil {
		return true, err
	}
	// The call does not say which of a pod's containers with the same devices starts, so all must be able to.
	for _, a := range checkpoint.PodDeviceEntries {
		if !a.IsOf(resource, ids) || !t.isVendorsAnswer(a) {
			continue
		}
		if err := t.adoptPod(ctx, a.PodUID, types.NamespacedName{}, checkpoint.PodDeviceEntries); err != nil {
			return true, err
		}
		err := t.Preparer.WithHolder(ctx, ledger.AdoptedPodID(a.PodUID), func(holder prepare.Holder) error {
			return t.prepareContainer(ctx, holder, ids, a.GroupPath())
		})
		if err != nil {
			return true, err
		}
		adopted = true
	}
	return adopted, nil
}

// prepareContainer readies an adopted pod for the start of a container that has the named devices. The kubelet replays
// the vendor's answer, which names the devices' nodes and groupPath on the host. Those paths cannot be pointed
// elsewhere, so the start is refused unless they lead to the pod's own devices and group.
func (t *Takeover) prepareContainer(ctx context.Context, holder prepare.Holder, names []string, groupPath string) error {
	record, found := holder.Record()
	if !found {
		return errors.New("the pod's NPUs have been released")
	}
	var container ledger.Record
	for _, allocated := range record.Devices {
		if slices.Contains(names, allocated.VendorName) {
			container.Devices = append(container.Devices, allocated)
		}
	}
	err := holder.AwaitDevices(ctx, func(snapshot inventory.Snapshot) error { return checkVendorNames(container, snapshot) })
	if err != nil {
		return err
	}
	var groupID int
	if _, err := fmt.Sscanf(groupPath, "/dev/rsd%d", &groupID); err == nil && groupID > 0 {
		if err := t.recordVendorGroup(ctx, holder, container, groupID); err != nil {
			return err
		}
	}
	if err := holder.Build(ctx); err != nil {
		return err
	}
	if groupPath == "" || groupPath == host.GroupNode {
		return nil
	}
	devices := container.AllDevices()
	given, err := t.Preparer.Root.DeviceNode(groupPath)
	if err == nil && holder.HasGroupAt(devices, given) {
		return nil
	}
	return fmt.Errorf("the vendor's plugin gave this pod %s, which is no longer the RSD group of %s: recreate the pod",
		groupPath, devices)
}

// checkVendorNames checks that a container's devices still have the names that the vendor's plugin knew.
func checkVendorNames(container ledger.Record, snapshot inventory.Snapshot) error {
	for _, allocated := range container.Devices {
		if device, _ := snapshot.Device(allocated.Address); device.Name != allocated.VendorName {
			return fmt.Errorf("the vendor's plugin gave this pod /dev/%s, but %s is now %s: recreate the pod",
				allocated.VendorName, allocated.Address.Name(), device.Name)
		}
	}
	return nil
}

// recordVendorGroup records the group that a container's answer names, if the pod has no such group. The group may
// have been lost, or made over for another of the pod's containers.
func (t *Takeover) recordVendorGroup(ctx context.Context, holder prepare.Holder, container ledger.Record, id int) error {
	record, _ := holder.Record()
	devices := container.AllDevices()
	for _, group := range record.Groups {
		if group.Equal(devices) && record.VendorGroup(group) == id {
			return nil
		}
		if group.Overlaps(devices) {
			container.Groups = append(container.Groups, group)
		}
	}
	if err := t.Preparer.CheckNotInUse(container); err != nil {
		return err
	}
	return holder.ReplaceGroups(ctx, record.WithVendorGroup(devices, id), container.Groups)
}
