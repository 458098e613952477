package inject

import (
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
)

// ListDrives returns the node's drives for RDS.
func (in *Injector) ListDrives() []npu.DeviceNode {
	if in.Drives == nil {
		return nil
	}
	return in.Drives.List()
}

// DrivesOf returns the drives that a holder's containers get, or why they get none of the node's drives.
func (in *Injector) DrivesOf(record ledger.Record) ([]npu.DeviceNode, error) {
	if record.Passthrough || record.Adopted() || len(record.ExclusiveDevices()) == 0 {
		return nil, nil
	}
	drives := in.ListDrives()
	if len(drives) == 0 {
		return nil, nil
	}
	if err := in.Drives.Grant(record.Namespace); err != nil {
		return nil, err
	}
	return drives, nil
}

// driveLinks is DrivesOf for the device plugin, which has had to name the drives' paths before it knew the pod. A pod that
// may not have the drives gets /dev/full at those paths, on which every write fails.
func (in *Injector) driveLinks(record ledger.Record) []npu.DeviceNode {
	const fullMajor, fullMinor = 1, 7
	drives, err := in.DrivesOf(record)
	if err != nil {
		for _, drive := range in.ListDrives() {
			drives = append(drives, npu.DeviceNode{Path: drive.Path, Major: fullMajor, Minor: fullMinor})
		}
	}
	return drives
}
