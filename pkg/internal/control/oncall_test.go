package control_test

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

func (s *site) testOnCallMetrics(t *testing.T) {
	token := s.tokenOf(t, "on-call")
	s.run(t, s.kubectl, "create", "clusterrolebinding", "on-call", "--clusterrole=rbln-metrics-reader",
		"--serviceaccount="+namespace+":on-call")
	node := s.addNode(t, "serviced")
	status := readyStatus()
	status.Devices = []v1alpha1.Device{{Name: deadNPU, Healthy: true}, {Name: soundNPU, Healthy: true}}
	s.report(t, node.Name, status)
	s.awaitSeries(t, token, `node_agent_running{hostname="serviced"} 0`, `!node_drained{hostname="serviced"}`)
	s.patch(t, node, `{"metadata":{"annotations":{"rebellions.ai/npu.out-of-service":"all",`+
		`"rebellions.ai/npu.out-of-service-reasons":"{\"all\":\"new fans\"}"}}}`)
	s.awaitSeries(t, token, `node_drained{hostname="serviced"} 1`, `drained_npus{hostname="serviced",reason="new fans",target="all"} 2`)
}
