package admission

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/podinfo"
	"rbln-npu-operator/pkg/internal/quota"
)

var waitingSeries = prometheus.NewDesc("rbln_operator_pod_waiting_npus",
	"The NPUs that a pod asks for, while the scheduler finds no node for it.", []string{"workload_namespace", "workload_pod"}, nil)

// collectWaiting reports the unschedulable pods that ask for NPUs.
func (c *caches) collectWaiting(ctx context.Context, pods []corev1.Pod, out chan<- prometheus.Metric) error {
	demands := map[string]func(quota.Pod) float64{}
	for i := range pods {
		pod := &pods[i]
		if !isUnschedulable(pod) {
			continue
		}
		if demands[pod.Namespace] == nil {
			namespace, _, err := c.readNamespace(ctx, pod.Namespace)
			if err != nil {
				return err
			}
			demands[pod.Namespace] = namespace.Demand()
		}
		if npus := demands[pod.Namespace](quota.PodOf(pod)); npus > 0 {
			out <- prometheus.MustNewConstMetric(waitingSeries, prometheus.GaugeValue, npus, pod.Namespace, pod.Name)
		}
	}
	return nil
}

func isUnschedulable(pod *corev1.Pod) bool {
	wantsNode := pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil
	return wantsNode && podinfo.Unschedulable(pod) != nil
}
