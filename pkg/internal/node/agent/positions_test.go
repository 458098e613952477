package agent_test

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// rebootWithout restarts the machine with these chips off the bus, and returns the new agent's report.
func (r *rig) rebootWithout(chips ...int) v1alpha1.RBLNNodeStatus {
	r.t.Helper()
	eventually(r.t, func() error { _, err := os.Stat(r.config.ValidationsDir + "/driver-ready"); return err })
	r.stop() // The agent has written its list of devices in the same pass as that file.
	must(r.t, r.host.Reboot())
	r.clearRunDirs()
	for _, chip := range chips {
		must(r.t, r.host.Remove(r.address(chip)))
	}
	r.restart()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	return r.object().Status
}

func (r *rig) wantPositions(status v1alpha1.RBLNNodeStatus, chips ...int) {
	r.t.Helper()
	var got []int
	for _, device := range status.Devices {
		if got = append(got, int(device.Position)); device.Name != r.deviceName(int(device.Position)) {
			r.t.Fatalf("%s has moved to position %d", device.Name, device.Position)
		}
	}
	if !slices.Equal(got, chips) {
		r.t.Fatalf("positions = %v, want %v", got, chips)
	}
}

func TestPositionsSurviveAReboot(t *testing.T) {
	r := readyRig(t, sim.Cards("0x1250", 4))
	blocks := r.object().Status.Blocks

	// Nobody takes one chip off a card, so that is a fault. A whole card may have been taken out on purpose.
	for range 2 {
		status := r.rebootWithout(0, 1, 2, 3, 5)
		r.wantPositions(status, upTo(16)[4:]...)
		if status.Healthy != 11 || status.Devices[1].Healthy || !reflect.DeepEqual(status.Blocks, blocks) {
			t.Fatalf("want chip 5 alone as faulty, and the blocks %v: %+v", blocks, status)
		}
	}
	r.restart()
	r.wantPositions(r.object().Status, upTo(16)[4:]...)

	r.wantPositions(r.rebootWithout(0, 1, 2, 3), upTo(16)[4:]...)
	r.awaitReason(v1alpha1.NodeDegraded, "AsExpected")
	r.wantPositions(r.rebootWithout(), upTo(16)...)
}

// A new address may mean that the firmware has renumbered the bus, and the former addresses then mean nothing.
func TestPositionsStartAfreshWithANewAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	must(t, r.host.Remove(r.address(7)))
	r.start()
	if status := r.rebootWithout(0); status.NPUs != 7 || status.Healthy != 7 || status.Devices[0].Position != 0 {
		t.Errorf("want seven healthy chips from position 0: %+v", status)
	}
}

func TestDrainedCardStaysDrainedIfItDoesNotComeUp(t *testing.T) {
	r := readyRig(t, sim.Cards("0x1250", 2))
	serial := r.host.Spec().Chips[0].Serial
	r.patchObject(r.object(), fmt.Sprintf(`{"spec":{"outOfService":%q}}`, serial))
	eventually(t, func() error { _, err := os.Stat(r.config.ValidationsDir + "/driver-ready"); return err })
	for range 2 {
		r.stop()
		must(t, r.host.Reboot())
		r.clearRunDirs()
		for chip := range 4 {
			must(t, r.host.Unbind(r.address(chip)))
		}
		r.restart()
		// The node would not be ready with unbound chips that are in service.
		r.awaitStatus("the card's serial on its unbound chips", func(status v1alpha1.RBLNNodeStatus) bool {
			return status.Healthy == 4 && status.Devices[3].Card == serial && meta.IsStatusConditionTrue(status.Conditions, v1alpha1.NodeReady)
		})
	}
}
