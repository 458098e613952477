package admission

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"rbln-npu-operator/pkg/internal/limits"
)

var limitsSeries = prometheus.NewDesc("rbln_operator_pod_npu_limits",
	"The NPUs in a container's limits, also where admission has converted them into a claim.",
	// The labels have a prefix, because Prometheus uses namespace, pod and container for the controller's own pod.
	[]string{"workload_namespace", "workload_pod", "workload_container", "resource"}, nil)

// limitsMetrics stands in for kube-state-metrics, which no longer sees the limits of a converted pod.
type limitsMetrics struct {
	caches  *caches
	elected <-chan struct{}
}

func (m *limitsMetrics) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- limitsSeries
	descriptions <- waitingSeries
}

// Collect reports nothing on a standby, so that sums count each pod once.
func (m *limitsMetrics) Collect(metrics chan<- prometheus.Metric) {
	select {
	case <-m.elected:
	default:
		return
	}
	if !m.caches.synced.Load() {
		return
	}
	pods, err := m.caches.pods(context.Background())
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(limitsSeries, err)
	}
	if err := m.caches.collectWaiting(context.Background(), pods, metrics); err != nil {
		metrics <- prometheus.NewInvalidMetric(waitingSeries, err)
	}
	for i := range pods {
		pod := &pods[i]
		for _, limit := range limits.Asked(pod) {
			metrics <- prometheus.MustNewConstMetric(limitsSeries, prometheus.GaugeValue, float64(limit.NPUs),
				pod.Namespace, pod.Name, limit.Container, string(limit.Resource))
		}
	}
}
