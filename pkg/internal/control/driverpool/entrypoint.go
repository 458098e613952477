package driverpool

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

// ReloadExitCode ends a driver container that may not start again while the module is loaded.
const ReloadExitCode = 93

// The scripts use only the shell and rm, since nothing else is known of the image.
const (
	// stateDir is where the image's entry point says that it has finished.
	stateDir  = "/run/rbln/driver-state"
	readyFile = "ready"

	moduleIsLoaded = "[ -e /sys/module/rebellions/refcnt ]"
	driverIsUp     = moduleIsLoaded + " && [ -e " + stateDir + "/" + readyFile + " ]"
	announceDriver = driverIsUp + " && : > " + rbln.DriverMountedMarker + " && : > " + rbln.DriverReadyMarker
)

// startDriver runs at each start of the container, whereas the init step runs once for the pod. The markers outlive a
// container, and would pass the next one for ready while it still installs. Once the driver has been up, its module may be
// busy, and only an image that has left our digest in its state file may start over that.
var startDriver = fmt.Sprintf(`rm -f %[1]s %[2]s
digest=
[ -e %[3]s ] && read -r digest < %[3]s
if %[4]s && [ -e %[5]s ] && [ "$digest" != "$DRIVER_CONFIG_DIGEST" ]; then
  echo "This image has not said that it can start over a loaded module, so the controller replaces the pod." >&2
  exit %[6]d
fi
exec /opt/rebellions/bin/rbln-driver init`,
	stateDir+"/"+readyFile, rbln.DriverReadyMarker, rbln.HostRoot+rbln.DriverStateFile, moduleIsLoaded, rbln.DriverMountedMarker,
	ReloadExitCode)

// entryPointEnv returns the variables that the image's entry point needs. They win over the user's.
func entryPointEnv(driverID string) []corev1.EnvVar {
	return []corev1.EnvVar{
		{Name: "RBLN_DRIVER_READY_DIR", Value: stateDir},
		{Name: "RBLN_DRIVER_READY_FILE", Value: readyFile},
		{Name: "DRIVER_CONFIG_DIGEST", Value: driverID},
	}
}
