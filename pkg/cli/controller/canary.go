package controller

import (
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	ctrl "sigs.k8s.io/controller-runtime"

	"rbln-npu-operator/pkg/internal/control/takeover/canary"
	"rbln-npu-operator/pkg/internal/logging"
)

func newCanaryCommand() *cobra.Command {
	var logs logging.Operator
	command := &cobra.Command{
		Use:   "canary",
		Short: "Run the agent on one node, beside the vendor's operator",
		Long:  "The chart runs this in place of the controller, with the same environment, when canary.node is set.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			logger, err := logs.Setup()
			if err != nil {
				return err
			}
			ctrl.SetLogger(logger)
			install, err := installFromEnv()
			if err != nil {
				return err
			}
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			return canary.Run(command.Context(), config, install)
		},
	}
	addLogFlags(command, &logs)
	command.AddCommand(newGiveBackCommand())
	return command
}

func newGiveBackCommand() *cobra.Command {
	options := canary.Options{Timeout: time.Minute, Settle: 5 * time.Second}
	command := &cobra.Command{
		Use:   "give-back",
		Short: "Take the canary off its node, unless pods that it started hold NPUs",
		Long:  "helm uninstall runs this by itself. Outside a cluster, KUBECONFIG selects the API server.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctrl.SetLogger(logr.Discard())
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			options.Out = command.OutOrStdout()
			return canary.GiveBack(command.Context(), config, options)
		},
	}
	command.Flags().StringVarP(&options.Namespace, "namespace", "n", "rbln-canary", "namespace that the canary is installed in")
	return command
}
