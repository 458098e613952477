package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/prepare"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// An adopted pod has one record for all its containers: the kubelet keeps an init container's devices
// booked until the pod ends, and the answers that it replays name the host's nodes, not our links.

func isAdoptedPod(record ledger.Record) bool { return record.Adopted() && record.FromDevicePlugin() }

// VendorTraces returns what the kubelet's checkpoint has of the vendor's plugins: the resources with
// their IDs, and the UIDs of their pods, which may have ended. It reads only that file.
func (p *Plugin) VendorTraces() (traces []string) {
	checkpoint, _ := p.readCheckpoint() // the kubelet starts afresh without it, and so replays nothing
	for resource, ids := range checkpoint.RegisteredDevices {
		if rbln.IsContainerResource(resource) && slices.ContainsFunc(ids, npu.IsDriverName) {
			traces = append(traces, resource)
		}
	}
	for _, a := range checkpoint.PodDeviceEntries {
		if p.isVendors(a) {
			traces = append(traces, a.PodUID)
		}
	}
	return sorted(traces)
}

// Adopt records the unfinished pods that have devices from the vendor's plugins, and no others of theirs.
// bound is a fresh list of the node's pods.
func (p *Plugin) Adopt(ctx context.Context, bound []*corev1.Pod) error {
	checkpoint, err := p.readCheckpoint()
	if err != nil {
		return fmt.Errorf("%w: %w", prepare.ErrUnchecked, err)
	}
	theirs := slices.DeleteFunc(checkpoint.PodDeviceEntries, func(a allocation) bool { return !p.isVendors(a) })
	live, err := p.livePods(ctx, theirs, bound)
	if err != nil {
		return fmt.Errorf("%w: %w", prepare.ErrUnchecked, err)
	}
	var errs []error
	for _, record := range p.Preparer.Records() {
		if _, runs := live[record.AdoptedPod()]; isAdoptedPod(record) && !runs {
			errs = append(errs, p.Preparer.Forget(ctx, record.ID))
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(live)) {
		if err := p.adoptPod(ctx, uid, live[uid], theirs); err != nil {
			errs = append(errs, fmt.Errorf("pod %s: %w", live[uid], err))
		}
	}
	return errors.Join(errs...)
}

func (p *Plugin) adoptPod(ctx context.Context, uid string, pod types.NamespacedName, allocations []allocation) error {
	record := ledger.Record{Kind: v1alpha1.HolderPod, ID: ledger.AdoptedPodID(uid), Namespace: pod.Namespace, Name: pod.Name}
	if _, recorded := p.Preparer.Record(record.ID); recorded {
		return nil // and its names may have moved to other chips
	}
	for _, a := range allocations {
		if a.PodUID != uid {
			continue
		}
		if !rbln.IsContainerResource(a.ResourceName) {
			return fmt.Errorf("its %s cannot be taken over", a.ResourceName)
		}
		for _, id := range a.ids() {
			address, err := p.Preparer.Locate(id)
			if err != nil {
				return err
			}
			if !record.ExclusiveDevices().Has(address) {
				record.Devices = append(record.Devices, ledger.AllocatedDevice{Address: address, Request: a.ResourceName, VendorName: id})
			}
		}
	}
	if len(record.Devices) == 0 {
		return nil
	}
	if err := p.aliases.add(record); err != nil {
		return err
	}
	return p.Preparer.Adopt(ctx, record)
}

// livePods names, by UID, those of the allocations' pods that may start another container.
func (p *Plugin) livePods(ctx context.Context, allocations []allocation, bound []*corev1.Pod) (map[string]types.NamespacedName, error) {
	live := map[string]types.NamespacedName{}
	var unknown []allocation
	for _, a := range allocations {
		if i := slices.IndexFunc(bound, func(pod *corev1.Pod) bool { return string(pod.UID) == a.PodUID }); i < 0 {
			unknown = append(unknown, a)
		} else if !podinfo.Finished(bound[i]) {
			live[a.PodUID] = types.NamespacedName{Namespace: bound[i].Namespace, Name: bound[i].Name}
		}
	}
	if len(unknown) == 0 {
		return live, nil
	}
	// The API server has a static pod under another UID, and one that was deleted by force not at all.
	containers, err := p.Kubelet.List(ctx)
	for _, a := range unknown {
		for _, container := range containers {
			if slices.Equal(sorted(container.Resources[a.ResourceName]), a.ids()) {
				live[a.PodUID] = types.NamespacedName{Namespace: container.Namespace, Name: container.Pod}
			}
		}
	}
	return live, err
}

// resume is PreStartContainer for a container that has the vendor's answer. It reports false for any other.
func (p *Plugin) resume(ctx context.Context, resource string, ids []string) (vendors bool, err error) {
	if ours, _ := parseIDs(ids, nil); len(ours) > 0 {
		return false, nil
	}
	checkpoint, err := p.readCheckpoint()
	if err != nil {
		return true, err
	}
	ids = sorted(ids)
	// The call does not say which of a pod's containers with the same devices starts, so all must be able to.
	for _, a := range checkpoint.PodDeviceEntries {
		if a.ResourceName != resource || !slices.Equal(a.ids(), ids) || !p.isVendors(a) {
			continue
		}
		if err := p.adoptPod(ctx, a.PodUID, types.NamespacedName{}, checkpoint.PodDeviceEntries); err != nil {
			return true, err
		}
		if err := p.Preparer.PrepareAdoptedContainer(ctx, ledger.AdoptedPodID(a.PodUID), ids, a.groupPath()); err != nil {
			return true, err
		}
		vendors = true
	}
	return vendors, nil
}

// collectAdopted releases the adopted pods that have ended, and then lists their chips under our IDs again.
func (p *Plugin) collectAdopted(ctx context.Context) error {
	if len(p.aliases.current()) == 0 || !p.Pods.Synced() {
		return nil
	}
	// The cache first, since the pods may take days to finish.
	ended, unbooked, err := p.leftovers(ctx, p.Pods.List())
	if err != nil || len(ended)+len(unbooked) == 0 {
		return err
	}
	// The kubelet writes its checkpoint just after Allocate has answered.
	since := time.Now().Add(-p.Preparer.Timeouts.Checkpoint)
	bound, err := p.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err == nil {
		ended, unbooked, err = p.leftovers(ctx, bound)
	}
	if err != nil {
		return err
	}
	defer p.Changed()
	if !p.starting.TryLock() {
		return nil
	}
	defer p.starting.Unlock()
	for _, record := range ended {
		klog.FromContext(ctx).Info("Releasing an adopted pod's devices", "holder", record.String(), "devices", record.ExclusiveDevices().Names())
		if err := p.Preparer.Unprepare(ctx, record.ID); err != nil {
			return err
		}
	}
	return p.aliases.drop(unbooked, since)
}

// leftovers returns the adopted pods that have ended, and the aliases that no other pod has.
func (p *Plugin) leftovers(ctx context.Context, bound []*corev1.Pod) (ended []ledger.Record, unbooked []string, err error) {
	checkpoint, err := p.readCheckpoint()
	if err != nil {
		return nil, nil, err
	}
	aliased := slices.DeleteFunc(checkpoint.PodDeviceEntries, func(a allocation) bool {
		_, others := parseIDs(a.ids(), nil)
		return len(others) == 0
	})
	live, err := p.livePods(ctx, aliased, bound)
	if err != nil {
		return nil, nil, err
	}
	free, running := maps.Clone(p.aliases.current()), map[string]bool{}
	for _, pod := range bound {
		running[ledger.AdoptedPodID(string(pod.UID))] = !podinfo.Finished(pod)
	}
	for _, a := range aliased {
		if _, found := live[a.PodUID]; found {
			running[ledger.AdoptedPodID(a.PodUID)] = true
			maps.DeleteFunc(free, func(id string, _ alias) bool { return slices.Contains(a.ids(), id) })
		}
	}
	for _, record := range p.Preparer.Records() {
		switch {
		case !isAdoptedPod(record):
		case !running[record.ID] && p.Preparer.CheckNotInUse(record) == nil:
			ended = append(ended, record)
		default:
			maps.DeleteFunc(free, func(_ string, a alias) bool { return record.ExclusiveDevices().Has(a.Address) })
		}
	}
	return ended, slices.Sorted(maps.Keys(free)), nil
}

// IsAlias reports whether the plugin lists a device under this ID of the vendor's.
func (p *Plugin) IsAlias(id string) bool {
	_, found := p.aliases.current()[id]
	return found
}
