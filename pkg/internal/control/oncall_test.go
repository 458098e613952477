package control_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
)

func (s *site) testOnCallMetrics(t *testing.T) {
	token := s.tokenOf(t, "on-call")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "on-call", "--clusterrole=rbln-metrics-reader",
		"--serviceaccount="+namespace+":on-call")
	node := s.addNode(t, "refitted")
	status := readyStatus()
	status.Devices = []v1alpha1.Device{{Name: deadNPU, Healthy: true}, {Name: soundNPU, Healthy: true}}
	s.report(t, node.Name, status)
	s.awaitSeries(t, token, `node_agent_running{hostname="refitted"} 0`, `!node_drained{hostname="refitted"}`)
	s.patch(t, node, `{"metadata":{"annotations":{"rebellions.ai/npu.out-of-service":"all",`+
		`"rebellions.ai/npu.out-of-service-reasons":"{\"all\":\"new fans\"}"}}}`)
	s.awaitSeries(t, token, `node_drained{hostname="refitted"} 1`, `drained_npus{hostname="refitted",reason="new fans",target="all"} 2`)
}

func (s *site) testDeadCondition(t *testing.T) {
	node := s.addNode(t, "remedied")
	s.setNodeStatus(t, node.Name, `{"conditions":[{"type":"MemoryPressure","status":"False"}]}`)
	await := func(status corev1.ConditionStatus, text string) {
		t.Helper()
		s.await(t, node, func() bool {
			condition := kube.FindDeadCondition(node)
			return condition != nil && condition.Status == status && strings.Contains(condition.Message, text)
		})
	}
	s.report(t, node.Name, faultStatus())
	await(corev1.ConditionTrue, deadNPU)
	s.patch(t, node, `{"metadata":{"annotations":{"`+v1alpha1.OutOfServiceAnnotation+`":"`+deadNPU+`"}}}`)
	await(corev1.ConditionFalse, "in service")
	s.setNodeStatus(t, node.Name, `{"nodeInfo":{"bootID":"boot-2"}}`)
	await(corev1.ConditionUnknown, "booted")
	s.patch(t, node, `{"metadata":{"annotations":{"`+v1alpha1.OutOfServiceAnnotation+`":null}}}`)
	notUp := faultStatus()
	notUp.BootID = "boot-2"
	for i := range notUp.Devices {
		notUp.Devices[i].DeadSince = nil
	}
	s.report(t, node.Name, notUp)
	await(corev1.ConditionUnknown, "does not work yet")
	// Without an RBLNNode the condition goes. A scan that finds no NPU has the controller delete that.
	s.report(t, node.Name, v1alpha1.RBLNNodeStatus{BootID: "boot-2"})
	s.await(t, node, func() bool { return kube.FindDeadCondition(node) == nil })
	if left := node.Status.Conditions; len(left) != 1 || left[0].Type != corev1.NodeMemoryPressure {
		t.Errorf("the kubelet's conditions became %v", left)
	}
}
