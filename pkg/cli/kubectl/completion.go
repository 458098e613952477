package kubectl

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

// completionTimeout keeps a cluster that does not answer from hanging the shell.
const completionTimeout = 5 * time.Second

func completeClusterFlags(root *cobra.Command, cluster *genericclioptions.ConfigFlags) {
	completeNamespaces := completeNames(cluster, corev1.SchemeGroupVersion.WithKind("NamespaceList"))
	completeContexts := func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		config, _ := cluster.ToRawKubeConfigLoader().RawConfig() // A broken kubeconfig gives no completions.
		return startingWith(prefix, slices.Sorted(maps.Keys(config.Contexts)))
	}
	cobra.CheckErr(root.RegisterFlagCompletionFunc("namespace", completeNamespaces))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("context", completeContexts))
}

// completeNames completes the names of the objects of a cluster-scoped kind.
func completeNames(cluster *genericclioptions.ConfigFlags, kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		reader, err := newReader(cluster, completionTimeout)
		if err == nil && reader.List(command.Context(), list) == nil {
			for _, item := range list.Items {
				names = append(names, item.Name)
			}
		}
		return startingWith(prefix, names)
	}
}

func startingWith(prefix string, names []string) ([]string, cobra.ShellCompDirective) {
	matching := slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
	return matching, cobra.ShellCompDirectiveNoFileComp
}
