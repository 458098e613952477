package agent_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/tests/sim"
)

// benchRig is a node with 32 chips and the shipped intervals.
func benchRig(b *testing.B, server *apiServer, api v1alpha1.API) *rig {
	r, shipped := newRig(b, server, sim.CA25x8()), agent.Defaults()
	r.config.ScanInterval, r.config.RepairInterval, r.config.Timeouts = shipped.ScanInterval, shipped.RepairInterval, shipped.Timeouts
	r.config.HoldDown = time.Millisecond // only between rounds
	r.setAPI(api)
	r.start()
	r.awaitAvailable(upTo(32)...)
	return r
}

// measure reports the mean and the worst of what step returns.
func measure(b *testing.B, step func() time.Duration) {
	var total, worst time.Duration
	for b.Loop() {
		took := step()
		total, worst = total+took, max(worst, took)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(total.Milliseconds())/float64(b.N), "mean-ms")
	b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
}

func BenchmarkFailureToUnschedulable(b *testing.B) {
	for _, way := range []struct {
		name   string
		server *apiServer
		api    v1alpha1.API
	}{{"taint", gatedServer, v1alpha1.APIDRA}, {"slice", defaultServer, v1alpha1.APIDRA}, {"plugin", defaultServer, v1alpha1.APIDevicePlugin}} {
		for _, name := range []string{"faulty", "vanished", "hung"} {
			b.Run(way.name+"/"+name, func(b *testing.B) {
				r := benchRig(b, way.server, way.api)
				measure(b, func() time.Duration {
					time.Sleep(rand.N(r.config.ScanInterval)) // faults do not wait for a scan
					must(b, failures[name].cause(r.host, r.address(31)))
					start := time.Now()
					r.awaitAvailable(upTo(31)...)
					took := time.Since(start)
					must(b, failures[name].cure(r.host, r.address(31)))
					r.awaitAvailable(upTo(32)...)
					return took
				})
			})
		}
	}
}

func BenchmarkSliceBackAfterAWipe(b *testing.B) {
	r := benchRig(b, defaultServer, v1alpha1.APIDRA)
	measure(b, func() time.Duration {
		must(b, r.Delete(b.Context(), &r.slices()[0]))
		start := time.Now()
		r.awaitOffered(upTo(32)...)
		return time.Since(start)
	})
}
