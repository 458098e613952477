// Package cluster_test measures what only a real kubelet and scheduler show. Run it with `make bench`.
package cluster_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

const (
	node  = "ca25"
	chips = 32
)

func TestMain(m *testing.M) { harness.Main(m) }

// BenchmarkCluster's parts share a cluster of one node. They do their own repetitions.
func BenchmarkCluster(b *testing.B) {
	c := harness.Start(b, lab.Config{Nodes: []lab.NodeConfig{{Name: node, Hardware: new(sim.CA25x8())}}})
	b.Run("PodStart", func(b *testing.B) { benchmarkPodStart(b, c) })
	b.Run("OneChipShort", func(b *testing.B) { benchmarkOneChipShort(b, c) })
	b.Run("LimitsOneChipShort", func(b *testing.B) { benchmarkLimitsOneChipShort(b, c) })
	b.Run("Preemption", func(b *testing.B) { benchmarkPreemption(b, c) })
	b.Run("Rollouts", func(b *testing.B) { benchmarkRollouts(b, c) })
	b.Run("Burst", func(b *testing.B) { benchmarkBurst(b, c) })
	b.Run("Admission", func(b *testing.B) { benchmarkAdmission(b, c) })
}

func median(times []time.Duration) time.Duration {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
