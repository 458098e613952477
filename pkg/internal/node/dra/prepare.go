package dra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/cdi"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/tracing"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// PrepareResourceClaims implements [kubeletplugin.DRAPlugin]. A claim that fails, fails alone.
func (p *Plugin) PrepareResourceClaims(
	ctx context.Context, claims []*resourceapi.ResourceClaim,
) (map[types.UID]kubeletplugin.PrepareResult, error) {
	ctx, span := p.Tracer.Start(ctx, "NodePrepareResources")
	defer span.End()
	// Plan all claims before preparing any, so that one container's claims enter the ledger together. Otherwise the
	// ResourceSlice would briefly omit the second claim's devices, because they are in the first claim's group.
	records, errs := make([]ledger.Record, len(claims)), make([]error, len(claims))
	for i, claim := range claims {
		records[i], errs[i] = p.plan(ctx, claim, claims)
	}
	var preparing sync.WaitGroup
	for i, record := range records {
		preparing.Go(func() {
			ctx, span := tracing.Child(ctx, "PrepareClaim",
				attribute.String("rbln.claim", record.Namespace+"/"+record.Name), tracing.Devices(record.AllDevices().Names()))
			if errs[i] == nil && len(record.Devices) > 0 {
				errs[i] = p.Preparer.Prepare(ctx, record)
			}
			tracing.End(span, errs[i])
		})
	}
	preparing.Wait()

	results := map[types.UID]kubeletplugin.PrepareResult{}
	for i, claim := range claims {
		if errs[i] != nil {
			klog.FromContext(ctx).Error(errs[i], "Cannot prepare claim", "claim", klog.KObj(claim))
			results[claim.UID] = kubeletplugin.PrepareResult{Err: errs[i]}
			continue
		}
		klog.FromContext(ctx).Info("Prepared claim", "claim", klog.KObj(claim), "devices", records[i].AllDevices().Names())
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: p.preparedDevices(records[i])}
	}
	return results, nil
}

// preparedDevices tells the kubelet the CDI ID of each of a claim's devices.
func (p *Plugin) preparedDevices(record ledger.Record) (devices []kubeletplugin.Device) {
	for _, allocated := range record.Devices {
		id := cdi.Device{Address: allocated.Address, Admin: allocated.Admin}.ID(record.ID, record.Reboots)
		devices = append(devices, kubeletplugin.Device{
			Requests: []string{allocated.Request}, CDIDeviceIDs: []string{id},
			PoolName: p.NodeName, DeviceName: cmp.Or(allocated.VendorName, allocated.Address.Name()),
		})
	}
	return devices
}

// plan returns the claim's record, with the groups that its pods need first. batch has the claims that
// the kubelet has sent with it, which spares reading them again.
func (p *Plugin) plan(
	ctx context.Context, claim *resourceapi.ResourceClaim, batch []*resourceapi.ResourceClaim,
) (ledger.Record, error) {
	record, err := p.RecordOf(claim)
	if err == nil && record.Adopted() {
		err = p.Adopter.AdoptClaim(ctx, record)
	}
	if err != nil {
		return record, err
	}
	stored, found := p.Preparer.Record(record.ID)
	recorded := found && stored.HasDevicesOf(record)
	rebooted := recorded && stored.BootID != p.BootID && !stored.Unprepared()
	if recorded {
		record = stored
	}
	if rebooted {
		record.Reboots++
	}
	staysInDefaultGroup := record.InDefaultGroup() && len(record.Groups) == 0 && record.BootID == p.BootID
	record.BootID = p.BootID
	if len(record.ExclusiveDevices()) == 0 {
		return record, nil
	}
	if err := p.Admit(ctx, recorded); err != nil {
		return record, err
	}
	if record.Passthrough || staysInDefaultGroup {
		return record, nil // The claim needs no group of its own.
	}
	// Wait first, or planning would regroup another holder's devices and report a misleading error about sharing.
	if err := p.Preparer.AwaitFree(ctx, record); err != nil {
		return record, err
	}
	consumers, err := p.consumers(ctx, claim)
	if err != nil {
		return record, err
	}
	if !recorded {
		if err := p.checkVolumes(consumers, record); err != nil {
			return record, err
		}
	}
	for _, pod := range consumers {
		p.expect(pod, batch, rebooted)
	}
	plan, err := p.regroup(ctx, claim.Namespace, []ledger.Record{record})
	if err != nil {
		return record, err
	}
	// Refuse here and not in the hook: the kubelet retries a prepare, but a failed hook ends a pod that never restarts.
	isServed := func(pod *corev1.Pod) bool { return plan.unserved[pod.Name] == nil }
	if len(consumers) > 0 && !recorded && !slices.ContainsFunc(consumers, isServed) {
		return record, plan.unserved[consumers[0].Name]
	}
	return plan.Apply(record), nil
}

// expect includes a pod that the kubelet is about to start in later plans, even if the cache does not have it yet.
func (p *Plugin) expect(pod *corev1.Pod, batch []*resourceapi.ResourceClaim, rebooted bool) {
	p.states.expect(pod)
	p.states.forgetUnreserved(pod.UID)
	for _, claim := range batch {
		if claim.Namespace == pod.Namespace && slices.Contains(claimNames(pod), claim.Name) {
			_, _ = p.noteClaim(pod, claim) // Without a reservation, the plan leaves the pod out.
		}
	}
	if rebooted {
		// The pod's init containers run again, whatever its status says.
		p.states.setLastStart(pod.UID, containerStart{})
	}
}

// consumers returns the pods that the claim is reserved for and that can still run.
func (p *Plugin) consumers(ctx context.Context, claim *resourceapi.ResourceClaim) ([]*corev1.Pod, error) {
	var found []*corev1.Pod
	for _, consumer := range claim.Status.ReservedFor {
		if isPodGroup(consumer) {
			// A group of pods has the reservation, and only its pods on this node matter.
			local, err := p.Pods.Fresh(ctx, claim.Namespace)
			if err != nil {
				return nil, err
			}
			found = append(found, local...)
			continue
		}
		pod := p.Pods.Get(claim.Namespace, consumer.Name)
		if pod == nil || pod.UID != consumer.UID {
			var err error
			pod, err = p.Client.CoreV1().Pods(claim.Namespace).Get(ctx, consumer.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return nil, fmt.Errorf("read pod %s to see which containers share NPUs: %w", consumer.Name, err)
			}
		}
		if pod.UID == consumer.UID {
			found = append(found, pod)
		}
	}
	return slices.DeleteFunc(found, func(pod *corev1.Pod) bool {
		return podinfo.Finished(pod) || !slices.Contains(claimNames(pod), claim.Name)
	}), nil
}

// UnprepareResourceClaims implements [kubeletplugin.DRAPlugin].
func (p *Plugin) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	ctx, span := p.Tracer.Start(ctx, "NodeUnprepareResources")
	defer span.End()
	errs := make([]error, len(claims))
	var unpreparing sync.WaitGroup
	for i, claim := range claims {
		p.states.stopExpecting(claim.Namespace, claim.Name)
		unpreparing.Go(func() { errs[i] = p.unprepare(ctx, string(claim.UID)) })
	}
	unpreparing.Wait()
	p.RequestRegroup()
	results := map[types.UID]error{}
	for i, claim := range claims {
		logger := klog.FromContext(ctx).WithValues("claim", klog.KRef(claim.Namespace, claim.Name))
		results[claim.UID] = errs[i]
		if errs[i] != nil {
			logger.Error(errs[i], "Cannot unprepare claim")
		} else {
			logger.Info("Unprepared claim")
		}
	}
	return results, nil
}

func (p *Plugin) unprepare(ctx context.Context, claimUID string) error {
	if record, _ := p.Preparer.Record(claimUID); record.Adopted() {
		return p.Adopter.UnprepareAdoptedClaim(ctx, claimUID)
	}
	return p.Preparer.Unprepare(ctx, claimUID)
}
