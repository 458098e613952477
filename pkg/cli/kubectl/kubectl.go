// Package kubectl is the command line of kubectl-rbln. Each subcommand has a file of its own.
package kubectl

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"rbln-npu-operator/pkg/internal/version"
)

// Main runs the program and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if newCommand().ExecuteContext(ctx) != nil {
		return 1
	}
	return 0
}

func newCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "kubectl-rbln",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rbln"},
		Short:             "Work with Rebellions NPUs",
		Version:           version.Version,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	cluster := genericclioptions.NewConfigFlags(true)
	cluster.AddFlags(command.PersistentFlags())
	command.AddCommand(newClaimCommand(cluster), newVersionCommand())
	return command
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(command.OutOrStdout(), command.Root().DisplayName(), "version", version.Version)
			return err
		},
	}
}
