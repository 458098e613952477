package kubectl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/internal/control/kube"
)

// completionTimeout keeps a cluster that does not answer from hanging the shell.
const completionTimeout = 5 * time.Second

// format is the value of --output. Empty means the usual text.
type format string

func addFormatFlag(command *cobra.Command) *format {
	value := new(format)
	command.Flags().VarP(value, "output", "o", "Output format: json, yaml or wide")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml", "wide"}, cobra.ShellCompDirectiveNoFileComp)))
	return value
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "string" }

func (f *format) Set(text string) error {
	if *f = format(strings.ToLower(strings.TrimSpace(text))); !slices.Contains([]format{"", "json", "yaml", "wide"}, *f) {
		return errors.New("use json, yaml or wide")
	}
	return nil
}

func (f *format) wide() bool       { return *f == "wide" }
func (f *format) structured() bool { return *f == "json" || *f == "yaml" }

// print writes value as JSON or YAML, or else the text.
func (f *format) print(out io.Writer, value any, text func() string) (err error) {
	var encoded []byte
	switch *f {
	case "json":
		encoded, err = json.MarshalIndent(value, "", "    ")
		encoded = append(encoded, '\n')
	case "yaml":
		encoded, err = yaml.Marshal(value)
	default:
		encoded = []byte(text())
	}
	if err == nil {
		_, err = out.Write(encoded)
	}
	return err
}

func restConfig(cluster *genericclioptions.ConfigFlags) (*rest.Config, error) {
	config, err := cluster.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	// The default of 5 requests a second would have paged lists wait for nothing.
	config.QPS, config.Burst, config.WarningHandler = 50, 100, rest.NoWarnings{}
	return config, nil
}

func newReader(flags *genericclioptions.ConfigFlags, timeout time.Duration) (client.Reader, error) {
	config, err := restConfig(flags)
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, timeout)
	return client.New(config, client.Options{Scheme: kube.Scheme()})
}

// completeNames completes the names of the objects of a cluster-scoped kind.
func completeNames(cluster *genericclioptions.ConfigFlags, kind schema.GroupVersionKind) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		if reader, err := newReader(cluster, completionTimeout); err == nil && reader.List(command.Context(), list) == nil {
			for _, item := range list.Items {
				names = append(names, item.Name)
			}
		}
		return startingWith(prefix, names)
	}
}

func startingWith(prefix string, names []string) ([]string, cobra.ShellCompDirective) {
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
}

func completeClusterFlags(root *cobra.Command, cluster *genericclioptions.ConfigFlags) {
	cobra.CheckErr(root.RegisterFlagCompletionFunc("namespace", completeNames(cluster, corev1.SchemeGroupVersion.WithKind("NamespaceList"))))
	cobra.CheckErr(root.RegisterFlagCompletionFunc("context", func(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		config, _ := cluster.ToRawKubeConfigLoader().RawConfig() // a broken kubeconfig completes nothing
		return startingWith(prefix, slices.Sorted(maps.Keys(config.Contexts)))
	}))
}
