package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/drain"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	// evictionTimeout cuts short the client's own retries, with which one budget could hold a worker for minutes.
	evictionTimeout = 3 * time.Second
	// roundTimeout bounds one round of evictions. The next poll goes on with the rest.
	roundTimeout      = 10 * time.Second
	parallelEvictions = 16
)

// podFinder asks the API server for the pods that an upgrade waits for or evicts.
type podFinder struct {
	live      client.Reader
	clientset kubernetes.Interface
	// namespace is the operator's.
	namespace string
}

// listWorkloads returns the pods that matter in a node's state.
func (f podFinder) listWorkloads(ctx context.Context, n *nodeState, draDriver string) (found workloads) {
	if !n.managed() || !n.upgradePolicy.auto {
		return found
	}
	switch step := n.progress().step(); {
	case n.slot || step == stateSkipped:
		return f.all(ctx, n, draDriver)
	case step == stateWaitForJobs:
		found.jobs, found.err = f.jobs(ctx, n)
	case step.in(statePodDeletion, stateDrain):
		return f.evictable(ctx, n, draDriver)
	}
	return found
}

// all returns the pods of every state that lies ahead of an open node.
func (f podFinder) all(ctx context.Context, n *nodeState, draDriver string) workloads {
	found := f.evictable(ctx, n, draDriver)
	if found.err == nil {
		found.jobs, found.err = f.jobs(ctx, n)
	}
	return found
}

// evictable returns the pods that must leave the node, with their budgets.
func (f podFinder) evictable(ctx context.Context, n *nodeState, draDriver string) (found workloads) {
	holders, err := kube.FindHolders(ctx, f.live, n.node.Name, draDriver)
	if err != nil {
		return workloads{err: err}
	}
	for _, holder := range holders {
		found.holders = append(found.holders, holder.Pod)
	}
	draining := n.upgradePolicy.drain && n.progress().step() == stateDrain
	if draining || found.needsDrain(n.upgradePolicy) {
		if found.drained, err = f.drained(ctx, n); err != nil {
			return workloads{err: err}
		}
	}
	var budgets kube.DisruptionBudgets
	found.budgets = map[string][]*policyv1.PodDisruptionBudget{}
	for _, pod := range slices.Concat(found.holders, found.drained) {
		if found.budgets[nameOf(pod)], err = budgets.Limiting(ctx, f.live, pod); err != nil {
			return workloads{err: err}
		}
	}
	return found
}

func (f podFinder) jobs(ctx context.Context, n *nodeState) (jobs []*corev1.Pod, err error) {
	if n.upgradePolicy.jobSelector == "" {
		return nil, nil
	}
	selector, err := labels.Parse(n.upgradePolicy.jobSelector)
	if err != nil {
		return nil, n.upgradePolicy.check()
	}
	var pods corev1.PodList
	onNode := client.MatchingFields{nodeNameField: n.node.Name}
	if err := f.live.List(ctx, &pods, onNode, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("list the pods to wait for: %w", err)
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; !podinfo.Finished(pod) && !f.isOwnPod(pod) {
			jobs = append(jobs, pod)
		}
	}
	return jobs, nil
}

// isOwnPod says that a pod is the operator's own. The upgrade might not finish without such a pod.
func (f podFinder) isOwnPod(pod *corev1.Pod) bool {
	ours := []string{rbln.Controller, rbln.Agent, rbln.Reboot, rbln.Driver, rbln.SMD}
	return pod.Namespace == f.namespace && slices.Contains(ours, pod.Labels[rbln.ComponentLabel])
}

// drained returns all the pods that kubectl drain could remove. The function obstacle decides which pods may be
// evicted, because podDeletion may be what allows a holder's eviction.
func (f podFinder) drained(ctx context.Context, n *nodeState) (pods []*corev1.Pod, err error) {
	helper := &drain.Helper{Ctx: ctx, Client: f.clientset, Out: io.Discard, ErrOut: io.Discard}
	helper.PodSelector = n.upgradePolicy.drainSelector
	helper.IgnoreAllDaemonSets, helper.Force, helper.DeleteEmptyDirData = true, true, true
	list, errs := helper.GetPodsForDeletion(n.node.Name)
	if len(errs) > 0 {
		return nil, fmt.Errorf("list the pods to drain: %w", errors.Join(errs...))
	}
	for _, pod := range list.Pods() {
		if !podinfo.Finished(&pod) && !f.isOwnPod(&pod) {
			pods = append(pods, &pod)
		}
	}
	return pods, nil
}

// evict asks once for each pod's eviction, waits for none to end, and returns the refusals.
func (r *reconciler) evict(ctx context.Context, n *nodeState, pods []*corev1.Pod) []string {
	evictor, err := kube.DiscoverEvictor(r.clientset)
	if err != nil {
		return []string{err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	refusals := make([]string, len(pods))
	var group errgroup.Group
	group.SetLimit(parallelEvictions)
	for i, pod := range pods {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
			defer cancel()
			switch err := evictor.Evict(ctx, pod); {
			case err == nil:
				log.FromContext(ctx).Info("Evicted pod", "pod", nameOf(pod))
				r.events.Eventf(pod, corev1.EventTypeNormal, "EvictedForDriverUpgrade",
					"Evicted so that node %s can move to NPU driver version %s", n.node.Name, n.wanted.version)
			case !errors.Is(err, kube.ErrPodGone):
				refusals[i] = fmt.Sprintf("pod %s: %s", nameOf(pod), refusal(err))
			}
			return nil
		})
	}
	_ = group.Wait() // No function returns an error.
	return slices.DeleteFunc(refusals, func(refusal string) bool { return refusal == "" })
}

func refusal(err error) string {
	if cause, ok := apierrors.StatusCause(err, "DisruptionBudget"); ok {
		return cause.Message
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return "its eviction is put off, as it is while a disruption budget is being processed"
	}
	return err.Error()
}
