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
		Use:   "why POD | deploy/NAME | job/NAME | sts/NAME",
		Short: "Say why a pod, Deployment, Job or StatefulSet waits for NPUs, and what to do",
		Long: "Say why a pod, Deployment, Job or StatefulSet waits for NPUs or has a faulty one, and what to do.\n" +
			"The answer is about the node that comes nearest to taking the pod.\n" +
			"This changes nothing in the cluster, and lists whatever you may not read. -o wide adds the scheduler's own message.",
		Example: "  kubectl rbln why serve -n team-a\n  kubectl rbln why deploy/llm -o json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errNoTarget
			}
			_, _, err := parseTarget(args[0])
			return err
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
		kind, name, _ := parseTarget(args[0]) // Args has checked it.
		answer, err := why.ExplainKind(command.Context(), reader, kind, namespace, name)
		if err != nil {
			return err
		}
		return output.print(command.OutOrStdout(), answer, func() string { return answer.Text(output.wide()) })
	}
	return command
}

var errNoTarget = errors.New("name one pod or workload: kubectl rbln why POD, deploy/NAME, job/NAME or sts/NAME [-n NAMESPACE]")

// targetKinds has kubectl's names for the kinds, including those that `kubectl get -o name` prints.
var targetKinds = map[string]why.Kind{
	"po": why.Pod, "pod": why.Pod, "pods": why.Pod,
	"deploy": why.Deployment, "deployment": why.Deployment, "deployments": why.Deployment, "deployment.apps": why.Deployment,
	"sts": why.StatefulSet, "statefulset": why.StatefulSet, "statefulsets": why.StatefulSet, "statefulset.apps": why.StatefulSet,
	"job": why.Job, "jobs": why.Job, "job.batch": why.Job,
}

// parseTarget reads KIND/NAME, or a pod's name.
func parseTarget(argument string) (why.Kind, string, error) {
	kind, name, hasKind := strings.Cut(strings.ToLower(strings.TrimSpace(argument)), "/")
	if !hasKind {
		kind, name = "pod", kind
	}
	if targetKinds[kind] == "" || name == "" {
		return "", "", errNoTarget
	}
	return targetKinds[kind], name, nil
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
