package kubectl

import (
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"rbln-npu-operator/pkg/internal/inspect/teams"
)

func newUsageCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "usage",
		Short: "Show each namespace's quota, held and idle chips, and waiting pods",
		Long: "Show each namespace's quota, held and idle chips, and waiting pods. -o wide names the pods.\n" +
			"CAN-START is the most NPUs that one new pod could get now, within the quota and on one node.",
		Example:           "  kubectl rbln usage\n  kubectl rbln usage -n team-a -o wide",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	output := addFormatFlag(command)

	command.RunE = func(command *cobra.Command, _ []string) error {
		reader, err := newReader(cluster, 0)
		if err != nil {
			return err
		}
		// Only the flag narrows the report. The kubeconfig's namespace would hide the other teams from an administrator.
		report, err := teams.Read(command.Context(), reader, *cluster.Namespace)
		if err != nil {
			return err
		}
		err = output.print(command.OutOrStdout(), report, func() string { return report.Text(output.wide()) })
		if !output.structured() {
			for _, note := range report.Notes {
				command.PrintErrln("Note:", note)
			}
		}
		return err
	}
	return command
}
