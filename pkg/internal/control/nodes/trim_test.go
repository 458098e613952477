package nodes

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

func TestTrimKeepsASerialOnlyWhereItIsRead(t *testing.T) {
	trimmed := func(card, outOfService string, healthy bool) []v1alpha1.Device {
		rblnNode := &v1alpha1.RBLNNode{Spec: v1alpha1.RBLNNodeSpec{OutOfService: outOfService}}
		rblnNode.Status.Devices = []v1alpha1.Device{{Name: "npu-0000-05-00-0", Card: card, Healthy: healthy}}
		for range 2 { // An informer may trim an object twice.
			if _, err := Trim(rblnNode); err != nil {
				t.Fatal(err)
			}
		}
		return rblnNode.Status.Devices
	}
	first, second := trimmed("1111", "", true), trimmed("2222", "", true)
	if &first[0] != &second[0] {
		t.Errorf("two working nodes of one kind do not share their devices: %+v and %+v", first, second)
	}
	if faulty := trimmed("3333", "", false); faulty[0].Card != "3333" || faulty[0].Healthy {
		t.Errorf("a faulty device is cached as %+v", faulty[0])
	}
	if drained := trimmed("4444", "4444", true); drained[0].Card != "4444" {
		t.Errorf("a device of a node with an out-of-service list is cached as %+v", drained[0])
	}
	if !first[0].Healthy || first[0].Card != "" {
		t.Errorf("the shared device has changed to %+v", first[0])
	}
}
