package status

import (
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
)

func TestAnotherDriversDeviceHoldsNoChip(t *testing.T) {
	c := clusterinfotest.New()
	c.AddNode("n", v1alpha1.APIDRA, 4)
	c.AddClaim("nic", "n", 0).Status.Allocation.Devices.Results[0].Driver = "dra.net"
	c.AddClaim("npu", "n", 1)
	if got := read(t, c).Summary; got.Free != 3 || got.Held != 1 {
		t.Errorf("got %+v, want 3 free and 1 held", got)
	}
}

func TestBookedChipIsHeld(t *testing.T) {
	c := clusterinfotest.New()
	n := c.AddNode("n", v1alpha1.APIDevicePlugin, 4)
	n.RBLNNode.Status.Devices[3].Free, n.RBLNNode.Status.Devices[3].BookedFor = false, "team/job"
	chip := read(t, c).Nodes[0].Chips[3]
	if chip.State != Held || chip.Holders[0].describe(false) != "pod team/job" {
		t.Errorf("got %+v", chip)
	}
}

func TestCordonShowsWithoutTheRightToNodes(t *testing.T) {
	c := clusterinfotest.New()
	c.AddNode("n", v1alpha1.APIDRA, 4).RBLNNode.Spec.Cordoned = true
	c.Errors["Node"] = clusterinfotest.ErrForbidden
	if got := read(t, c).Nodes[0]; got.State != "Cordoned" || got.Free != 0 {
		t.Errorf("got %s with %+v", got.State, got.Counts)
	}
}
