package preemption

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/preempt"
)

const (
	// A waiting pod is tried again after firstDelay, and then less and less often, up to maxDelay.
	firstDelay = time.Second
	maxDelay   = 15 * time.Second
	// passTime ends a pass over many waiting pods, so that a more urgent pod that has just come goes first.
	passTime = 2 * time.Second
	// tryTime bounds the work for one pod, whose author chooses its selectors.
	tryTime = 5 * time.Second
	// restFactor makes a pod wait so many times as long as its last try took, so that a few slow pods cannot take every pass.
	restFactor = 5
	// nodesPerTry bounds the nodes that one try reads from the API server. The next try goes on with the others.
	nodesPerTry = 16
)

// planner reserves nodes for the waiting pods.
type planner struct {
	cluster
	workloads Workloads
	pods      *podTracker
	logger    logr.Logger
}

// obstacle says why a node, or any node, cannot take a pod. It is a result, and no failure of the controller.
// Its text goes to the pod's owner, so it names nothing in another namespace.
type obstacle string

func (o obstacle) Error() string { return string(o) }

func obstaclef(format string, args ...any) error { return obstacle(fmt.Sprintf(format, args...)) }

// Start plans until ctx ends. The manager calls it on the leader.
func (p *planner) Start(ctx context.Context) error {
	ctx = log.IntoContext(ctx, p.logger)
	select {
	case <-ctx.Done():
		return nil
	case <-p.workloads.Synced:
	}
	informer, err := p.workloads.Cache.GetInformer(ctx, &corev1.Pod{})
	if err == nil {
		_, err = informer.AddEventHandler(p.pods)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("watch the pods that wait for NPUs: %w", err)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-p.pods.arrived:
		case <-time.After(firstDelay):
		}
		if err := p.pass(ctx); err != nil && ctx.Err() == nil {
			p.logger.Error(err, "Cannot plan preemptions")
		}
	}
}

func (p *planner) pass(ctx context.Context) error {
	began := time.Now()
	due := p.pods.due(began)
	if len(due) == 0 {
		return nil
	}
	driver, err := p.driverIfEnabled(ctx)
	if err != nil || driver == "" {
		return err
	}
	fleet, err := p.readFleet(ctx, driver)
	if err != nil {
		return err
	}
	// The pods of one workload are mostly alike, so after one has found no room, the others wait for a later pass.
	fruitless := map[types.UID]bool{}
	for _, waiting := range due {
		if time.Since(began) > passTime {
			break
		}
		workload := waiting.pod.UID
		if owner := metav1.GetControllerOfNoCopy(waiting.pod); owner != nil {
			workload = owner.UID
		}
		if fruitless[workload] {
			continue
		}
		if fleet.winners.Has(waiting.pod.UID) {
			waiting.nextTry = time.Now().Add(firstDelay)
			continue
		}
		tried := time.Now()
		waiting.delay = min(max(2*waiting.delay, firstDelay), maxDelay)
		reserved, err := p.try(ctx, fleet, waiting)
		waiting.nextTry = time.Now().Add(max(waiting.delay, restFactor*time.Since(tried)))
		fruitless[workload] = !reserved
		// A conflict means that the node or the pod has changed, so the next try decides anew.
		if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
			p.logger.Error(err, "Cannot plan a preemption", "pod", klog.KObj(waiting.pod))
		}
	}
	return nil
}

// try reserves a node for one pod, or else records on the pod what stands in the way.
func (p *planner) try(ctx context.Context, fleet *fleet, waiting duePod) (reserved bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, tryTime)
	defer cancel()
	pod := &corev1.Pod{}
	if err := p.live.Get(ctx, client.ObjectKeyFromObject(waiting.pod), pod); err != nil {
		return false, err
	}
	if pod.UID != waiting.pod.UID || !mayPreempt(pod) {
		return false, nil
	}
	best, err := p.findRoom(ctx, fleet, waiting.waitingPod, pod)
	if cause, blocked := errors.AsType[obstacle](err); blocked {
		// A pod that outranks no holder anywhere simply waits, and needs no condition to say so.
		if cause == noRoom && preempt.ConditionOf(pod).Reason == "" {
			return false, nil
		}
		return false, p.setCondition(ctx, pod, newCondition(preempt.Blocked, "No pod is evicted for it, because "+string(cause)+"."))
	}
	if err != nil || best == nil {
		return false, err
	}
	return true, p.reserve(ctx, fleet, pod, best)
}

const noRoom obstacle = "no node would have the NPUs for it without its pods of lower priority"

// findRoom returns the cheapest way to make room for a pod. It returns neither a plan nor an error if there is nothing to do
// yet: the pod needs no NPUs, will get them without us, or has more nodes to examine.
func (p *planner) findRoom(ctx context.Context, fleet *fleet, waiting *waitingPod, pod *corev1.Pod) (*plan, error) {
	demands, err := p.readDemands(ctx, fleet, pod)
	if err != nil || len(demands) == 0 {
		return nil, err
	}
	if waiting.rejected == nil {
		waiting.rejected = map[rejection]bool{}
	}
	examiner := &examiner{cluster: p.cluster, fleet: fleet, pod: pod}
	for _, demand := range demands {
		best, finished, err := examiner.cheapestNode(ctx, demand, waiting)
		if err != nil {
			return nil, err
		}
		if best == nil && !finished {
			waiting.delay = 0
			return nil, nil
		}
		if best != nil {
			waiting.rejected, waiting.firstCause = nil, ""
			return best.ifNeeded(schedulinghelper.PodPriority(pod))
		}
	}
	cause := obstacle(waiting.firstCause)
	waiting.rejected, waiting.firstCause = nil, ""
	if cause == "" {
		return nil, noRoom
	}
	return nil, cause
}

// cheapestNode ranks the nodes by what the caches show, and examines them in that order. The caches lack some of what can
// stand in the way, so a node's true cost is never below its rank, and the search can stop at the first node that ranks
// no better than the best plan. finished is false if it had to stop before that.
func (e *examiner) cheapestNode(ctx context.Context, demand *demand, waiting *waitingPod) (best *plan, finished bool, err error) {
	nodes, described, err := e.fleet.candidates(ctx, e.pod, demand)
	if err != nil {
		return nil, false, err
	}
	priority := schedulinghelper.PodPriority(e.pod)
	options := preempt.Rank(described, priority)
	if len(options) == 0 {
		options = behindProtectedPods(described, priority) // Its examination finds no room either, but tells the pod why.
	}
	examined := 0
	for _, option := range options {
		node := nodes[option.Node]
		if best != nil && best.cost.Compare(option.Cost) <= 0 {
			break
		}
		if waiting.rejected[rejection{demand.key, node.Name}] {
			continue
		}
		if examined == nodesPerTry {
			return best, false, nil
		}
		examined++
		found, err := e.examine(ctx, demand, node.Name)
		if ctx.Err() != nil {
			waiting.reject(demand, node.Name, "the search for its devices takes too long")
			return nil, false, nil
		}
		if cause, rejected := errors.AsType[obstacle](err); rejected {
			waiting.reject(demand, node.Name, cause)
			continue
		}
		if err != nil {
			return nil, false, fmt.Errorf("examine node %s: %w", node.Name, err)
		}
		if best == nil || found.cost.Compare(best.cost) < 0 {
			best = found
		}
	}
	return best, true, nil
}
