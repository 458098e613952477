package agent_test

import (
	"sync"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// useOutsideKubernetes puts a chip in a new RSD group, which a process on the host opens.
func (r *rig) useOutsideKubernetes(group, chip int) {
	r.t.Helper()
	must(r.t, r.host.CreateGroup(group, r.address(chip)))
	number, _ := r.host.GroupNumber(group)
	r.runContainer(number)
}

// delayForeignUserScan holds up the agent's look at a foreign group, which asks the kubelet for its pods.
func (r *rig) delayForeignUserScan() (resume func()) {
	r.manager.listing.Lock()
	resume = sync.OnceFunc(r.manager.listing.Unlock)
	r.t.Cleanup(resume)
	return resume
}

func (r *rig) wantNeverHealthy(chip int) {
	r.t.Helper()
	if _, offered := r.manager.everHealthy.Load(r.deviceName(chip)); offered {
		r.t.Errorf("the kubelet was offered chip %d, which has a foreign user", chip)
	}
}

func TestFreeChipsWaitForTheFirstLookForForeignUsers(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.useOutsideKubernetes(7, 1)
	resume := r.delayForeignUserScan()
	r.start()
	r.awaitStatus("the device plugin in use", func(s v1alpha1.RBLNNodeStatus) bool { return s.API == v1alpha1.APIDevicePlugin })
	resume()
	r.awaitHealthy(resourceName, allBut(1)...)
	r.wantNeverHealthy(1)

	// The scheduler still counts on what the last agent offered, so a new agent offers that at once.
	// A chip that was taken in between is refused when its container starts.
	r.stop()
	r.useOutsideKubernetes(8, 2)
	r.startKubelet()
	resume = r.delayForeignUserScan()
	r.start()
	r.awaitHealthy(resourceName, allBut(1)...)
	resume()
	wantError(t, r.preStart(2), "RSD group 8")
	r.awaitHealthy(resourceName, allBut(1, 2)...)
	r.wantNeverHealthy(1)
}

func TestAfterARebootOnlyHoldersChipsAreOfferedAtOnce(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	r.runLimitsPod(3, 4)
	r.stop()
	must(t, r.host.Reboot())
	r.clearRunDirs()
	r.useOutsideKubernetes(7, 1)
	r.startKubelet()
	r.manager.everHealthy.Clear()

	resume := r.delayForeignUserScan()
	r.start()
	r.awaitHealthy(resourceName, 3, 4)
	resume()
	r.awaitHealthy(resourceName, allBut(1)...)
	r.wantNeverHealthy(1)
}
