package controller

import (
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"rbln-npu-operator/pkg/internal/control/crds"
	"rbln-npu-operator/pkg/internal/control/resources"
	"rbln-npu-operator/pkg/internal/control/uninstall"
	"rbln-npu-operator/pkg/internal/logging"
	"rbln-npu-operator/pkg/internal/rbln"
)

func newApplyCRDsCommand() *cobra.Command {
	var logLevel, logFormat string
	command := &cobra.Command{
		Use:   "apply-crds",
		Short: "Bring the cluster's CRDs up to this release",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logger := logging.Setup(logLevel, logFormat)
			ctrl.SetLogger(logger)
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			if err = crds.Apply(command.Context(), config); err != nil {
				logger.Error(err, "Stopped")
				command.SilenceErrors = true
			}
			return err
		},
	}
	command.Flags().StringVar(&logLevel, "log-level", "info", "error, warning, info or debug")
	command.Flags().StringVar(&logFormat, "log-format", "json", "json or text")
	return command
}

func newApplyResourcesCommand() *cobra.Command {
	var manifests []string
	command := &cobra.Command{
		Use:   "apply-resources",
		Short: "Apply the chart's policy and drivers, once their CRDs are served",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctrl.SetLogger(logging.Setup("info", "json"))
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			return resources.Apply(command.Context(), config, manifests, time.Minute)
		},
	}
	command.Flags().StringArrayVar(&manifests, "resource", nil, "a resource as JSON; repeat the flag for each")
	return command
}

func newUninstallCommand() *cobra.Command {
	var options uninstall.Options
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Take the operator off the cluster, unless pods hold NPUs",
		Long: `Withdraws the NPUs, then removes the controller, the policy, the pods on the nodes and what they have made.
While pods hold NPUs it names them and changes nothing. helm uninstall runs this by itself.
Outside a cluster, KUBECONFIG selects the API server.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctrl.SetLogger(logr.Discard())
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			options.Out = command.OutOrStdout()
			return uninstall.Run(command.Context(), config, options)
		},
	}
	flags := command.Flags()
	flags.StringVarP(&options.Namespace, "namespace", "n", "rbln-system", "namespace that the chart is installed in")
	flags.BoolVar(&options.Force, "force", false, "go on although pods hold NPUs")
	flags.StringVar(&options.DriverName, "driver-name", rbln.DRADriver, "name of the DRA driver, if the policy has been deleted already")
	flags.DurationVar(&options.Timeout, "timeout", time.Minute, "limit on each of the three waits for nodes and pods")
	flags.BoolVar(&options.Hook, "helm-hook", false, "leave alone an installation that Helm did not make")
	flags.BoolVar(&options.ArgoCDHook, "argocd-hook", false, "fail for an installation that Argo CD does not track")
	return command
}
