package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/e2e/harness"
)

// benchmarkPreemption fills the node with pods of four chips, has more of them wait, and then asks for a block of 16.
func benchmarkPreemption(b *testing.B, c *harness.Cluster) {
	const rounds, holders, waiting, target = 5, chips / 4, 8, 5 * time.Second
	harness.Check(b, c.API.Create(b.Context(), &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1000}))
	ns := c.Namespace(b)
	var afterVictims, afterCreation []time.Duration
	for round := range rounds {
		var batch []*corev1.Pod
		for i := range holders + waiting {
			batch = append(batch, harness.Pod(fmt.Sprintf("batch-%d-%d", round, i), node, harness.Limited("main", harness.Resource, 4)))
		}
		ns.Run(batch[:holders]...)
		for _, pod := range batch[holders:] {
			ns.Create(pod)
			ns.AwaitUnschedulable(pod.Name)
		}
		urgent := harness.Pod(fmt.Sprint("urgent-", round), node, harness.Limited("main", harness.Resource, 16))
		urgent.Spec.PriorityClassName = "urgent"
		created, lastEnd, bound := timePreemption(b, c, ns, urgent)
		afterVictims, afterCreation = append(afterVictims, bound.Sub(lastEnd)), append(afterCreation, bound.Sub(created))
		pods := c.Client().CoreV1().Pods(ns.Name)
		harness.Check(b, pods.DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "spec.nodeName="}))
		harness.Check(b, pods.DeleteCollection(b.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		ns.AwaitNoClaims()
	}
	figure.Figure{
		Work:     fmt.Sprintf("From the last of four victims' end to the urgent pod's binding, with %d pods waiting, %d rounds", waiting, rounds),
		Measured: fmt.Sprintf("%s (median), %s at worst", ms(median(afterVictims)), ms(slices.Max(afterVictims))),
		Baseline: fmt.Sprintf("%s from the urgent pod's creation (median), with victims that stop at once", ms(median(afterCreation))),
		Target:   "at most " + target.String(), Met: slices.Max(afterVictims) <= target,
	}.Print()
}

// timePreemption creates the pod. A victim has ended when a watch first shows it as finished or deleted.
func timePreemption(b *testing.B, c *harness.Cluster, ns *harness.Namespace, urgent *corev1.Pod) (created, lastEnd, bound time.Time) {
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	events, err := c.Client().CoreV1().Pods(ns.Name).Watch(ctx, metav1.ListOptions{ResourceVersion: "0"})
	harness.Check(b, err)
	created = time.Now()
	ns.Create(urgent)
	ended := map[string]bool{}
	_, err = watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		pod, isPod := event.Object.(*corev1.Pod)
		if !isPod {
			return false, fmt.Errorf("watch the pods: %v", event.Object)
		}
		finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		if (finished || event.Type == watch.Deleted) && !ended[pod.Name] {
			ended[pod.Name], lastEnd = true, time.Now()
		}
		return pod.Name == urgent.Name && pod.Spec.NodeName != "", nil
	})
	harness.Check(b, err)
	if len(ended) != 4 {
		b.Fatalf("the pods %v have ended, want four", ended)
	}
	return created, lastEnd, time.Now()
}
