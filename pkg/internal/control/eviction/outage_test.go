package eviction

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

func TestPause(t *testing.T) {
	// A kind stands for count nodes, on each of which the first devices are dead.
	type kind struct {
		count, npus, perCard, dead int
		state                      string
	}
	for _, tc := range []struct {
		name  string
		fleet []kind
		want  bool
	}{
		{"no nodes", nil, false},
		{"the only chip", []kind{{1, 1, 1, 1, ""}}, false},
		{"one chip of 4", []kind{{1, 4, 4, 1, ""}}, false},
		{"the only card", []kind{{1, 4, 4, 4, ""}}, false},
		{"one card of two", []kind{{1, 8, 4, 4, ""}}, false},
		{"one card without a serial number", []kind{{1, 8, 1, 4, ""}}, false},
		{"one card's virtual functions", []kind{{1, 32, 16, 16, ""}}, false},
		{"both cards of the only node", []kind{{1, 8, 4, 8, ""}}, true},
		{"two cards of eight", []kind{{1, 32, 4, 8, ""}}, false},
		{"one whole node of two", []kind{{1, 32, 4, 32, ""}, {1, 4, 4, 0, ""}}, false},
		{"exactly a third", []kind{{10, 32, 4, 32, ""}, {20, 32, 4, 0, ""}}, false},
		{"over a third", []kind{{11, 32, 4, 32, ""}, {20, 32, 4, 0, ""}}, true},
		{"half of every node", []kind{{100, 8, 4, 4, ""}}, true},
		{"drivers being replaced", []kind{{10, 32, 4, 32, "unloading"}, {1, 32, 4, 1, ""}}, false},
		{"upgrading nodes are still part of the fleet", []kind{{10, 32, 4, 0, "unloading"}, {2, 32, 4, 32, ""}}, false},
		{"withdrawn with sound chips", []kind{{10, 32, 4, 0, "withdrawn"}, {1, 32, 4, 1, ""}}, false},
		{"reports from before a reboot", []kind{{10, 32, 4, 32, "rebooted"}, {1, 32, 4, 1, ""}}, false},
		{"last reports of nodes that are down", []kind{{10, 32, 4, 32, "down"}, {1, 32, 4, 1, ""}}, false},
		{"cards that are drained and pulled", []kind{{10, 32, 4, 32, "drained"}, {1, 32, 4, 1, ""}}, false},
		{"drained nodes are no place to go", []kind{{2, 8, 4, 8, "drained"}, {2, 8, 4, 5, ""}}, true},
		{"a false count", []kind{{10, 32, 4, 32, ""}, {1, 1 << 30, 4, 0, ""}}, true},
	} {
		var nodes []corev1.Node
		var rblnNodes []v1alpha1.RBLNNode
		for _, k := range tc.fleet {
			for range k.count {
				name := metav1.ObjectMeta{Name: fmt.Sprint(len(nodes))}
				node, rblnNode := corev1.Node{ObjectMeta: name}, v1alpha1.RBLNNode{ObjectMeta: name}
				rblnNode.Status.NPUs = int32(k.npus)
				for i := range k.dead {
					device := v1alpha1.Device{Card: fmt.Sprint(i / k.perCard), DeadSince: new(metav1.Unix(1, 0))}
					rblnNode.Status.Devices = append(rblnNode.Status.Devices, device)
				}
				switch k.state {
				case "withdrawn":
					rblnNode.Spec.Withdrawal = "upgrade"
				case "unloading":
					rblnNode.Spec.Withdrawal, rblnNode.Spec.PermittedDriver = "upgrade", "next"
				case "drained":
					rblnNode.Spec.OutOfService = "all"
				case "rebooted":
					node.Status.NodeInfo.BootID = "next"
				case "down":
					node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
				}
				nodes, rblnNodes = append(nodes, node), append(rblnNodes, rblnNode)
			}
		}
		if found := measureOutage(nodes, rblnNodes); found.pausesEviction() != tc.want {
			t.Errorf("%s: paused = %t for %+v", tc.name, !tc.want, found)
		}
	}
}
