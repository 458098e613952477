package eviction

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/prose"
)

// evictAll evicts the targets that have no skipReason, and gives every target an Event. A refused eviction is not an
// error: it holds up no other pod, and the next round asks again.
func (r *reconciler) evictAll(ctx context.Context, f faults, targets []*target, driver string) error {
	evictor, err := kube.DiscoverEvictor(r.clientset)
	if err != nil {
		return err
	}
	// Claims are closed one after another, because the pods that share a claim would conflict over it.
	closed := map[client.ObjectKey][]types.UID{}
	var group errgroup.Group
	group.SetLimit(podsAtOnce)
	for _, t := range targets {
		fault := f.describe(t.device)
		if err := r.closeClaims(ctx, t, f.node, driver, closed); err != nil {
			r.announce(ctx, t, fault, err)
			continue
		}
		if t.skipReason != "" {
			t.stuckEvent = "NPUEvictionSkipped"
			r.warn(t.pod, t.stuckEvent, fault+". The pod is not evicted, because "+t.skipReason)
			continue
		}
		group.Go(func() error {
			r.announce(ctx, t, fault, evictor.Evict(ctx, t.pod))
			return nil
		})
	}
	return group.Wait()
}

// closeClaims closes the named claims of a target that is to be evicted. It sets the target's skipReason if the pod's
// replacement could get the same dead device. closed has the evictable pods of each claim that this round has closed.
func (r *reconciler) closeClaims(
	ctx context.Context, t *target, node, driver string, closed map[client.ObjectKey][]types.UID,
) error {
	for name, device := range t.namedClaims {
		if t.skipReason != "" {
			break
		}
		key := client.ObjectKey{Namespace: t.pod.Namespace, Name: name}
		if _, done := closed[key]; !done {
			pods, err := r.claims.close(ctx, closedClaim{key: key, node: node, device: device}, driver)
			if err != nil {
				return err
			}
			closed[key] = pods
		}
		if !slices.Contains(closed[key], t.pod.UID) {
			t.skipReason = fmt.Sprintf("its replacement would get the same NPU through claim %s. "+
				"Scale the claim's workloads to zero, and up again once their pods have gone", name)
		}
	}
	return nil
}

// announce tells the pod's owner how an attempt to evict the pod has ended.
func (r *reconciler) announce(ctx context.Context, t *target, fault string, err error) {
	pod := t.pod
	logger := log.FromContext(ctx).WithValues("pod", client.ObjectKeyFromObject(pod), "fault", fault)
	switch {
	case err == nil:
		logger.Info("Evicted pod")
		r.warn(pod, "NPUEvicted", "Evicted because "+fault)
	case !errors.Is(err, kube.ErrPodGone):
		logger.V(1).Info("Cannot evict pod yet", "reason", err)
		t.stuckEvent = "NPUEvictionBlocked"
		r.warn(pod, t.stuckEvent, fault+". The pod's eviction failed and will be retried: "+err.Error())
	}
}

func (r *reconciler) warn(pod *corev1.Pod, reason, note string) {
	const maxNoteLength = 1024
	r.events.Eventf(pod, nil, corev1.EventTypeWarning, reason, "Evict", "%s", prose.Shorten(note, maxNoteLength))
}
