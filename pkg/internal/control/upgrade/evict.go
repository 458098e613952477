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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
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

// listWorkloads asks the API server for the pods that a node's state waits for.
func (r *reconciler) listWorkloads(ctx context.Context, n *nodeState, draDriver string) (found workloads) {
	switch step := n.progress().step(); {
	case !n.managed() || !n.upgradePolicy.auto:
	case step == stateWaitForJobs && n.upgradePolicy.jobSelector != "":
		found.jobs, found.err = r.jobs(ctx, n)
	case step.in(statePodDeletion, stateDrain):
		var all []kube.Holder
		all, found.err = kube.FindHolders(ctx, r.live, n.node.Name, draDriver)
		for _, holder := range all {
			found.holders = append(found.holders, holder.Pod)
		}
		if found.err != nil || !n.upgradePolicy.drain {
			break
		}
		holdersRefused := len(found.planEviction(n.upgradePolicy, false).refusals) > 0
		if step == stateDrain || n.upgradePolicy.reboot || holdersRefused {
			found.drained, found.err = r.drained(ctx, n)
		}
	}
	return found
}

func (r *reconciler) jobs(ctx context.Context, n *nodeState) (jobs []*corev1.Pod, err error) {
	selector, err := labels.Parse(n.upgradePolicy.jobSelector)
	if err != nil {
		return nil, n.upgradePolicy.check()
	}
	var pods corev1.PodList
	onNode := client.MatchingFields{nodeNameField: n.node.Name}
	if err := r.live.List(ctx, &pods, onNode, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("list the pods to wait for: %w", err)
	}
	for i := range pods.Items {
		if pod := &pods.Items[i]; !podinfo.Finished(pod) && !r.isOwnPod(pod) {
			jobs = append(jobs, pod)
		}
	}
	return jobs, nil
}

// isOwnPod says that a pod is the operator's own. The upgrade might not finish without such a pod.
func (r *reconciler) isOwnPod(pod *corev1.Pod) bool {
	ours := []string{rbln.Controller, rbln.Agent, rbln.Reboot, rbln.Driver, rbln.SMD}
	return pod.Namespace == r.install.Namespace && slices.Contains(ours, pod.Labels[rbln.ComponentLabel])
}

// drained returns all the pods that kubectl drain could remove. The function obstacle decides which pods may be
// evicted, because podDeletion may be what allows a holder's eviction.
func (r *reconciler) drained(ctx context.Context, n *nodeState) (pods []*corev1.Pod, err error) {
	helper := &drain.Helper{Ctx: ctx, Client: r.clientset, Out: io.Discard, ErrOut: io.Discard}
	helper.PodSelector = n.upgradePolicy.drainSelector
	helper.IgnoreAllDaemonSets, helper.Force, helper.DeleteEmptyDirData = true, true, true
	list, errs := helper.GetPodsForDeletion(n.node.Name)
	if len(errs) > 0 {
		return nil, fmt.Errorf("list the pods to drain: %w", errors.Join(errs...))
	}
	for _, pod := range list.Pods() {
		if !podinfo.Finished(&pod) && !r.isOwnPod(&pod) {
			pods = append(pods, &pod)
		}
	}
	return pods, nil
}

// evict asks once for each pod's eviction, waits for none to end, and returns the refusals.
func (r *reconciler) evict(ctx context.Context, pods []*corev1.Pod) []string {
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
