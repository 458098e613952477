package control_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func (s *site) testExporter(t *testing.T) {
	agent, service := agentSet(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-metrics-exporter-service"}}
	s.await(t, agent, exists)
	leadsToAgents := func() bool {
		pod, port := agent.Spec.Template, service.Spec.Ports[0]
		return len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) &&
			service.Spec.PublishNotReadyAddresses && port.Port == 9090 && port.TargetPort.StrVal == pod.Spec.Containers[0].Ports[0].Name
	}
	s.await(t, service, leadsToAgents)
	s.patch(t, service, `{"spec":{"selector":{"app.kubernetes.io/component":"other"}}}`)
	s.await(t, service, leadsToAgents)

	s.setSpec(t, `{"metricsExporter":{"enabled":false}}`)
	s.awaitGone(t, service)
	off := agentSet()
	s.await(t, off, func() bool {
		container := off.Spec.Template.Spec.Containers[0]
		return len(container.Ports) == 0 && envOf(container)["METRICS_PORT"] == "0"
	})
	s.setSpec(t, `{"metricsExporter":{"enabled":true}}`)
	s.await(t, service, leadsToAgents)
}
