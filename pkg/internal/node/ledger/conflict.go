package ledger

import (
	"fmt"
	"slices"

	"rbln-npu-operator/pkg/internal/npu"
)

// findConflict keeps the ledger's two rules: a device has one holder, and two holders' groups are
// either the same group or have no member in common.
func findConflict(record Record, others []Record) error {
	if err := FindOtherHolder(record, others); err != nil {
		return err
	}
	held, grouped := record.ExclusiveDevices(), record.Grouped()
	for _, other := range others {
		if other.ID == record.ID {
			continue
		}
		theirs := other.ExclusiveDevices()
		if record.awaitsPrepare(other.BootID) || other.awaitsPrepare(record.BootID) {
			// No container has the unprepared claim's devices yet, so another claim of its pod may have them in a
			// group.
			continue
		}
		for _, group := range other.Groups {
			if slices.ContainsFunc(record.Groups, group.Equal) {
				theirs = theirs.Without(group)
			} else if group.Overlaps(held) || group.Overlaps(grouped) {
				return groupedDifferently(other, group)
			}
		}
		if theirs.Overlaps(grouped) {
			return groupedDifferently(other, theirs)
		}
	}
	return nil
}

// FindOtherHolder returns an error that names another holder of one of the record's devices, if there is one.
func FindOtherHolder(record Record, others []Record) error {
	held := record.ExclusiveDevices()
	for _, other := range others {
		taken := held.Without(held.Without(other.ExclusiveDevices()))
		if other.ID != record.ID && len(taken) > 0 {
			return fmt.Errorf("%s is held by %s, which has not released it yet", taken, other)
		}
	}
	return nil
}

func groupedDifferently(other Record, group npu.Set) error {
	return fmt.Errorf("%s already has %s as one RSD group, which cannot change while it is in use: "+
		"wait for its pods to end, or give pods that share a claim the same claims in the same containers",
		other, group)
}
