package status

import (
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
	"rbln-npu-operator/pkg/internal/maintenance"
)

func TestDrainedChipsShowWithTheirReason(t *testing.T) {
	cluster := clusterinfotest.New()
	node := cluster.AddNode("n", v1alpha1.APIDRA, 8)
	node.RBLNNode.Spec.OutOfService = "card1"
	node.KubeNode.Annotations[maintenance.ReasonsAnnotation] = `{"card1":"new fan"}`
	node.Hold(v1alpha1.HolderPod, "job", 4)
	node.Break(5, "it has left the PCI bus")
	fleet, err := ReadNode(t.Context(), cluster.Reader(), "n")
	if err != nil {
		t.Fatal(err)
	}
	got := fleet.Nodes[0].Detail(Style{})
	for _, want := range []string{"[....][#ddd]", "d drained", "out of service: new fan; it has left the PCI bus"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}
