package rsd_test

import (
	"errors"
	"testing"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

// A chip that is bound anew leaves its group, whose node does not change.
func TestGroupThatWasSeenToBeWrongIsNotKnown(t *testing.T) {
	machine := sim.NewHost(t, sim.Cards("1220", 2))
	first, second := machine.Devices()[0].Address, machine.Devices()[1].Address
	root, members := host.Root(machine.Root()), npu.NewSet(npu.Address(first), npu.Address(second))
	client, runDir := smi.Client{Runner: &host.SMI{Root: root}}, t.TempDir()
	groups := rsd.New(root, client, runDir, nil)
	unused := func(rsd.Group) error { return nil }
	if _, err := groups.Ensure(t.Context(), members, unused); err != nil {
		t.Fatal(err)
	}

	err := errors.Join(machine.Unbind(first), machine.Bind(first), machine.SetFaults(sim.Faults{Destroy: sim.CommandFault{Mode: sim.Fail}}))
	if err != nil {
		t.Fatal(err)
	}
	groups = rsd.New(root, client, runDir, nil) // The first would reuse its last read for a moment.
	if _, err := groups.Ensure(t.Context(), members, unused); err == nil {
		t.Fatal("the group was made anew although the old one cannot be destroyed")
	}
	if node, intact := groups.Known(members); intact {
		t.Errorf("%s counts as the group of both chips, but the groups are %v", node.Path, machine.Groups())
	}
}
