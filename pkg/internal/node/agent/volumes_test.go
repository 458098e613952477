package agent_test

import (
	"testing"

	"rbln-npu-operator/tests/sim"
)

func TestVolumeOverTheLibrariesRefusesAClaim(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	clashing, beside := r.claim(0), r.claim(1)
	r.pod(container{uses: []string{clashing.Name}, hostPathAt: "/usr/local/lib"})
	_, err := r.tryPrepare(clashing)
	wantError(t, err, "container c0 mounts the volume c0 at /usr/local/lib", "empty files")
	r.awaitClean()

	r.pod(uses(beside.Name), container{hostPathAt: "/usr/local/lib"})
	r.prepare(beside)
}

func TestVolumeOverTheLibrariesRefusesALimitsPod(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	pod := r.pod(container{limit: 1, hostPathAt: "/usr/local/lib"})
	r.checkpoint(r.booking(pod, r.deviceNames(0), r.allocate(0).ContainerAllocateResponse))
	wantError(t, r.preStart(0), "container c0 mounts the volume c0 at /usr/local/lib", "empty files")
	r.awaitClean()
}
