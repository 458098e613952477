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
		r.Grants = slices.Clone(r.Grants)
		for i, grant := range r.Grants {
			if members.Has(grant.Address) {
				r.Grants[i].VendorGroup = 0
			}
		}
	}
	if len(r.Closed) == 0 {
		r.Closed = nil
	}
	return r
}

// takesMore reports whether the record has a device or a group that its earlier version did not have.
func (r Record) takesMore(before Record) bool {
	isNew := func(members npu.Set) bool { return !before.HasGroup(members) }
	return !before.Held().Contains(r.Held()) || slices.ContainsFunc(r.Groups, isNew)
}

// PutTogether is Put for claims that are to share a group. Each would conflict with the other's earlier
// record. After a crash some may be stored and others not, which leaves their devices held all the same.
func (l *Ledger) PutTogether(records []Record) error {
	for _, record := range records {
		if err := l.put(record, records); err != nil {
			return err
		}
	}
	return nil
}

// checkPut needs the ledger's lock. The records in batch count as stored already.
func (l *Ledger) checkPut(record Record, batch []Record) error {
	if before, existed := l.entries[record.ID]; existed && !record.takesMore(before.record) {
		return nil
	}
	others := l.records()
	for i, other := range others {
		if j := slices.IndexFunc(batch, func(r Record) bool { return r.ID == other.ID }); j >= 0 {
			others[i] = batch[j]
		}
	}
	return findConflict(record, others)
}
