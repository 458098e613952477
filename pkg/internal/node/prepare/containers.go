package prepare

import (
	"context"
	"time"

	"rbln-npu-operator/pkg/internal/node/ledger"
)

// PrepareContainer is Prepare for a container that the kubelet is about to start with devices from the device
// plugin. The kubelet never says when it has taken them from an earlier container, such as the pod's
// init container or a pod that has ended, so this unprepares such a container once the host shows it gone.
func (m *Manager) PrepareContainer(ctx context.Context, record ledger.Record) error {
	for _, earlier := range m.ledger.Records() {
		// The kubelet accounts for each resource name apart, so it says nothing about the holders of other names.
		sameResource := earlier.Kind == record.Kind && earlier.Devices[0].Request == record.Devices[0].Request
		if !sameResource || !earlier.ExclusiveDevices().Overlaps(record.ExclusiveDevices()) {
			continue
		}
		if err := m.retry(ctx, func() error { return m.CheckNotInUse(earlier) }); err != nil {
			return err
		}
		if earlier.ID != record.ID {
			if err := m.Unprepare(ctx, earlier.ID); err != nil {
				return err
			}
		} else if len(m.Injector.ListDrives()) == 0 {
			// The earlier name may be that of another tenant's pod with the same chips, so it must not decide who gets drives.
			record.Namespace, record.Name = earlier.Namespace, earlier.Name
		}
	}
	return m.Prepare(ctx, record)
}

// SetName records which pod a record belongs to. It waits for a repair to end. If a longer prepare or unprepare has the
// record's lock, it does nothing, and the next garbage collection tries again.
func (m *Manager) SetName(id, namespace, name string) error {
	if record, _ := m.ledger.Get(id); record.Namespace == namespace && record.Name == name {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), m.Timeouts.DeviceReady)
	defer cancel()
	unlock, _ := m.locks.Lock(ctx, id)
	if unlock == nil {
		return nil
	}
	defer unlock()
	record, found := m.ledger.Get(id)
	if !found {
		return nil
	}
	defer m.Changed()
	record.Namespace, record.Name = namespace, name
	return m.ledger.Put(record)
}

// IsRecent reports whether the holder's container may be starting, and so not be a process yet.
func (m *Manager) IsRecent(id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.preparedAt[id]) < m.Timeouts.ContainerStart
}

func (m *Manager) notePrepared(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.preparedAt[id] = time.Now()
}

func (m *Manager) forgetPrepared(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.preparedAt, id)
}
