package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// GarbageCollect unprepares the claims that the kubelet has forgotten, and recovers lost records from the cluster.
// On a node where all is well it makes no request. Call it from one goroutine.
func (p *Plugin) GarbageCollect(ctx context.Context) error {
	if !p.Pods.Synced() {
		return nil
	}
	var errs []error
	if lost := slices.DeleteFunc(p.Preparer.LostRecords(), ledger.IsPodID); len(lost) > 0 {
		errs = append(errs, p.recoverLostRecords(ctx, lost))
	}
	used := map[types.NamespacedName]bool{}
	for _, pod := range slices.DeleteFunc(p.Pods.List(), podinfo.Finished) {
		for _, name := range claimNames(pod) {
			used[types.NamespacedName{Namespace: pod.Namespace, Name: name}] = true
		}
	}
	for _, record := range p.Preparer.Records() {
		// A record from an earlier boot may be that of a deleted claim whose name a pod now uses for another.
		inUse := record.BootID == p.BootID && used[types.NamespacedName{Namespace: record.Namespace, Name: record.Name}]
		if record.Kind == v1alpha1.HolderClaim && !inUse {
			errs = append(errs, p.unprepareIfAbandoned(ctx, record))
		}
	}
	return errors.Join(errs...)
}

// PodsOf returns the node's unfinished pods that use a recorded claim.
func (p *Plugin) PodsOf(record ledger.Record) []*corev1.Pod {
	return slices.DeleteFunc(p.Pods.List(), func(pod *corev1.Pod) bool {
		return pod.Namespace != record.Namespace || podinfo.Finished(pod) || !slices.Contains(claimNames(pod), record.Name)
	})
}

// unprepareIfAbandoned unprepares a claim that is no longer allocated here, once nothing on the host uses its devices.
func (p *Plugin) unprepareIfAbandoned(ctx context.Context, record ledger.Record) error {
	claim, err := p.Client.ResourceV1().ResourceClaims(record.Namespace).Get(ctx, record.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("check %s: %w", record, err)
	}
	stillAllocated := err == nil && string(claim.UID) == record.ID && p.isHere(claim)
	if stillAllocated || p.Preparer.CheckNotInUse(record) != nil {
		return nil
	}
	klog.FromContext(ctx).Info("Releasing a claim that is no longer allocated here", "claim", klog.KRef(record.Namespace, record.Name))
	return p.Preparer.Unprepare(ctx, record.ID)
}

// recoverLostRecords writes each lost record again from its claim, or unprepares it if no such claim is allocated
// here. A container that still has the group keeps it from being destroyed.
func (p *Plugin) recoverLostRecords(ctx context.Context, lost []string) error {
	claims, err := p.ListAllocated(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range lost {
		i := slices.IndexFunc(claims, func(claim *resourceapi.ResourceClaim) bool { return string(claim.UID) == id })
		if i < 0 {
			errs = append(errs, p.Preparer.Unprepare(ctx, id))
			continue
		}
		record, err := p.plan(ctx, claims[i], claims[i:i+1])
		// Planning has already recorded an adopted claim.
		if err == nil && !record.Adopted() {
			err = p.Preparer.Prepare(ctx, record)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Holding names the claims that the scheduler has given devices of this node, prepared or not.
// It leaves out the claims for which counts returns false.
func (p *Plugin) Holding(ctx context.Context, counts func(ledger.Record) bool) ([]string, error) {
	claims, err := p.ListAllocated(ctx)
	var names []string
	for _, claim := range claims {
		record, unreadable := p.RecordOf(claim)
		holdsDevices := len(record.ExclusiveDevices()) > 0 && counts(record)
		// A claim that cannot be read may be an earlier driver's, and holds devices all the same.
		if holdsDevices || unreadable != nil {
			names = append(names, record.String())
		}
	}
	return names, err
}

// ListAllocated lists the claims that have devices of this node. The API server cannot select by node,
// so this pages through all claims: keep it for rare occasions.
func (p *Plugin) ListAllocated(ctx context.Context) ([]*resourceapi.ResourceClaim, error) {
	var claims []*resourceapi.ResourceClaim
	all := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return p.Client.ResourceV1().ResourceClaims(metav1.NamespaceAll).List(ctx, options)
	})
	all.PageBufferSize = 0
	err := all.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		if claim, ok := object.(*resourceapi.ResourceClaim); ok && p.isHere(claim) {
			claims = append(claims, claim)
		}
		return nil
	})
	if err != nil && !apierrors.IsNotFound(err) { // A cluster without the API has no claims.
		return nil, fmt.Errorf("list ResourceClaims: %w", err)
	}
	return claims, nil
}

func (p *Plugin) isHere(claim *resourceapi.ResourceClaim) bool {
	return claim.Status.Allocation != nil &&
		slices.ContainsFunc(claim.Status.Allocation.Devices.Results, func(result resourceapi.DeviceRequestAllocationResult) bool {
			return result.Driver == p.DriverName && result.Pool == p.NodeName
		})
}
