package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/e2e/harness"
)

func benchmarkOneChipShort(b *testing.B, c *harness.Cluster) {
	const runs, target = 9, 50 * time.Millisecond
	ns := c.Namespace(b)
	for _, size := range []int{8, 16, 32} {
		// The block lacks its last chip, so the search gets as far as it can. The scheduler takes one
		// pod at a time: once this one runs, no attempt of the round before is under way.
		holder := fmt.Sprint("holder-", size)
		ns.Claim(holder, harness.Request("npus", chips-size+1, fmt.Sprintf("device.attributes[%q].position >= %d", harness.Driver, size-1)))
		ns.Run(harness.Pod(holder, node, harness.Container("main", holder)))

		ns.Shape("--npus", strconv.Itoa(size))
		var shaped []time.Duration
		for run := range runs {
			shaped = append(shaped, refusal(b, c, ns, harness.PodFrom(fmt.Sprintf("shape-%d-%d", size, run), node, fmt.Sprint("npu-", size))))
		}
		// Once is enough for what takes up to ten seconds.
		count := fmt.Sprint("count-", size)
		ns.Claim(count, harness.Request("npus", size))
		plain := refusal(b, c, ns, harness.Pod(count, node, harness.Container("main", count)))
		ns.Delete(holder)
		c.ExpectNothingLeft(b, node)

		figure.Figure{
			Work:     fmt.Sprintf("Scheduling attempt for a shape of %d on a node with %d free chips", size, size-1),
			Measured: fmt.Sprintf("%s, median of %d (slowest %s)", ms(median(shaped)), runs, ms(slices.Max(shaped))),
			Baseline: fmt.Sprintf("%s for count: %d", ms(plain), size),
			Target:   "under " + target.String(),
			Met:      median(shaped) < target,
		}.Print()
	}
}

// benchmarkLimitsOneChipShort tries the sizes whose claims have the most blocks, and so the longest search.
func benchmarkLimitsOneChipShort(b *testing.B, c *harness.Cluster) {
	ns := c.Namespace(b)
	times := map[string][]string{}
	for _, size := range []int{7, 8, 15, 16, 24, 31} {
		holder := fmt.Sprint("holder-", size)
		ns.Claim(holder, harness.Request("npus", chips-size+1, fmt.Sprintf("device.attributes[%q].position >= %d", harness.Driver, size-1)))
		ns.Run(harness.Pod(holder, node, harness.Container("main", holder)))
		for _, placement := range []string{"aligned", "any"} {
			pod := harness.Pod(fmt.Sprint(placement, "-", size), node, harness.Limited("main", harness.Resource, size))
			pod.Annotations = map[string]string{"rebellions.ai/npu.placement": placement}
			times[placement] = append(times[placement], fmt.Sprintf("%s for %d", ms(refusal(b, c, ns, pod)), size))
		}
		ns.Delete(holder)
		c.ExpectNothingLeft(b, node)
	}
	figure.Figure{
		Work:     "Scheduling attempt for a pod with limits on a node that is one chip short",
		Measured: strings.Join(times["aligned"], ", "), Baseline: "with the placement any: " + strings.Join(times["any"], ", "),
	}.Print()
}

// refusal returns how long the scheduler says that an attempt took to find no place for a pod.
func refusal(b *testing.B, c *harness.Cluster, ns *harness.Namespace, pod *corev1.Pod) time.Duration {
	secondsBefore, countBefore := failedAttempts(b, c)
	ns.Create(pod)
	harness.Eventually(b, "the scheduler to search for the claim of "+pod.Name, func(context.Context) error {
		// Until its claim has been made, a pod is unschedulable without any search.
		if conditions := fmt.Sprint(ns.Pod(pod.Name).Status.Conditions); !strings.Contains(conditions, "cannot allocate all claims") {
			return errors.New(conditions)
		}
		return nil
	})
	seconds, count := failedAttempts(b, c)
	ns.Delete(pod.Name)
	if count == countBefore {
		b.Fatalf("the scheduler counted no attempt for pod %s", pod.Name)
	}
	return time.Duration((seconds - secondsBefore) / float64(count-countBefore) * float64(time.Second))
}

// failedAttempts reads the histogram's sum and count, which unlike its buckets are exact.
func failedAttempts(b *testing.B, c *harness.Cluster) (seconds float64, count uint64) {
	metrics, err := c.SchedulerMetrics(b.Context())
	harness.Check(b, err)
	for _, series := range metrics["scheduler_scheduling_attempt_duration_seconds"].GetMetric() {
		if slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName() == "result" && l.GetValue() == "unschedulable" }) {
			seconds += series.GetHistogram().GetSampleSum()
			count += series.GetHistogram().GetSampleCount()
		}
	}
	return seconds, count
}
