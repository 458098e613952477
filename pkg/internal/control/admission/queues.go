package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/quota"
)

// quotaQueues decide on the pods and claims of each namespace in the order of their arrival. The candidates that arrive
// during one write of the reservations share the next write, so a burst costs only a few writes.
type quotaQueues struct {
	caches *caches
	store  *reservationStore
	// deleted has the UIDs of the pods and claims that have left the cache, for as long as they may have a reservation.
	deleted *utilcache.Expiring

	mu sync.Mutex
	// waiting has an entry, which may be empty, for each namespace whose goroutine is at work.
	waiting map[string][]*candidate
}

// candidate is a pod or a claim that waits for a decision.
type candidate struct {
	reservation
	dryRun bool
	// verdict may be read once decided is closed.
	verdict error
	decided chan struct{}
}

func (q *quotaQueues) noteDeleted(object client.Object) {
	q.deleted.Set(object.GetUID(), true, reservationTime)
}

// admit returns nil once the object has its reservation. A dry run only checks.
func (q *quotaQueues) admit(ctx context.Context, namespace string, wanted reservation, dryRun bool) error {
	c := &candidate{reservation: wanted, dryRun: dryRun, decided: make(chan struct{})}
	q.mu.Lock()
	if _, atWork := q.waiting[namespace]; !atWork {
		go q.work(namespace)
	}
	q.waiting[namespace] = append(q.waiting[namespace], c)
	q.mu.Unlock()

	select {
	case <-c.decided:
		return c.verdict
	case <-ctx.Done():
		return fmt.Errorf("wait for the namespace's earlier pods and claims to be admitted: %w", ctx.Err())
	}
}

func (q *quotaQueues) work(namespace string) {
	for batch := q.take(namespace); len(batch) > 0; batch = q.take(namespace) {
		ctx, cancel := context.WithTimeout(context.Background(), answerTime)
		err := q.store.extend(ctx, namespace, func(present []reservation) ([]reservation, error) {
			return q.decide(ctx, namespace, present, batch)
		})
		cancel()
		for _, c := range batch {
			if c.verdict == nil {
				c.verdict = err
			}
			close(c.decided)
		}
	}
}

// take empties a namespace's queue and returns its candidates. If there are none, the calling goroutine must stop,
// because the next candidate starts a new goroutine.
func (q *quotaQueues) take(namespace string) []*candidate {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.waiting[namespace]
	q.waiting[namespace] = nil
	if len(batch) == 0 {
		delete(q.waiting, namespace)
	}
	return batch
}

// decide gives each candidate its verdict, and returns the reservations of the candidates that fit the quota.
func (q *quotaQueues) decide(
	ctx context.Context, namespace string, present []reservation, batch []*candidate,
) (added []reservation, err error) {
	cached, uids, err := q.caches.readNamespace(ctx, namespace)
	if err != nil {
		return nil, err
	}
	quotas, err := q.caches.quotas(ctx, cached.Driver, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	unseen := slices.DeleteFunc(slices.Clone(present), func(r reservation) bool {
		_, deleted := q.deleted.Get(r.UID)
		stillWithoutDeadline := func(pod quota.Pod) bool { return pod.UID == r.UID && !pod.Traits.HasDeadline }
		if r.AddsDeadline && slices.ContainsFunc(cached.Pods, stillWithoutDeadline) {
			return false
		}
		return uids[r.UID] || deleted
	})
	for _, c := range batch {
		c.verdict = checkQuotas(quotas, cached, unseen, c.reservation)
		if c.verdict == nil && !c.dryRun {
			unseen, added = append(unseen, c.reservation), append(added, c.reservation)
		}
	}
	return added, nil
}

// checkQuotas returns a refusal if the wanted object exceeds a quota. It counts the objects that exist and the objects
// that have been admitted, but not earlier tries to create the same object.
func checkQuotas(quotas []corev1.ResourceQuota, cached quota.Namespace, unseen []reservation, wanted reservation) error {
	var pods []quota.Pod
	var claims []quota.Claim
	for _, r := range unseen {
		if r.Identity != wanted.Identity {
			pods, claims = append(pods, r.Pods...), append(claims, r.Claims...)
		}
	}
	before := cached.With(pods, claims)
	after := before.With(wanted.Pods, wanted.Claims)
	for i := range quotas {
		err := quota.Check(&quotas[i], before, after)
		if err == nil {
			continue
		}
		if quota.Check(&quotas[i], cached, cached.With(wanted.Pods, wanted.Claims)) == nil {
			err = fmt.Errorf("%w. The use includes pods or claims that were admitted in the last %s and do not exist yet. "+
				"If something else has refused them, such as a quota on CPU, mend that and try again", err, reservationTime)
		}
		return refusal{err}
	}
	return nil
}

// readNamespace returns a namespace's cached pods and claims as a quota counts them, and the UIDs of all that it has
// read.
func (c *caches) readNamespace(ctx context.Context, name string) (quota.Namespace, map[types.UID]bool, error) {
	driver, driverErr := c.driverName(ctx)
	pods, podsErr := c.pods(ctx, client.InNamespace(name))
	claims, claimsErr := c.claims(ctx, client.InNamespace(name))
	namespace, uids := quota.Namespace{Driver: driver}, map[types.UID]bool{}
	overdue := map[types.UID]quota.Pod{}
	for i := range pods {
		pod := &pods[i]
		uids[pod.UID] = true
		if quota.IsOverdue(pod, time.Now()) {
			overdue[pod.UID] = quota.PodOf(pod)
		} else {
			namespace.Pods = append(namespace.Pods, quota.PodOf(pod))
		}
	}
	for i := range claims {
		uids[claims[i].UID] = true
		claim := quota.ClaimOf(&claims[i], driver)
		claim.Abandoned = overdue[claim.Owner].Owns(claim)
		namespace.Claims = append(namespace.Claims, claim)
	}
	return namespace, uids, errors.Join(driverErr, podsErr, claimsErr)
}
