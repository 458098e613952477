// Package kubectl is the command line of kubectl-rbln. Each subcommand has a file of its own.
package kubectl

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"rbln-npu-operator/pkg/internal/version"
)

// Main runs the program and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	command := newCommand()
	command.SetArgs(arguments(os.Args))
	if command.ExecuteContext(ctx) != nil {
		return 1
	}
	return 0
}

// arguments returns the arguments for cobra. To complete a plugin's command line, kubectl runs kubectl_complete-rbln.
// Under that name the program answers with completions, so the helper can be a link to kubectl-rbln.
func arguments(argv []string) []string {
	if filepath.Base(argv[0]) == "kubectl_complete-rbln" {
		return append([]string{cobra.ShellCompRequestCmd}, argv[1:]...)
	}
	return argv[1:]
}

func newCommand() *cobra.Command {
	command := &cobra.Command{
		Use:          "kubectl-rbln",
		Annotations:  map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl rbln"},
		Short:        "Work with Rebellions NPUs",
		Version:      version.Version,
		SilenceUsage: true,
	}
	cluster := genericclioptions.NewConfigFlags(true)
	cluster.AddFlags(command.PersistentFlags())
	completeClusterFlags(command, cluster)
	command.AddCommand(newStatusCommand(cluster), newWhyCommand(cluster), newDoctorCommand(cluster))
	command.AddCommand(newUsageCommand(cluster))
	command.AddCommand(newClaimCommand(cluster), newVersionCommand())
	command.AddCommand(newDrainCommand(cluster), newReturnCommand(cluster))
	command.AddCommand(newUpgradeCommand(cluster))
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
