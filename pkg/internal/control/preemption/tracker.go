package preemption

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/preempt"
)

// podTracker follows the cached NPU pods, so that a cluster on which nobody outranks a holder costs the planner next to
// nothing. It is safe for concurrent use.
type podTracker struct {
	// arrived is signalled when a pod begins to wait.
	arrived chan struct{}

	mu sync.Mutex
	// all has the cache's own objects, which must not be changed.
	all     map[types.UID]*corev1.Pod
	waiting map[types.UID]*waitingPod
	// boundByPriority counts the pods that have a node.
	boundByPriority map[int32]int
}

// waitingPod is a pod for which the scheduler has found no node.
type waitingPod struct {
	// The tracker's lock guards cached. The other fields belong to the planner.
	cached *corev1.Pod
	// nextTry is when the planner looks at the pod again, and delay the time since its last try.
	nextTry time.Time
	delay   time.Duration
	// rejected has the nodes that earlier tries have examined in vain, and firstCause says why the cheapest would not do.
	rejected   map[rejection]bool
	firstCause string
}

// rejection is a node that cannot take one of a pod's demands.
type rejection struct{ demand, node string }

func (w *waitingPod) reject(demand *demand, node string, cause obstacle) {
	w.rejected[rejection{demand.key, node}] = true
	if w.firstCause == "" {
		w.firstCause = fmt.Sprintf("on node %s %s", node, cause)
	}
}

func newPodTracker() *podTracker {
	return &podTracker{
		arrived: make(chan struct{}, 1),
		all:     map[types.UID]*corev1.Pod{}, waiting: map[types.UID]*waitingPod{}, boundByPriority: map[int32]int{},
	}
}

// OnAdd implements [toolscache.ResourceEventHandler].
func (t *podTracker) OnAdd(object any, _ bool) { t.replace(nil, object.(*corev1.Pod)) }

// OnUpdate implements [toolscache.ResourceEventHandler].
func (t *podTracker) OnUpdate(before, now any) { t.replace(before.(*corev1.Pod), now.(*corev1.Pod)) }

// OnDelete implements [toolscache.ResourceEventHandler].
func (t *podTracker) OnDelete(object any) {
	if missed, wasMissed := object.(toolscache.DeletedFinalStateUnknown); wasMissed {
		object = missed.Obj
	}
	t.replace(object.(*corev1.Pod), nil)
}

// replace takes either pod as nil. After a broken watch, the two may be different pods of one name.
func (t *podTracker) replace(before, now *corev1.Pod) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if before != nil {
		t.count(t.all[before.UID], -1)
		delete(t.all, before.UID)
		if now == nil || now.UID != before.UID || !mayPreempt(now) {
			delete(t.waiting, before.UID)
		}
	}
	if now == nil {
		return
	}
	t.all[now.UID] = now
	t.count(now, 1)
	if !mayPreempt(now) {
		return
	}
	if t.waiting[now.UID] == nil {
		t.waiting[now.UID] = &waitingPod{}
		select {
		case t.arrived <- struct{}{}:
		default:
		}
	}
	t.waiting[now.UID].cached = now
}

func (t *podTracker) count(pod *corev1.Pod, change int) {
	if pod == nil || pod.Spec.NodeName == "" {
		return
	}
	priority := schedulinghelper.PodPriority(pod)
	t.boundByPriority[priority] += change
	if t.boundByPriority[priority] == 0 {
		delete(t.boundByPriority, priority)
	}
}

// mayPreempt reports whether the scheduler has found no node for a pod, and others may be evicted for it.
// A nominated pod has preempted through the scheduler itself.
func mayPreempt(pod *corev1.Pod) bool {
	if pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil || pod.Status.NominatedNodeName != "" {
		return false
	}
	return podinfo.Unschedulable(pod) != nil && preempt.WhyNoPreemption(pod) == ""
}

// get returns a cached pod that has not ended, or nil.
func (t *podTracker) get(uid types.UID) *corev1.Pod {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all[uid]
}

// duePod is a waiting pod with the cache's object at one moment.
type duePod struct {
	*waitingPod
	pod *corev1.Pod
}

// due returns the waiting pods that outrank some bound pod and whose next try has come. Within a priority, the pod
// that has been due for longest comes first, so that each gets its turn.
func (t *podTracker) due(now time.Time) []duePod {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.boundByPriority) == 0 {
		return nil
	}
	lowest := slices.Min(slices.Collect(maps.Keys(t.boundByPriority)))
	var due []duePod
	for _, waiting := range t.waiting {
		if schedulinghelper.PodPriority(waiting.cached) > lowest && !now.Before(waiting.nextTry) {
			due = append(due, duePod{waiting, waiting.cached})
		}
	}
	slices.SortFunc(due, func(a, b duePod) int {
		return cmp.Or(
			cmp.Compare(schedulinghelper.PodPriority(b.pod), schedulinghelper.PodPriority(a.pod)),
			a.nextTry.Compare(b.nextTry), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.Name, b.pod.Name),
		)
	})
	return due
}
