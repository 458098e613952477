package kubectl

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"

	"rbln-npu-operator/pkg/internal/inspect/rollout"
)

func newUpgradeCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "upgrade",
		Short: "Show the plan and the progress of a driver upgrade",
		Long: "Show each node that has yet to get its kernel driver: what it waits for, which pods it will lose, or which pod blocks it.\n" +
			"This changes nothing in the cluster.",
		Args: cobra.NoArgs,
	}
	output := addFormatFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		config, err := restConfig(cluster)
		if err != nil {
			return err
		}
		clientset, err := kubernetes.NewForConfig(config)
		if err != nil {
			return err
		}
		reader, err := newReader(cluster, 0)
		if err != nil {
			return err
		}
		report, err := rollout.Read(command.Context(), reader, clientset, output.wide() || output.structured())
		if err != nil {
			return err
		}
		return output.print(command.OutOrStdout(), report, report.Text)
	}
	return command
}
