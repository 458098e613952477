package controller

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"

	"rbln-npu-operator/pkg/internal/control/takeover"
)

func newCheckTakeoverCommand() *cobra.Command {
	var policy, drivers string
	command := newTakeoverCommand("check-takeover", "Name the pods and nodes that keep the vendor's release from being upgraded to this chart", "The takeover is safe",
		func(ctx context.Context, config *rest.Config, release takeover.Release) error {
			return takeover.Check(ctx, config, release, policy, drivers)
		})
	command.Flags().StringVar(&policy, "policy", "", "the RBLNClusterPolicy that the upgrade would apply, in JSON")
	command.Flags().StringVar(&drivers, "drivers", "[]", "the RBLNDrivers that it would apply, as a JSON list")
	cobra.CheckErr(command.MarkFlagRequired("policy"))
	return command
}

func newBeginTakeoverCommand() *cobra.Command {
	return newTakeoverCommand("begin-takeover", "Stop the vendor's operator, for an upgrade of its release to this chart", "The vendor's operator is stopped", takeover.Begin)
}

func newTakeoverCommand(name, short, success string, run func(context.Context, *rest.Config, takeover.Release) error) *cobra.Command {
	var release takeover.Release
	command := &cobra.Command{
		Use:   name,
		Short: short,
		Long:  short + ". helm upgrade runs this by itself.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctrl.SetLogger(logr.Discard())
			config, err := ctrl.GetConfig()
			if err != nil {
				return fmt.Errorf("find the API server: %w", err)
			}
			if err := run(command.Context(), config, release); err != nil {
				return err
			}
			command.Println(success)
			return nil
		},
	}
	command.Flags().StringVar(&release.Name, "release", "rbln-npu-operator", "name of the vendor's Helm release")
	command.Flags().StringVarP(&release.Namespace, "namespace", "n", "rbln-system", "namespace of that release")
	return command
}
