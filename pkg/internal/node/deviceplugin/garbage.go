package deviceplugin

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// GarbageCollect asks the kubelet which pod each record belongs to, and unprepares the records whose containers
// have gone. The device plugin API has a call for neither.
func (p *Plugin) GarbageCollect(ctx context.Context) error {
	starts := p.starts.Load()
	records := slices.DeleteFunc(p.Preparer.Records(), func(r ledger.Record) bool {
		return !r.FromDevicePlugin() || r.Adopted()
	})
	lost := slices.DeleteFunc(p.Preparer.LostRecords(), func(id string) bool { return !ledger.IsPodID(id) })
	if len(records)+len(lost) == 0 {
		return nil
	}
	inUse, err := p.listInUse(ctx, func(id string) bool {
		return slices.Contains(lost, id) || slices.ContainsFunc(records, func(r ledger.Record) bool { return r.ID == id })
	})
	if err != nil {
		return err
	}
	var errs []error
	var unlisted []ledger.Record
	for _, record := range records {
		if listed, found := inUse[record.ID]; found {
			errs = append(errs, p.Preparer.SetName(record.ID, listed.Namespace, listed.Name))
		} else {
			unlisted = append(unlisted, record)
		}
	}
	for _, id := range lost {
		if record, found := inUse[id]; found {
			errs = append(errs, p.Preparer.Prepare(ctx, record))
		} else {
			// A container that still has the group keeps it from being destroyed.
			errs = append(errs, p.Preparer.Unprepare(ctx, id))
		}
	}
	if len(unlisted) > 0 {
		errs = append(errs, p.unprepareEnded(ctx, unlisted, starts))
	}
	return errors.Join(errs...)
}

// unprepareEnded unprepares the records that the kubelet no longer lists, unless a container may still use them.
// starts is the number of containers that had started when the kubelet was asked.
func (p *Plugin) unprepareEnded(ctx context.Context, records []ledger.Record, starts uint64) error {
	records = p.withoutInitContainers(records, p.Pods.List())
	if len(records) == 0 {
		return nil
	}
	// The kubelet may know of a pod before our cache does.
	bound, err := p.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	records = p.withoutInitContainers(records, bound)
	records = slices.DeleteFunc(records, func(record ledger.Record) bool { return p.Preparer.CheckNotInUse(record) != nil })
	return p.UnlessStarting(func() error {
		if p.starts.Load() != starts {
			return nil
		}
		var errs []error
		for _, record := range records {
			klog.FromContext(ctx).Info("Releasing a container's devices",
				"holder", record.String(), "devices", record.ExclusiveDevices().Names())
			errs = append(errs, p.Preparer.Unprepare(ctx, record.ID))
		}
		return errors.Join(errs...)
	})
}

// UnlessStarting runs unprepare while no container can start. It does nothing if a container is starting now,
// and the next garbage collection then tries again.
func (p *Plugin) UnlessStarting(unprepare func() error) error {
	if !p.starting.TryLock() {
		return nil
	}
	defer p.starting.Unlock()
	return unprepare()
}

// listInUse returns, by ID, a record for each container of an unfinished pod that the kubelet has given our
// devices. An older kubelet also lists finished pods. isHeld tells the IDs that the caller would release.
func (p *Plugin) listInUse(ctx context.Context, isHeld func(id string) bool) (map[string]ledger.Record, error) {
	containers, err := p.Kubelet.List(ctx)
	if err != nil {
		return nil, err
	}
	inUse := map[string]ledger.Record{}
	var finished []ledger.Record
	for _, container := range containers {
		for resource, ids := range container.Resources {
			record, foreign := recordOf(resource, ids, p.Adopter.Aliases())
			if foreign != nil || !rbln.IsResource(resource) {
				continue
			}
			record.Namespace, record.Name = container.Namespace, container.Pod
			if cached := p.Pods.Get(record.Namespace, record.Name); cached != nil && podinfo.Finished(cached) {
				finished = append(finished, record)
			} else {
				inUse[record.ID] = record
			}
		}
	}
	finished = slices.DeleteFunc(finished, func(record ledger.Record) bool {
		_, found := inUse[record.ID]
		return found || !isHeld(record.ID)
	})
	if len(finished) == 0 {
		return inUse, nil
	}
	// The kubelet gives only names, and the cache may still have a finished pod whose successor of the same
	// name is starting. So only the API server's word lets a listed container's devices go.
	bound, err := p.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	for _, record := range finished {
		confirmed := slices.ContainsFunc(bound, func(pod *corev1.Pod) bool {
			return pod.Namespace == record.Namespace && pod.Name == record.Name && podinfo.Finished(pod)
		})
		if !confirmed {
			inUse[record.ID] = record
		}
	}
	return inUse, nil
}
