package kubectl

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/internal/inspect/why"
)

func newWhyCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "why POD",
		Short: "Say why a pod waits for NPUs, and what to do",
		Long: "Say why a pod waits for NPUs, and what to do. " +
			"The answer is about the node that comes nearest to taking the pod.\n" +
			"This changes nothing in the cluster, and lists whatever you may not read. -o wide adds the scheduler's own message.",
		Example: "  kubectl rbln why serve -n team-a\n  kubectl rbln why serve -o json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || podName(args[0]) == "" {
				return errors.New("name one pod: kubectl rbln why POD [-n NAMESPACE]")
			}
			return nil
		},
		ValidArgsFunction: completePods(cluster),
	}
	output := addFormatFlag(command)

	command.RunE = func(command *cobra.Command, args []string) error {
		reader, err := newReader(cluster, 0)
		if err != nil {
			return err
		}
		namespace, _, err := cluster.ToRawKubeConfigLoader().Namespace()
		if err != nil {
			return fmt.Errorf("load the kubeconfig: %w", err)
		}
		answer, err := why.Explain(command.Context(), reader, namespace, podName(args[0]))
		if err != nil {
			return err
		}
		return output.print(command.OutOrStdout(), answer, func() string { return answer.Text(output.wide()) })
	}
	return command
}

// podName returns the pod's name from an argument, which may also have the form pod/NAME that `kubectl get pods -o
// name` prints.
func podName(argument string) string {
	argument = strings.ToLower(strings.TrimSpace(argument))
	kind, name, found := strings.Cut(argument, "/")
	isPodKind := kind == "pod" || kind == "pods" || kind == "po"
	if found && isPodKind {
		return name
	}
	return argument
}

func completePods(cluster *genericclioptions.ConfigFlags) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		namespace, _, err := cluster.ToRawKubeConfigLoader().Namespace()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		pods := &metav1.PartialObjectMetadataList{}
		pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
		reader, err := newReader(cluster, completionTimeout)
		if err == nil && reader.List(command.Context(), pods, client.InNamespace(namespace)) == nil {
			for _, pod := range pods.Items {
				names = append(names, pod.Name)
			}
		}
		return startingWith(prefix, names)
	}
}
