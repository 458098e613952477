package kubectl

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/status"
)

func newStatusCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Draw each node's chips: free, held, faulty or withheld",
		Long: "Draw each node's cards and chips. SHAPE is the largest aligned block that is free.\n" +
			"Nodes that need attention come first. With a node's name, show who holds each of its chips.\n" +
			"With -n, show only the nodes on which that namespace holds chips, and only its holders.",
		Example: "  kubectl rbln status\n" +
			"  kubectl rbln status -l rebellions.ai/npu.product=RBLN-CA25 --all\n" +
			"  kubectl rbln status node-1",
		Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return completeNames(cluster, v1alpha1.GroupVersion.WithKind("RBLNNodeList"))(command, args, prefix)
		},
	}
	output := addFormatFlag(command)
	selectorText := command.Flags().StringP("selector", "l", "", "Show only the nodes with these labels, such as zone=a")
	all := command.Flags().BoolP("all", "A", false, "Give every node a row, however many there are")

	command.RunE = func(command *cobra.Command, args []string) error {
		selector, err := labels.Parse(*selectorText)
		if err != nil {
			return fmt.Errorf("--selector: %w", err)
		}
		if len(args) > 0 && !selector.Empty() {
			return errors.New("give a node's name or --selector, not both")
		}
		reader, err := newReader(cluster, 0)
		if err != nil {
			return err
		}
		var fleet status.Fleet
		if len(args) > 0 {
			fleet, err = status.ReadNode(command.Context(), reader, args[0])
		} else {
			fleet, err = status.Read(command.Context(), reader, selector)
		}
		if err != nil {
			return err
		}
		// Only the flag narrows the map. The kubeconfig's namespace would hide most nodes from an administrator.
		namespace := *cluster.Namespace
		if namespace != "" {
			fleet = fleet.Of(namespace)
		}
		out := command.OutOrStdout()
		style := status.Style{Color: printers.AllowsColorOutput(out), Wide: output.wide(), All: *all}
		err = output.print(out, fleet, func() string {
			switch {
			case namespace != "" && len(fleet.Nodes) == 0 && (len(args) > 0 || !selector.Empty()):
				return fmt.Sprintf("Namespace %s holds no NPU there.\n", namespace)
			case namespace != "" && len(fleet.Nodes) == 0:
				return fmt.Sprintf("Namespace %s holds no NPU. Leave out -n to see all nodes.\n", namespace)
			case len(args) > 0:
				return fleet.Nodes[0].Detail(style)
			case len(fleet.Nodes) > 0:
				return fleet.Overview(style)
			case selector.Empty():
				return "No node has NPUs. If one should, run 'kubectl rbln doctor'.\n"
			}
			return fmt.Sprintf("No NPU node matches %s.\n", selector)
		})
		if !output.structured() {
			for _, note := range fleet.Notes {
				command.PrintErrln("Note:", note)
			}
		}
		return err
	}
	return command
}
