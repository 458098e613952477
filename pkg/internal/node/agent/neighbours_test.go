package agent_test

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

func TestPodInAnInitContainerHoldsUpNoOtherPod(t *testing.T) {
	for name, containers := range map[string][]container{
		"without NPUs":         {{init: true}, {limit: 1}},
		"before one with NPUs": {{init: true}, {init: true, limit: 2}, {limit: 1}},
		"with more NPUs":       {{init: true, limit: 3}, {limit: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			r := pluginRig(t, sim.CA22x8())
			r.list(r.pod(containers...).Name, 7)
			_, end := r.runLimitsPod(0, 1)
			r.awaitStatus("the other pod as a holder", func(s v1alpha1.RBLNNodeStatus) bool { return len(s.Holders) > 0 })
			end()
			r.awaitClean()
		})
	}
}
