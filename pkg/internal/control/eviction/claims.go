package eviction

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
)

const (
	// closedCondition marks a closed claim, in an entry of the claim's status.devices. The chart's admission policy
	// rbln-closed-claims looks for this condition.
	closedCondition = "NPUDead"
	reopenInterval  = 2 * time.Second
	claimsPageSize  = 250
)

// closure is the data of a closed claim's entry in status.devices. The entry has room for the 256 pods that a claim can
// have.
type closure struct {
	// Device is the dead device, by its name in the RBLNNode.
	Device string `json:"device"`
	// Pods had reserved the claim when it was closed. Evicting only these pods ends the evictions even
	// on a cluster without the admission policy, where a replacement can still join the claim.
	Pods []types.UID `json:"pods"`
}

// closedClaim says for which device of which node a claim is closed.
type closedClaim struct {
	key          client.ObjectKey
	node, device string
}

// claimCloser closes named claims to new pods.
//
// Kubernetes deallocates a claim when its last pod has gone. A replacement pod would reserve the claim before
// that, and so keep it on the dead device for ever. The admission policy refuses new reservations of a
// closed claim, so the replacement waits in the scheduler until it can have a new allocation.
//
// The API server drops status.devices in the same write as the allocation, so that path needs no cleanup,
// even if the controller has crashed. Only a claim whose device recovers must be reopened.
type claimCloser struct {
	client client.Client
	live   client.Reader

	mu     sync.Mutex
	closed map[closedClaim]bool
}

// closureOf reads an entry of status.devices. It returns false for any entry but a closure.
func closureOf(entry resourcev1.AllocatedDeviceStatus) (closure, bool) {
	var found closure
	if entry.Data == nil || !meta.IsStatusConditionTrue(entry.Conditions, closedCondition) {
		return found, false
	}
	err := json.Unmarshal(entry.Data.Raw, &found)
	return found, err == nil
}

// close closes a claim unless it is closed already, and returns the pods that may be evicted from it.
func (c *claimCloser) close(ctx context.Context, wanted closedClaim, driver string) ([]types.UID, error) {
	claim := &resourcev1.ResourceClaim{}
	if err := c.live.Get(ctx, wanted.key, claim); err != nil {
		return nil, fmt.Errorf("read claim %s: %w", wanted.key.Name, err)
	}
	if !slices.ContainsFunc(claim.Status.Devices, isClosure) {
		entry, err := closingEntry(claim, wanted, driver)
		if err != nil {
			return nil, err
		}
		// A write that reports an error may still have taken effect.
		defer c.remember(wanted)
		claim.Status.Devices = append(claim.Status.Devices, entry)
		// The update fails if a pod has reserved the claim since the read, so the closure misses no pod.
		if err := c.client.Status().Update(ctx, claim); err != nil {
			return nil, fmt.Errorf("close claim %s to new pods: %w", wanted.key.Name, err)
		}
		log.FromContext(ctx).Info("Closed claim to new pods", "claim", wanted.key, "device", wanted.device)
	}
	for _, entry := range claim.Status.Devices {
		found, ok := closureOf(entry)
		if ok {
			return found.Pods, nil
		}
	}
	return nil, nil // The API server drops the entry if the gate DRAResourceClaimDeviceStatus is off.
}

func isClosure(entry resourcev1.AllocatedDeviceStatus) bool {
	_, ok := closureOf(entry)
	return ok
}

func closingEntry(claim *resourcev1.ResourceClaim, wanted closedClaim, driver string) (resourcev1.AllocatedDeviceStatus, error) {
	var entry resourcev1.AllocatedDeviceStatus
	if claim.Status.Allocation != nil {
		for _, result := range claim.Status.Allocation.Devices.Results {
			// An adopted claim has its devices by the vendor's names, so any such device may carry the entry.
			matches := result.Device == wanted.device || vendorName.MatchString(result.Device)
			if matches && result.Driver == driver && result.Pool == wanted.node {
				entry = resourcev1.AllocatedDeviceStatus{Driver: driver, Pool: result.Pool, Device: result.Device}
			}
		}
	}
	if entry.Device == "" {
		return entry, fmt.Errorf("claim %s no longer has the NPU", claim.Name)
	}
	data := closure{Device: wanted.device}
	for _, consumer := range claim.Status.ReservedFor {
		data.Pods = append(data.Pods, consumer.UID)
	}
	raw, err := json.Marshal(data)
	if err != nil {
		return entry, fmt.Errorf("encode the pods of claim %s: %w", claim.Name, err)
	}
	entry.Data = &runtime.RawExtension{Raw: raw}
	meta.SetStatusCondition(&entry.Conditions, metav1.Condition{
		Type: closedCondition, Status: metav1.ConditionTrue, Reason: "Evicting",
		Message: "NPU " + wanted.device + " is dead. The claim takes no new pod until its present pods have gone.",
	})
	return entry, nil
}

func (c *claimCloser) remember(claim closedClaim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed[claim] = true
}

// Start reopens the claims whose devices recover, until ctx ends. It sends no request while no device recovers.
func (c *claimCloser) Start(ctx context.Context) error {
	logger := log.FromContext(ctx).WithName("eviction")
	loaded := false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var loadErr error
		if !loaded {
			loadErr = c.load(ctx)
			loaded = loadErr == nil
		}
		if err := errors.Join(loadErr, c.reopenRecovered(ctx)); err != nil && ctx.Err() == nil {
			logger.Error(err, "Cannot reopen claims")
		}
	}, reopenInterval)
	return nil
}

// load finds the claims that an earlier controller has closed.
func (c *claimCloser) load(ctx context.Context) error {
	for page, err := range kube.Pages[resourcev1.ResourceClaimList](ctx, c.live, claimsPageSize) {
		if kube.IgnoreAbsent(err) != nil {
			return fmt.Errorf("list claims: %w", err)
		}
		for i := range page.Items {
			claim := &page.Items[i]
			for _, entry := range claim.Status.Devices {
				found, ok := closureOf(entry)
				if ok {
					c.remember(closedClaim{key: client.ObjectKeyFromObject(claim), node: entry.Pool, device: found.Device})
				}
			}
		}
	}
	return nil
}

func (c *claimCloser) reopenRecovered(ctx context.Context) error {
	// The set is emptied before the pass, so that a claim which is closed again during the pass is not forgotten.
	c.mu.Lock()
	closed := c.closed
	c.closed = map[closedClaim]bool{}
	c.mu.Unlock()

	var errs []error
	for claim := range closed {
		dead, err := c.isDead(ctx, claim)
		if err == nil && !dead {
			err = c.reopen(ctx, claim)
		}
		if err != nil || dead {
			c.remember(claim)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (c *claimCloser) isDead(ctx context.Context, claim closedClaim) (bool, error) {
	rblnNode := &v1alpha1.RBLNNode{}
	if err := c.client.Get(ctx, client.ObjectKey{Name: claim.node}, rblnNode); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return slices.ContainsFunc(rblnNode.Status.Devices, func(device v1alpha1.Device) bool {
		return device.Name == claim.device && device.DeadSince != nil
	}), nil
}

func (c *claimCloser) reopen(ctx context.Context, closed closedClaim) error {
	claim := &resourcev1.ResourceClaim{}
	if err := c.live.Get(ctx, closed.key, claim); err != nil {
		return kube.IgnoreAbsent(err)
	}
	entries := len(claim.Status.Devices)
	claim.Status.Devices = slices.DeleteFunc(claim.Status.Devices, func(entry resourcev1.AllocatedDeviceStatus) bool {
		found, ok := closureOf(entry)
		return ok && entry.Pool == closed.node && found.Device == closed.device
	})
	if len(claim.Status.Devices) == entries {
		return nil
	}
	if err := c.client.Status().Update(ctx, claim); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reopen claim %s: %w", closed.key, err)
	}
	log.FromContext(ctx).Info("Reopened claim", "claim", closed.key, "device", closed.device)
	return nil
}
