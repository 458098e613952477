package nodes

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/rbln"
)

// cacheTimeout keeps a scrape from hanging while a new leader fills its cache.
const cacheTimeout = 2 * time.Second

var (
	agentRunning = prometheus.NewDesc("rbln_operator_node_agent_running",
		"1 if an NPU node is up and has a running agent pod, 0 if not.", []string{"hostname"}, nil)
	nodeDrained = prometheus.NewDesc("rbln_operator_node_drained",
		"1 for a node whose NPUs are all out of service.", []string{"hostname"}, nil)
	drainedNPUs = prometheus.NewDesc("rbln_operator_drained_npus",
		"The NPUs that one entry of a node's out-of-service list names.", []string{"hostname", "target", "reason"}, nil)
	upgradeFailed = prometheus.NewDesc("rbln_operator_node_upgrade_failed",
		"1 for a node whose driver upgrade has failed.", []string{"hostname"}, nil)
	upgradeSkipped = prometheus.NewDesc("rbln_operator_node_upgrade_skipped",
		"1 for a node whose driver upgrade is passed over, because a pod cannot be evicted.", []string{"hostname"}, nil)
)

// Metrics is a prometheus.Collector of what must be known of each NPU node even while its agent is away.
type Metrics struct {
	Cache client.Reader
	// Elected is closed on the leader. A standby has no series.
	Elected <-chan struct{}
}

// Describe implements prometheus.Collector.
func (Metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{agentRunning, nodeDrained, drainedNPUs, upgradeFailed, upgradeSkipped} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (m Metrics) Collect(out chan<- prometheus.Metric) {
	select {
	case <-m.Elected:
	default:
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cacheTimeout)
	defer cancel()
	var rblnNodes v1alpha1.RBLNNodeList
	var agents corev1.PodList
	if err := errors.Join(
		m.Cache.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy),
		m.Cache.List(ctx, &agents, client.MatchingLabels{rbln.ComponentLabel: rbln.Agent}, client.UnsafeDisableDeepCopy),
	); err != nil {
		return // The cache is still filling. The controller's other series are worth serving meanwhile.
	}
	hasAgent := map[string]bool{}
	for i := range agents.Items {
		if pod := &agents.Items[i]; isRunning(pod) {
			hasAgent[pod.Spec.NodeName] = true
		}
	}
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	for i := range rblnNodes.Items {
		rblnNode := &rblnNodes.Items[i]
		node, err := kube.ReadNode(ctx, m.Cache, rblnNode.Name)
		// A node that has yet to be scanned has an RBLNNode too, and may have no NPU.
		if err != nil || node.Labels[config.PresentLabel] != "true" {
			continue
		}
		running := 0
		if hasAgent[node.Name] && !kube.NodeIsDown(node) {
			running = 1
		}
		gauge(agentRunning, running, node.Name)
		switch node.Labels[config.UpgradeStateLabel] {
		case config.UpgradeFailed:
			gauge(upgradeFailed, 1, node.Name)
		case config.UpgradeSkipped:
			gauge(upgradeSkipped, 1, node.Name)
		}
		list := maintenance.Parse(rblnNode.Spec.OutOfService).WithReasons(node.Annotations)
		if list.CoversNode(rblnNode.Status.Devices) {
			gauge(nodeDrained, 1, node.Name)
		}
		for _, entry := range list {
			named := slices.DeleteFunc(slices.Clone(rblnNode.Status.Devices), func(d v1alpha1.Device) bool { return !entry.Covers(d) })
			// Entries that name nothing are left out, so that a list of mistakes cannot add thousands of series.
			if len(named) > 0 {
				gauge(drainedNPUs, len(named), node.Name, entry.Target, entry.Reason)
			}
		}
	}
}

// isRunning is false for a pod in a crash loop, whose phase is Running too.
func isRunning(pod *corev1.Pod) bool {
	stopped := slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running == nil })
	return pod.Status.Phase == corev1.PodRunning && !stopped
}
