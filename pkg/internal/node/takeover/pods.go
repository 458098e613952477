package takeover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/deviceplugin"
	"rbln-npu-operator/pkg/internal/node/kubelet"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

// An adopted pod has one record for all its containers. The kubelet keeps an init container's devices booked until
// the pod ends, and the answers that it replays name the host's nodes, not our links.

func isAdoptedPod(record ledger.Record) bool { return record.Adopted() && record.FromDevicePlugin() }

func isOwnID(id string) bool {
	_, err := npu.ParseName(id)
	return err == nil
}

// isVendorsAnswer reports whether another plugin than ours gave the allocation's answer. The IDs alone do not tell,
// since the kubelet may pass an alias on to a pod of ours.
func (t *Takeover) isVendorsAnswer(a kubelet.Allocation) bool {
	if !rbln.IsContainerResource(a.ResourceName) && !t.Inventory.Snapshot().Passthrough {
		return false // A chip that an administrator has bound for another plugin is not ours to serve.
	}
	isOurLink := func(node *api.DeviceSpec) bool {
		return strings.HasPrefix(node.HostPath, filepath.Clean(t.Preparer.RunDir)+"/")
	}
	return !slices.ContainsFunc(a.IDs(), isOwnID) && !slices.ContainsFunc(a.DeviceNodes(), isOurLink)
}

// checkpointArtifacts returns what the kubelet's checkpoint has of the vendor's plugins: the resources with their IDs,
// and the UIDs of their pods, which may have ended.
func (t *Takeover) checkpointArtifacts() (artifacts []string) {
	// Without a readable checkpoint the kubelet starts afresh, and so replays nothing.
	checkpoint, _ := kubelet.ReadCheckpoint(t.DevicePluginsDir)
	for resource, ids := range checkpoint.RegisteredDevices {
		if rbln.IsContainerResource(resource) && slices.ContainsFunc(ids, npu.IsDriverName) {
			artifacts = append(artifacts, resource)
		}
	}
	for _, a := range checkpoint.PodDeviceEntries {
		if t.isVendorsAnswer(a) {
			artifacts = append(artifacts, a.PodUID)
		}
	}
	slices.Sort(artifacts)
	return slices.Compact(artifacts)
}

// adoptPods records the unfinished pods that have devices from the vendor's plugins, and forgets the adopted pods that
// have ended. bound is a fresh list of the node's pods.
func (t *Takeover) adoptPods(ctx context.Context, bound []*corev1.Pod) error {
	checkpoint, err := kubelet.ReadCheckpoint(t.DevicePluginsDir)
	if err != nil {
		return unchecked(err)
	}
	theirs := slices.DeleteFunc(checkpoint.PodDeviceEntries, func(a kubelet.Allocation) bool { return !t.isVendorsAnswer(a) })
	live, err := t.livePods(ctx, theirs, bound)
	if err != nil {
		return unchecked(err)
	}
	var errs []error
	for _, record := range t.Preparer.Records() {
		if _, runs := live[record.AdoptedPod()]; isAdoptedPod(record) && !runs {
			errs = append(errs, t.forget(ctx, record.ID))
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(live)) {
		if err := t.adoptPod(ctx, uid, live[uid], theirs); err != nil {
			errs = append(errs, fmt.Errorf("pod %s: %w", live[uid], err))
		}
	}
	return errors.Join(errs...)
}

func (t *Takeover) adoptPod(ctx context.Context, uid string, pod types.NamespacedName, allocations []kubelet.Allocation) error {
	record := ledger.Record{Kind: v1alpha1.HolderPod, ID: ledger.AdoptedPodID(uid), Namespace: pod.Namespace, Name: pod.Name}
	if _, recorded := t.Preparer.Record(record.ID); recorded {
		return nil // The record stands, because the pod's device names may since have moved to other chips.
	}
	for _, a := range allocations {
		if a.PodUID != uid {
			continue
		}
		if !rbln.IsContainerResource(a.ResourceName) {
			return fmt.Errorf("its %s cannot be taken over", a.ResourceName)
		}
		for _, id := range a.IDs() {
			address, err := t.findByVendorName(id)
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
	if err := t.aliases.add(record); err != nil {
		return err
	}
	return t.adoptHolder(ctx, record)
}

// livePods names, by UID, the allocations' pods that may start another container.
func (t *Takeover) livePods(
	ctx context.Context, allocations []kubelet.Allocation, bound []*corev1.Pod,
) (map[string]types.NamespacedName, error) {
	live := map[string]types.NamespacedName{}
	var unknown []kubelet.Allocation
	for _, a := range allocations {
		i := slices.IndexFunc(bound, func(pod *corev1.Pod) bool { return string(pod.UID) == a.PodUID })
		if i < 0 {
			unknown = append(unknown, a)
		} else if !podinfo.Finished(bound[i]) {
			live[a.PodUID] = types.NamespacedName{Namespace: bound[i].Namespace, Name: bound[i].Name}
		}
	}
	if len(unknown) == 0 {
		return live, nil
	}
	// The API server has a static pod under another UID, and does not have a pod that was deleted by force.
	containers, err := kubelet.PodResources(t.PodResourcesDir).List(ctx)
	for _, a := range unknown {
		for _, container := range containers {
			if a.IsOf(a.ResourceName, container.Resources[a.ResourceName]) {
				live[a.PodUID] = types.NamespacedName{Namespace: container.Namespace, Name: container.Pod}
			}
		}
	}
	return live, err
}

// GarbageCollect unprepares the adopted pods that have ended, and then lists their chips under our IDs again.
func (t *Takeover) GarbageCollect(ctx context.Context) error {
	if len(t.Aliases()) == 0 {
		return nil
	}
	return errors.Join(t.collectPods(t.DevicePluginContext(ctx)), t.aliases.restoreFile())
}

func (t *Takeover) collectPods(ctx context.Context) error {
	if !t.Pods.Synced() {
		return nil
	}
	// Ask the cache first, since the pods may take days to finish.
	ended, unbooked, err := t.findEnded(ctx, t.Pods.List())
	if err != nil || len(ended)+len(unbooked) == 0 {
		return err
	}
	// The kubelet writes its checkpoint just after Allocate has answered.
	since := time.Now().Add(-t.Timeouts.Checkpoint)
	bound, err := t.Pods.Fresh(ctx, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	ended, unbooked, err = t.findEnded(ctx, bound)
	if err != nil {
		return err
	}
	defer t.DevicePlugin.Changed()
	return t.DevicePlugin.UnlessStarting(func() error {
		for _, record := range ended {
			klog.FromContext(ctx).Info("Releasing an adopted pod's devices",
				"holder", record.String(), "devices", record.ExclusiveDevices().Names())
			if err := t.Preparer.Unprepare(ctx, record.ID); err != nil {
				return err
			}
		}
		return t.aliases.drop(unbooked, since)
	})
}

// findEnded returns the adopted pods that have ended, and the aliases that no other pod has.
func (t *Takeover) findEnded(ctx context.Context, bound []*corev1.Pod) (ended []ledger.Record, unbooked []string, err error) {
	checkpoint, err := kubelet.ReadCheckpoint(t.DevicePluginsDir)
	if err != nil {
		return nil, nil, err
	}
	aliased := slices.DeleteFunc(checkpoint.PodDeviceEntries, func(a kubelet.Allocation) bool {
		return len(slices.DeleteFunc(a.IDs(), isOwnID)) == 0
	})
	live, err := t.livePods(ctx, aliased, bound)
	if err != nil {
		return nil, nil, err
	}
	free, running := maps.Clone(t.Aliases()), map[string]bool{}
	for _, pod := range bound {
		running[ledger.AdoptedPodID(string(pod.UID))] = !podinfo.Finished(pod)
	}
	for _, a := range aliased {
		if _, found := live[a.PodUID]; found {
			running[ledger.AdoptedPodID(a.PodUID)] = true
			for _, id := range a.IDs() {
				delete(free, id)
			}
		}
	}
	for _, record := range t.Preparer.Records() {
		if !isAdoptedPod(record) {
			continue
		}
		if !running[record.ID] && t.Preparer.CheckNotInUse(record) == nil {
			ended = append(ended, record)
			continue
		}
		maps.DeleteFunc(free, func(_ string, alias deviceplugin.Alias) bool { return record.ExclusiveDevices().Has(alias.Address) })
	}
	return ended, slices.Sorted(maps.Keys(free)), nil
}
