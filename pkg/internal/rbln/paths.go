package rbln

// The host's directories that the agent uses. Its pod has each at the same path.
const (
	StateDir         = "/var/lib/rbln-npu"
	RunDir           = "/run/rbln-npu"
	CDIDir           = "/var/run/cdi"
	DevicePluginsDir = "/var/lib/kubelet/device-plugins"
	// ValidationsDir holds the vendor's ready files, and the markers below.
	ValidationsDir = "/run/rbln/validations"
)

// HostRoot is where the operator's pods see the host's root.
const HostRoot = "/host"

// Where a driver container shows itself on the host.
const (
	// DriverRunDir holds all the paths below.
	DriverRunDir = "/run/rbln"
	// DriverStateFile has the digest that the image which loaded the module was given. Only an image that can start over
	// a loaded module writes it.
	DriverStateFile = DriverRunDir + "/rbln-driver.state"
	// ContainerDriverRoot stays mounted after its pod has gone, so its presence says nothing.
	ContainerDriverRoot = "/run/rbln/driver"
	// DriverReadyMarker exists while the driver pod is up.
	DriverReadyMarker = ValidationsDir + "/.driver-ctr-ready"
	// DriverMountedMarker exists from when the pod was first up until its root is unmounted.
	DriverMountedMarker = ValidationsDir + "/.driver-root-mounted"
	// DriverAdoptedMarker exists while the root is one that the vendor's driver pod published. That pod
	// may have gone for good, and its root serves all the same.
	DriverAdoptedMarker = ValidationsDir + "/.driver-root-adopted"
)
