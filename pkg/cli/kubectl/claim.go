package kubectl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/pkg/internal/shape"
)

func newClaimCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "claim --npus N [--product PRODUCT | --family FAMILY] [--nics N]",
		Short: "Print a ResourceClaimTemplate for an aligned block of NPUs",
		Long: "Print a ResourceClaimTemplate for an aligned block of NPUs: the closest set of that size that a node has.\n" +
			"With --nics, the claim also has NICs from dranet, and all its devices are on one NUMA node.\n" +
			"This needs no cluster. The template names a namespace only if --namespace is given.",
		Example: "  kubectl rbln claim --npus 8 | kubectl apply -f -\n" +
			"  kubectl rbln claim --npus 4 --nics 2 | kubectl apply -f -\n" +
			"  kubectl rbln claim --npus 4 --product RBLN-CA25 --name one-card -n team-a",
		Args: cobra.NoArgs,
	}
	var wanted shape.Shape
	flags := command.Flags()
	flags.IntVar(&wanted.NPUs, "npus", 0, "Number of chips: 1, 2, 4, 8, 16 or 32")
	flags.StringVar(&wanted.Product, "product", "", "Take only this product, such as RBLN-CA25")
	flags.StringVar(&wanted.Family, "family", "", "Take only this family: atom or rebel100")
	flags.IntVar(&wanted.NICs.Count, "nics", 0, "Number of NICs on the chips' NUMA node: up to 8")
	flags.StringVar(&wanted.NICs.Class, "nic-class", "", "DeviceClass of the NICs (default: "+shape.DefaultNICClass+")")
	rdma := flags.Bool("rdma", true, "Take only NICs that can do RDMA")
	flags.StringVar(&wanted.Driver, "driver-name", rbln.DRADriver, "The chart's draKubeletPlugin.driverName")
	name := flags.String("name", "", "Name of the template (default: after the shape, such as npu-8, npu-8-atom or npu-4-nic-2)")
	output := flags.StringP("output", "o", "yaml", "Output format: yaml or json")

	command.RunE = func(command *cobra.Command, _ []string) error {
		if !flags.Changed("npus") {
			return errors.New("say how many NPUs with --npus: 1, 2, 4, 8, 16 or 32")
		}
		printer, err := genericclioptions.NewJSONYamlPrintFlags().ToPrinter(cmp.Or(strings.TrimSpace(*output), "yaml"))
		if err != nil {
			return fmt.Errorf("--output must be yaml or json, not %q", *output)
		}
		wanted.NICs.AllowNonRDMA = !*rdma
		template, err := claimTemplate(wanted, *name, *cluster.Namespace)
		if err != nil {
			return err
		}
		return printer.PrintObj(template, command.OutOrStdout())
	}
	return command
}

func claimTemplate(wanted shape.Shape, name, namespace string) (*resourceapi.ResourceClaimTemplate, error) {
	wanted, err := wanted.Normal()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		trimAndValidate("--name", &name, validation.IsDNS1123Subdomain),
		trimAndValidate("--namespace", &namespace, validation.IsDNS1123Label),
		trimAndValidate("--driver-name", &wanted.Driver, validation.IsDNS1123Subdomain),
	); err != nil {
		return nil, err
	}
	return &resourceapi.ResourceClaimTemplate{
		TypeMeta:   metav1.TypeMeta{APIVersion: resourceapi.SchemeGroupVersion.String(), Kind: "ResourceClaimTemplate"},
		ObjectMeta: metav1.ObjectMeta{Name: cmp.Or(name, wanted.Name()), Namespace: namespace},
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: resourceapi.ResourceClaimSpec{Devices: wanted.Claim()}},
	}, nil
}

// trimAndValidate trims a flag's value, and refuses a name that the API server would refuse. An empty value passes,
// because it stands for the default.
func trimAndValidate(flag string, value *string, check func(string) []string) error {
	*value = strings.TrimSpace(*value)
	if problems := check(*value); *value != "" && len(problems) > 0 {
		return fmt.Errorf("%s %q: %s", flag, *value, problems[0])
	}
	return nil
}
