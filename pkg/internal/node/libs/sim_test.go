package libs

import (
	"fmt"
	"testing"

	"rbln-npu-operator/tests/sim"
)

func TestSimulatedDriverLoadsWithItsDependency(t *testing.T) {
	for _, distro := range []sim.Distro{sim.Ubuntu, sim.RHEL} {
		for driver, driverRoot := range map[sim.Driver]string{sim.DriverHost: "/", sim.DriverContainer: sim.DriverRoot} {
			t.Run(fmt.Sprintf("distro=%s,driver=%s", distro, driver), func(t *testing.T) {
				spec := sim.Spec{Distro: distro, Driver: driver, DriverVersion: "3.0.0"}
				host := tree{t, sim.NewHost(t, spec).Root()}
				mounts, err := NewFinder(host.dir).Find(driverRoot)
				must(t, err)
				out, err := runInImage(host, newImage(t), mounts, []string{"rbln_ml_version", "librbln-ml.so.1"})
				if err != nil || string(out) != sim.MLVersion+"\n" {
					t.Errorf("probe printed %q (%v), want %q", out, err, sim.MLVersion)
				}
			})
		}
	}
}
