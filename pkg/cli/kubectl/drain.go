package kubectl

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/kube"
	"rbln-npu-operator/pkg/internal/inspect/drain"
	"rbln-npu-operator/pkg/internal/maintenance"
	"rbln-npu-operator/pkg/internal/prose"
)

func newDrainCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NODE [CHIP|CARD]... --reason TEXT",
		Short: "Take chips, cards or a node's NPUs out of service, and move their pods",
		Long: "Take NPUs out of service, in addition to those that are out, and evict their pods within their disruption budgets.\n" +
			"Name a chip by rblnN, its device name or its PCI address, and a card by its serial number. No name means the whole node.",
		Example: "  kubectl rbln drain node-1 rbln3 --reason 'ECC errors'\n" +
			"  kubectl rbln drain node-1 --reason 'new power supply'",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeNodeFirst(cluster),
	}
	var options drain.Options
	command.Flags().StringVar(&options.Reason, "reason", "", "Why the NPUs are out of service (required)")
	command.Flags().BoolVar(&options.Force, "force", false, "Also evict pods that nothing would replace. Disruption budgets still hold")
	command.Flags().DurationVar(&options.Timeout, "timeout", 10*time.Minute, "How long to wait for the holders to go")
	command.RunE = func(command *cobra.Command, args []string) error {
		options.Reason = strings.TrimSpace(prose.Printable(options.Reason))
		if options.Reason == "" || len(options.Reason) > maintenance.MaxReason {
			return fmt.Errorf("say why with --reason, in at most %d bytes", maintenance.MaxReason)
		}
		node, err := connectToNode(command, cluster, args[0])
		if err != nil {
			return err
		}
		return node.Drain(command.Context(), args[1:], options)
	}
	return command
}

func newReturnCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	return &cobra.Command{
		Use:               "return NODE [CHIP|CARD]...",
		Short:             "Return drained NPUs to service",
		Long:              "Undo a drain. With no chip or card, undo the drain of the whole node, and list what is still out.",
		Example:           "  kubectl rbln return node-1 npu-0000-05-00-0",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeNodeFirst(cluster),
		RunE: func(command *cobra.Command, args []string) error {
			node, err := connectToNode(command, cluster, args[0])
			if err != nil {
				return err
			}
			return node.Return(command.Context(), args[1:])
		},
	}
}

func completeNodeFirst(cluster *genericclioptions.ConfigFlags) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeNames(cluster, v1alpha1.GroupVersion.WithKind("RBLNNodeList"))(command, args, prefix)
	}
}

func connectToNode(command *cobra.Command, cluster *genericclioptions.ConfigFlags, name string) (*drain.Node, error) {
	config, err := restConfig(cluster)
	if err != nil {
		return nil, err
	}
	c, err := kube.Connect(config, "kubectl-rbln")
	if err != nil {
		return nil, err
	}
	clientset, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	return &drain.Node{Name: strings.TrimPrefix(name, "node/"), Client: c, Clientset: clientset, Out: command.OutOrStdout()}, nil
}
