package ledger

import (
	"slices"

	"rbln-npu-operator/pkg/internal/npu"
)

// HasGroup reports whether the holder has a group with exactly these members.
func (r Record) HasGroup(members npu.Set) bool { return slices.ContainsFunc(r.Groups, members.Equal) }

// IsClosed reports whether no more containers may start in one of the holder's groups.
func (r Record) IsClosed(members npu.Set) bool { return slices.ContainsFunc(r.Closed, members.Equal) }

// WithoutGroups returns the record with none of these groups. It keeps their devices.
func (r Record) WithoutGroups(groups []npu.Set) Record {
	for _, members := range groups {
		if !r.HasGroup(members) {
			continue
		}
		r.Groups = slices.DeleteFunc(slices.Clone(r.Groups), members.Equal)
		r.Closed = slices.DeleteFunc(slices.Clone(r.Closed), members.Equal)
		r.Devices = slices.Clone(r.Devices)
		for i, allocated := range r.Devices {
			if members.Has(allocated.Address) {
				r.Devices[i].VendorGroup = 0
			}
		}
	}
	if len(r.Closed) == 0 {
		r.Closed = nil
	}
	return r
}

// addsDevicesOrGroups reports whether the record has a device or a group that its earlier version lacks.
func (r Record) addsDevicesOrGroups(before Record) bool {
	isNew := func(members npu.Set) bool { return !before.HasGroup(members) }
	return !before.ExclusiveDevices().Contains(r.ExclusiveDevices()) || slices.ContainsFunc(r.Groups, isNew)
}

// PutTogether stores the records of claims that are to share a group. Put would refuse each of them, because it
// conflicts with the other's earlier record. After a crash only some may be stored, and their devices stay held.
func (l *Ledger) PutTogether(records []Record) error {
	for _, record := range records {
		if err := l.put(record, records); err != nil {
			return err
		}
	}
	return nil
}

// checkPut returns the conflict that storing the record would cause, if any. The records in batch count as
// stored already. The caller holds l.mu.
func (l *Ledger) checkPut(record Record, batch []Record) error {
	before, existed := l.entries[record.ID]
	if existed && !record.addsDevicesOrGroups(before.record) {
		return nil
	}
	others := l.records()
	for i, other := range others {
		j := slices.IndexFunc(batch, func(r Record) bool { return r.ID == other.ID })
		if j >= 0 {
			others[i] = batch[j]
		}
	}
	return findConflict(record, others)
}

// Groups returns the RSD groups of all the records. A group that two claims share is there twice.
func (l *Ledger) Groups() []npu.Set {
	var groups []npu.Set
	for _, record := range l.Records() {
		groups = append(groups, record.Groups...)
	}
	return groups
}
