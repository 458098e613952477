// Package controller is the command line of rbln-controller.
package controller

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/spf13/cobra"
	_ "golang.org/x/crypto/x509roots/fallback" // the image has no CA certificates
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"rbln-npu-operator/pkg/internal/control"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/logging"
	"rbln-npu-operator/pkg/internal/version"
)

const help = `Runs the node agent and the DeviceClasses that the RBLNClusterPolicy asks for, labels NPU nodes,
installs the kernel drivers that RBLNDrivers ask for, and converts pods' limits into aligned claims.

Environment, which the Helm chart sets:
  OPERATOR_NAMESPACE        namespace of the agent's DaemonSet and the leader's Lease (required)
  AGENT_IMAGE               image of the agent (required)
  AGENT_IMAGE_PULL_POLICY   Always, IfNotPresent or Never
  AGENT_IMAGE_PULL_SECRETS  names of Secrets, separated by commas
  DRIVER_IMAGE_CHECK        false rolls drivers out without asking the registry for their images
Outside a cluster, KUBECONFIG selects the API server.`

// gcPercent trades some CPU time for memory: the heap is mostly the cache, which Go's default would let double.
const gcPercent = 15

// Main runs the program and returns its exit status.
func Main() int {
	if err := newCommand().ExecuteContext(ctrl.SetupSignalHandler()); err != nil {
		return 1
	}
	return 0
}

func newCommand() *cobra.Command {
	var logs logging.Operator
	var probeAddress, metricsAddress string
	var admissionPort uint16
	var handBack bool
	command := &cobra.Command{
		Use:          "rbln-controller",
		Long:         help,
		Version:      version.Version,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(command *cobra.Command, _ []string) error {
			logger, err := logs.Setup()
			if err != nil {
				return err
			}
			install, err := installFromEnv()
			if err != nil {
				return err
			}
			restConfig, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			options := control.Options{Install: install, ProbeAddress: probeAddress, Registries: registriesFromEnv(), HandBack: handBack}
			if metricsAddress != "0" && metricsAddress != "" {
				if options.Metrics, err = net.Listen("tcp", metricsAddress); err != nil {
					return fmt.Errorf("serve metrics (see operator.metrics.port): %w", err)
				}
			}
			if admissionPort != 0 {
				if options.Admission, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(admissionPort)}); err != nil {
					return fmt.Errorf("serve the webhooks (see admissionWebhook.port): %w", err)
				}
			}

			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent)
			}
			ctrl.SetLogger(logger)
			logger.Info("Starting", "version", version.Version, "namespace", install.Namespace)
			err = control.Run(command.Context(), restConfig, options)
			if err != nil {
				logger.Error(err, "Stopped")
				command.SilenceErrors = true
			}
			return err
		},
	}
	command.CompletionOptions.DisableDefaultCmd = true
	command.AddCommand(newApplyCRDsCommand(), newCheckTakeoverCommand(), newBeginTakeoverCommand(), newCanaryCommand(), newUninstallCommand())
	command.AddCommand(newApplyResourcesCommand())
	addLogFlags(command, &logs)
	flags := command.Flags()
	flags.BoolVar(&handBack, "hand-back", false, "withdraw the NPUs and, once no pod holds one, leave the nodes to the vendor's operator")
	flags.Uint16Var(&admissionPort, "admission-port", 0, "port of the admission webhooks and of their Service; 0 is off")
	flags.StringVar(&probeAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz")
	flags.StringVar(&metricsAddress, "metrics-bind-address", "0", "address of /metrics, over HTTPS and with a token, such as :8443; 0 is off")
	return command
}

func addLogFlags(command *cobra.Command, logs *logging.Operator) {
	flags := command.Flags()
	flags.StringVar(&logs.Level, "log-level", "info", "error, warning, info, debug, trace, panic, or a number N for up to V(N)")
	flags.StringVar(&logs.Format, "log-format", "json", "json, or console (also called text)")
	flags.StringVar(&logs.TimeEncoding, "log-time-encoding", "rfc3339nano", "rfc3339nano, rfc3339, iso8601, epoch, millis or nanos")
	flags.BoolVar(&logs.Devel, "log-devel", false, "log source lines and whole objects; not for production")
}

// registriesFromEnv returns nil if the check for driver images is off. A value that is no boolean leaves it on.
func registriesFromEnv() http.RoundTripper {
	if on, err := strconv.ParseBool(strings.TrimSpace(os.Getenv("DRIVER_IMAGE_CHECK"))); err == nil && !on {
		return nil
	}
	return remote.DefaultTransport
}

func installFromEnv() (config.Install, error) {
	install := config.Install{
		Namespace:  os.Getenv("OPERATOR_NAMESPACE"),
		Image:      os.Getenv("AGENT_IMAGE"),
		PullPolicy: corev1.PullPolicy(os.Getenv("AGENT_IMAGE_PULL_POLICY")),
		PullSecrets: strings.FieldsFunc(os.Getenv("AGENT_IMAGE_PULL_SECRETS"), func(r rune) bool {
			return r == ',' || r == ' '
		}),
	}
	if install.Namespace == "" {
		return install, errors.New("set OPERATOR_NAMESPACE to the namespace that the chart is installed in")
	}
	if install.Image == "" {
		return install, errors.New("set AGENT_IMAGE to the image that holds rbln-node")
	}
	return install, nil
}
