package agent

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Config holds the agent's settings.
type Config struct {
	NodeName   string
	DriverName string

	// HostRoot is where the host's root is mounted. The other directories have their host paths.
	HostRoot         string
	StateDir         string
	RunDir           string
	CDIDir           string
	RegistrarDir     string
	PluginsDir       string
	DevicePluginsDir string
	PodResourcesDir  string

	ValidationsDir string
	// HookProgram is rbln-hook, which the agent copies to the host.
	HookProgram string

	// ContainerToolkit lets the agent switch CDI on in the container runtime. Without it, the driver's
	// files also come from the vendor's CDI spec.
	ContainerToolkit bool
	// RuntimeSocket and RuntimeConfigPath are for a container runtime that is not found without them.
	RuntimeSocket, RuntimeConfigPath string
	// RefreshInterval is how often holders' lists of the driver's files are brought up to date; zero for never.
	RefreshInterval time.Duration
	// RDS gives containers the node's drives, which RDSNamespaces share. See package rds.
	RDS           bool
	RDSNamespaces []string
	Loggers       Loggers

	// GenericResourceName offers rebellions.ai/npu, rather than a resource for each family.
	GenericResourceName bool
	// OTLPEndpoint is where traces go: host:port or a URL.
	OTLPEndpoint string

	// HealthPort serves the probes; zero or less serves none.
	HealthPort int
	// MetricsPort serves /metrics; zero or less serves none.
	MetricsPort int
	// ReadingsMaxAge is how long one scrape's readings serve the next ones.
	ReadingsMaxAge time.Duration
	// ScanInterval is how often the devices are checked for a change.
	ScanInterval time.Duration
	// RepairInterval is how often groups, specs and records are checked against the ledger.
	RepairInterval time.Duration
	// IdleInterval is how often the sensors of held chips are read, to find those that do no work.
	IdleInterval time.Duration
	// HoldDown is how long a device must be without a fault before it is offered again.
	HoldDown time.Duration
	Timeouts timeouts.Timeouts
	// ShutdownTimeout is how long the device plugin may go on serving after the agent is told to stop,
	// while it waits for the controller to close the node. Zero stops it at once.
	ShutdownTimeout time.Duration
}

// Loggers are those of the parts that the vendor runs as pods of their own. A zero one means the agent's.
type Loggers struct{ DRA, DevicePlugin, Discovery, Metrics klog.Logger }

func withLogger(ctx context.Context, logger klog.Logger) context.Context {
	if logger.IsZero() {
		return ctx
	}
	return klog.NewContext(ctx, logger)
}

// Defaults returns the settings of a standard node.
func Defaults() Config {
	return Config{
		DriverName:          rbln.DRADriver,
		HostRoot:            rbln.HostRoot,
		StateDir:            rbln.StateDir,
		RunDir:              rbln.RunDir,
		CDIDir:              rbln.CDIDir,
		RegistrarDir:        "/var/lib/kubelet/plugins_registry",
		PluginsDir:          "/var/lib/kubelet/plugins",
		DevicePluginsDir:    rbln.DevicePluginsDir,
		PodResourcesDir:     "/var/lib/kubelet/pod-resources",
		GenericResourceName: true,
		ValidationsDir:      rbln.ValidationsDir,
		HookProgram:         rbln.HookProgram,
		ContainerToolkit:    true,
		RefreshInterval:     5 * time.Second,
		HealthPort:          -1,
		MetricsPort:         -1,
		ReadingsMaxAge:      3 * time.Second,
		ScanInterval:        750 * time.Millisecond,
		RepairInterval:      3 * time.Second,
		IdleInterval:        time.Minute,
		HoldDown:            10 * time.Second,
		Timeouts:            timeouts.Scaled(1),
	}
}
