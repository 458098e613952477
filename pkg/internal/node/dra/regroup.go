package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/podinfo"
)

// A claim's groups follow its containers: they change when an init container has ended, when a pod that
// combines claims differently takes over, and when one of two claims in a group is given back. Claims are
// shared only within a namespace, so each namespace is planned apart, and no tenant waits for another.

// regroupTimeout ends the work on one namespace that an unreachable API server has left hanging. It has room
// for a slow group change.
const regroupTimeout = 45 * time.Second

// Regroup brings the groups of all prepared claims in line with their pods. If they already are, it makes no
// request and runs no command.
func (p *Plugin) Regroup(ctx context.Context) error {
	var namespaces []string
	for _, record := range p.Preparer.Records() {
		if followsContainers(record) && !slices.Contains(namespaces, record.Namespace) {
			namespaces = append(namespaces, record.Namespace)
		}
	}
	errs := make([]error, len(namespaces))
	var regrouping sync.WaitGroup
	for i, namespace := range namespaces {
		regrouping.Go(func() { _, errs[i] = p.regroup(ctx, namespace, nil) })
	}
	regrouping.Wait()
	return errors.Join(errs...)
}

// followsContainers reports whether a holder is a prepared claim whose groups the agent decides.
// The running containers of a claim that was adopted in group 0 could not follow.
func followsContainers(record ledger.Record) bool {
	inDefaultGroup := record.InDefaultGroup() && len(record.Groups) == 0
	return record.Kind == v1alpha1.HolderClaim && !record.Passthrough && !record.Unprepared() && !inDefaultGroup
}

// regroup plans the groups of a namespace, and applies the plan to its prepared claims. preparing has the
// claims that are about to get their first groups from the plan.
func (p *Plugin) regroup(ctx context.Context, namespace string, preparing []ledger.Record) (groupPlan, error) {
	ctx, cancel := context.WithTimeout(ctx, regroupTimeout)
	defer cancel()
	unlock, err := p.namespaces.Lock(ctx, namespace)
	if err != nil {
		return groupPlan{}, err
	}
	defer unlock()
	// Ask whether the cache is complete before listing its pods, not after. A plan that lacks a pod may close the
	// group that the pod is starting in.
	synced := p.Pods.Synced()

	prepared := slices.DeleteFunc(p.Preparer.Records(), func(r ledger.Record) bool {
		return r.Namespace != namespace || !followsContainers(r)
	})
	snapshot := p.Preparer.Inventory.Snapshot()
	needsGroup := func(address npu.Address) bool {
		device, _ := snapshot.Device(address)
		return device.NeedsGroup()
	}
	var claims, present []npu.Set
	records := slices.Clone(prepared)
	for _, record := range preparing {
		if !slices.ContainsFunc(prepared, func(r ledger.Record) bool { return r.ID == record.ID }) {
			records = append(records, record)
		}
	}
	for _, record := range records {
		claims = append(claims, slices.DeleteFunc(record.ExclusiveDevices(), func(a npu.Address) bool { return !needsGroup(a) }))
		present = append(present, record.Groups...)
	}
	demands, err := p.demands(ctx, namespace, records, needsGroup)
	if err != nil {
		return groupPlan{}, err
	}
	plan := planGroups(claims, present, demands)
	if !synced {
		return plan, nil
	}
	if err := p.Preparer.Regroup(ctx, prepared, plan.Grouping); err != nil {
		err = fmt.Errorf("regroup the claims of namespace %s: %w", namespace, err)
		if len(preparing) == 0 {
			return plan, err
		}
		// The failure may concern other claims than the new ones. If their groups are in the way, the ledger refuses the new claims.
		klog.FromContext(ctx).Error(err, "Cannot regroup yet")
	}
	return plan, nil
}

// demands lists what the pods need that use any of these claims of a namespace.
func (p *Plugin) demands(
	ctx context.Context, namespace string, records []ledger.Record, needsGroup func(npu.Address) bool,
) ([]demand, error) {
	recorded := map[string]bool{}
	for _, record := range records {
		recorded[record.Name] = true
	}
	isRecorded := func(name string) bool { return recorded[name] }
	var demands []demand
	for _, pod := range p.states.pods(p.Pods.List) {
		if pod.Namespace != namespace || podinfo.Finished(pod) || !slices.ContainsFunc(claimNames(pod), isRecorded) {
			continue
		}
		claims, err := p.readClaimsOf(ctx, pod, records)
		if errors.Is(err, errNotReserved) {
			continue // The kubelet does not start such a pod.
		} else if err != nil {
			return nil, err
		}
		stages := stagesOf(pod, claims, needsGroup)
		next := nextStage(pod, stages, p.states.lastStart(pod.UID))
		demands = append(demands, demand{pod: pod, stages: stages[next:], pastInit: next > 0})
	}
	return demands, nil
}

var errNotReserved = errors.New("a claim of the pod is not reserved for it")

// knownClaimsOf returns a pod's claims by name, and the names of the claims that must be read from the API server.
func (p *Plugin) knownClaimsOf(pod *corev1.Pod, records []ledger.Record) (claims map[string]ledger.Record, unknown []string, err error) {
	claims = map[string]ledger.Record{}
	for _, name := range claimNames(pod) {
		read, known := p.states.claim(pod.UID, name)
		if known && read == nil {
			return nil, nil, errNotReserved
		}
		if known {
			claims[name] = *read
			continue
		}
		// The record of a deleted claim may still be there beside that of a new one with its name.
		var named []ledger.Record
		for _, record := range records {
			if record.Kind == v1alpha1.HolderClaim && record.Namespace == pod.Namespace && record.Name == name {
				named = append(named, record)
			}
		}
		if len(named) == 1 {
			claims[name] = named[0]
		} else {
			unknown = append(unknown, name)
		}
	}
	return claims, unknown, nil
}

// readClaimsOf returns all of a pod's claims by name. It asks the API server once for each claim that the ledger lacks.
func (p *Plugin) readClaimsOf(ctx context.Context, pod *corev1.Pod, records []ledger.Record) (map[string]ledger.Record, error) {
	claims, unknown, err := p.knownClaimsOf(pod, records)
	if err != nil {
		return nil, err
	}
	for _, name := range unknown {
		claim, err := p.Client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			claim = &resourceapi.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: name}}
		} else if err != nil {
			return nil, fmt.Errorf("read the claims of pod %s: %w", pod.Name, err)
		}
		claims[name], err = p.noteClaim(pod, claim)
		if err != nil {
			return nil, err
		}
	}
	return claims, nil
}

// noteClaim remembers what a pod has through a claim. Only a reservation keeps the devices charged to the
// pod's namespace, so without one the pod gets no say in how they are grouped.
func (p *Plugin) noteClaim(pod *corev1.Pod, claim *resourceapi.ResourceClaim) (ledger.Record, error) {
	reserved := slices.ContainsFunc(claim.Status.ReservedFor, func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		return consumer.UID == pod.UID || isPodGroup(consumer)
	})
	record, err := p.RecordOf(claim) // The claim's own prepare reports the error.
	if err != nil || !reserved {
		p.states.setClaim(pod.UID, claim.Name, nil)
		return record, errNotReserved
	}
	p.states.setClaim(pod.UID, claim.Name, &record)
	return record, nil
}

func isPodGroup(consumer resourceapi.ResourceClaimConsumerReference) bool {
	return consumer.APIGroup != "" || consumer.Resource != "pods"
}

// PodDevices returns the devices that a pod has through claims. It asks nothing of the API server.
func (p *Plugin) PodDevices(pod *corev1.Pod) (devices npu.Set, known bool) {
	claims, unknown, err := p.knownClaimsOf(pod, p.Preparer.Records())
	for _, record := range claims {
		devices = devices.Union(record.AllDevices())
	}
	return devices, err == nil && len(unknown) == 0
}

// HandleNotice regroups for a pod's next container, when the hook reports that a container has started or ended.
func (p *Plugin) HandleNotice(ctx context.Context, notice hook.Notice) {
	record, found := p.Preparer.Record(notice.Claim)
	if !found {
		return
	}
	// An agent that has just started can plan nothing before it has the pods.
	hasPods := func(context.Context) (bool, error) { return p.Pods.Synced(), nil }
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, regroupTimeout, true, hasPods)
	for _, pod := range p.states.pods(p.Pods.List) {
		if pod.UID == types.UID(notice.PodUID) && pod.Namespace == record.Namespace && !isSidecar(pod, notice.Container) {
			p.states.setLastStart(pod.UID, containerStart{
				container: notice.Container, containerID: notice.ContainerID, refused: notice.Event == hook.Refused,
			})
		}
	}
	if _, err := p.regroup(ctx, record.Namespace, nil); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot regroup yet")
	}
}
