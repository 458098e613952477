package preemption

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	// settleTime lets the scheduler and the webhook see a new taint, before the keeper looks at the holders again.
	settleTime = time.Second
	// planLife is how long a plan may wait for its first eviction. An older plan is made anew.
	planLife = 10 * time.Second
	// refusalTime is how long a refused eviction is tried again.
	refusalTime = 30 * time.Second
	// overdueTime is how long a pod may take to go after its grace period.
	overdueTime = time.Minute
	// bindTime is how long a winner may take to get its node after the last victim has gone.
	bindTime = 30 * time.Second
	// maxReservation keeps a tenant's grace period from closing a node to everybody else for longer.
	maxReservation = 30 * time.Minute
)

// deadline returns when a reservation ends at the latest, if it waits for these pods.
func deadline(now time.Time, pods []*corev1.Pod) time.Time {
	longest := time.Duration(0)
	for _, pod := range pods {
		longest = max(longest, timeToEnd(pod, now))
	}
	return now.Add(min(longest+overdueTime+bindTime, maxReservation))
}

// timeToEnd returns what is left of a pod's grace period, or all of it if the pod is not terminating.
func timeToEnd(pod *corev1.Pod, now time.Time) time.Duration {
	if pod.DeletionTimestamp != nil {
		return min(pod.DeletionTimestamp.Sub(now), maxReservation)
	}
	seconds := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return time.Duration(min(seconds, int64(maxReservation/time.Second))) * time.Second
}

// isStuck reports whether a terminating pod is not worth waiting for: it is overdue, or may outlast any reservation.
func isStuck(pod *corev1.Pod, now time.Time) bool {
	left := timeToEnd(pod, now)
	return pod.DeletionTimestamp != nil && (left < -overdueTime || left >= maxReservation)
}
