package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

var evictionBlocked = describe("eviction_blocked", "1 for a pod that stays on a dead NPU although its eviction is due.",
	"hostname", "workload_namespace", "workload_pod", "event")

// StuckPod is a pod that was not evicted from a dead NPU.
type StuckPod struct {
	Namespace, Name string
	// Event is the reason of the pod's Event that says why.
	Event string
}

// Evictions is a prometheus.Collector of the pods that each node's last round of evictions left behind.
type Evictions struct {
	byNode sync.Map
}

// SetStuck replaces a node's pods.
func (e *Evictions) SetStuck(node string, pods []StuckPod) {
	if len(pods) == 0 {
		e.byNode.Delete(node)
	} else {
		e.byNode.Store(node, pods)
	}
}

// Describe implements prometheus.Collector.
func (*Evictions) Describe(out chan<- *prometheus.Desc) { out <- evictionBlocked }

// Collect implements prometheus.Collector.
func (e *Evictions) Collect(out chan<- prometheus.Metric) {
	for node, pods := range e.byNode.Range {
		for _, pod := range pods.([]StuckPod) {
			out <- prometheus.MustNewConstMetric(evictionBlocked, prometheus.GaugeValue, 1, node.(string), pod.Namespace, pod.Name, pod.Event)
		}
	}
}
