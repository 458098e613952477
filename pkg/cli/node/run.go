package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/logging"
	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/version"
)

func newRunCommand() *cobra.Command {
	config := agent.Defaults()
	kubeconfig := clientcmd.NewDefaultClientConfigLoadingRules()
	var logLevel, logFormat string
	command := &cobra.Command{
		Use:   "run",
		Short: "Offer the node's NPUs to Kubernetes",
		Long:  "Offers the node's NPUs to Kubernetes.\n\nEach flag can also be set in the environment: NODE_NAME for --node-name, and so on.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if config.NodeName == "" {
				return errors.New("set NODE_NAME (--node-name) to the name of this node in Kubernetes")
			}
			if config.ScanInterval <= 0 || config.HoldDown <= 0 {
				return errors.New("DEVICE_SCAN_INTERVAL (--device-scan-interval) and HEALTH_HOLD_DOWN (--health-hold-down) must be more than zero, such as 1s")
			}
			if config.RefreshInterval != 0 && config.RefreshInterval < 100*time.Millisecond {
				return errors.New("containerToolkit.refreshInterval (RBLN_CTK_DAEMON_REFRESH_INTERVAL) must be 0s, or 100ms or more")
			}
			cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(kubeconfig, nil).ClientConfig()
			if err != nil {
				return fmt.Errorf("find the API server; outside a pod, set KUBECONFIG: %w", err)
			}
			logger := logging.Setup(logLevel, logFormat)
			// The vendor's variables for its separate pods set the same parts of this one.
			component := func(name, prefix string) klog.Logger {
				return logging.Component(name, cmp.Or(os.Getenv(prefix+"_LOG_LEVEL"), logLevel), cmp.Or(os.Getenv(prefix+"_LOG_FORMAT"), logFormat))
			}
			config.Loggers = agent.Loggers{
				DRA: component("dra", "RBLN_DRA_DRIVER"), DevicePlugin: component("device-plugin", "RBLN_DEVICE_PLUGIN"),
				Discovery: component("discovery", "RBLN_NPU_FEATURE_DISCOVERY"), Metrics: component("metrics", "RBLN_METRICS_EXPORTER"),
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(50) // the heap is small and the agent runs on every node, so memory counts for more than time
			}
			if os.Getenv("GOMAXPROCS") == "" {
				// Each further processor costs memory and wake-ups, and the agent's work takes turns at the hardware.
				runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
			}
			logger.Info("Starting", "version", version.Version, "node", config.NodeName)
			if err = agent.Run(klog.NewContext(command.Context(), logger), config, cluster); err != nil {
				logger.Error(err, "Stopped")
				command.SilenceErrors = true
			}
			return err
		},
	}
	flags := command.Flags()
	flags.StringVar(&config.NodeName, "node-name", "", "name of this node in Kubernetes")
	flags.StringVar(&config.DriverName, "driver-name", config.DriverName, "name of the DRA driver")
	flags.StringVar(&config.HostRoot, "host-root", config.HostRoot, "where the host's root is mounted")
	flags.StringVar(&config.StateDir, "state-dir", config.StateDir, "directory of the ledger, which must survive a reboot")
	flags.StringVar(&config.RunDir, "run-dir", config.RunDir, "directory for what must not survive a reboot")
	flags.StringVar(&config.CDIDir, "cdi-root", config.CDIDir, "directory in which the container runtime reads CDI specs")
	flags.StringVar(&config.RegistrarDir, "kubelet-registrar-directory-path", config.RegistrarDir, "the kubelet's directory for plugin registration")
	flags.StringVar(&config.PluginsDir, "kubelet-plugins-directory-path", config.PluginsDir, "the kubelet's directory for plugin sockets")
	flags.StringVar(&config.DevicePluginsDir, "kubelet-device-plugins-directory-path", config.DevicePluginsDir, "the kubelet's directory for device plugins")
	flags.StringVar(&config.PodResourcesDir, "kubelet-pod-resources-directory-path", config.PodResourcesDir, "the directory of the kubelet's PodResources socket")
	flags.BoolVar(&config.GenericResourceName, "use-generic-resource-name", config.GenericResourceName, "offer rebellions.ai/npu, not a resource for each family")
	flags.StringVar(&config.OTLPEndpoint, "otlp-endpoint", "", "OTLP gRPC collector for traces: host:port or a URL")
	flags.StringVar(&config.ValidationsDir, "validations-dir", config.ValidationsDir, "directory of the vendor's ready files")
	flags.StringVar(&config.HookProgram, "hook-program", config.HookProgram, "rbln-hook, which is copied to the host to check each container with a claim")
	flags.BoolVar(&config.ContainerToolkit, "container-toolkit", config.ContainerToolkit, "switch CDI on in the container runtime where DRA needs it; if false, also take the libraries from the vendor's CDI spec")
	flags.StringVar(&config.RuntimeSocket, "rbln-ctk-daemon-socket", "", "host path of containerd's socket, if it is not found")
	flags.StringVar(&config.RuntimeConfigPath, "rbln-ctk-daemon-config-path", "", "host path of the container runtime's configuration, if it is not found")
	flags.DurationVar(&config.RefreshInterval, "rbln-ctk-daemon-refresh-interval", config.RefreshInterval, "how often running holders' libraries are brought up to date; 0s for never")
	flags.BoolVar(&config.RDS, "rds-enabled", false, "give containers the drives that the driver pod has bound for RDS")
	flags.StringSliceVar(&config.RDSNamespaces, "rds-namespaces", nil, "namespaces that share the drives for RDS; * for all")
	flags.IntVar(&config.HealthPort, "healthcheck-port", config.HealthPort, "TCP port of /healthz, /readyz and gRPC health; 0 or less for none")
	flags.IntVar(&config.MetricsPort, "metrics-port", config.MetricsPort, "TCP port of /metrics; 0 or less for none")
	flags.DurationVar(&config.ScanInterval, "device-scan-interval", config.ScanInterval, "how often devices are checked for a change")
	flags.DurationVar(&config.HoldDown, "health-hold-down", config.HoldDown, "how long a device must be without a fault before it is offered again")
	flags.DurationVar(&config.ShutdownTimeout, "shutdown-timeout", 0, "how long the device plugin may serve on after SIGTERM, until the controller has closed the node")
	flags.StringVar(&logLevel, "log-level", "info", "error, warning, info, debug or trace")
	flags.StringVar(&logFormat, "log-format", "json", "json or text")
	flags.StringVar(&kubeconfig.ExplicitPath, "kubeconfig", "", "kubeconfig file, for use outside a pod")
	return command
}
