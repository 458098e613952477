package kubectl

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes"

	"rbln-npu-operator/pkg/internal/inspect/bundle"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/inspect/doctor"
	"rbln-npu-operator/pkg/internal/prose"
	"rbln-npu-operator/pkg/internal/version"
)

const defaultBundle = "rbln-bundle.tar.gz"

func newDoctorCommand(cluster *genericclioptions.ConfigFlags) *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor [--bundle [FILE]]",
		Short: "Check the install and each node, and name the fixes",
		Long: "Check the install and each NPU node, and name the fix for each finding. This changes nothing in the cluster.\n" +
			"The exit status is 1 if there is a fault, and 0 if there are only warnings.",
		Example: "  kubectl rbln doctor\n  kubectl rbln doctor --bundle report.tar.gz",
	}
	output := addFormatFlag(command)
	file := command.Flags().String("bundle", "",
		"Also save resources, events and logs for a bug report, without secrets, in this `file`")
	command.Flags().Lookup("bundle").NoOptDefVal = defaultBundle
	// A flag whose value is optional takes it only after "=", so "--bundle FILE" arrives as an argument.
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) == 1 && *file == defaultBundle {
			*file = args[0]
			return nil
		}
		return cobra.NoArgs(command, args)
	}

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx, out := command.Context(), command.OutOrStdout()
		source, err := examine(ctx, cluster)
		if err != nil {
			return err
		}
		report := source.Report
		text := func() string { return report.Text(printers.AllowsColorOutput(out), output.wide()) }
		if err := output.print(out, report, text); err != nil {
			return err
		}
		if *file != "" {
			var packed bytes.Buffer
			if err := source.Write(ctx, &packed); err != nil {
				return fmt.Errorf("make the bundle: %w", err)
			}
			if err := os.WriteFile(*file, packed.Bytes(), 0o600); err != nil {
				return fmt.Errorf("save the bundle: %w", err)
			}
			command.PrintErrf("Saved %s. It names your nodes, namespaces and claims, so look through it before you share it.\n",
				*file)
		}
		if report.Faults > 0 {
			command.SilenceErrors = true // The report already gives the number of faults.
			return fmt.Errorf("found %s", prose.Count(report.Faults, "fault"))
		}
		return nil
	}
	return command
}

// examine reads the cluster and runs the checks. The result holds the report, and all that a bundle needs.
func examine(ctx context.Context, cluster *genericclioptions.ConfigFlags) (source bundle.Source, err error) {
	config, err := restConfig(cluster)
	if err != nil {
		return source, err
	}
	clients, err := kubernetes.NewForConfig(config)
	if err != nil {
		return source, err
	}
	server, err := clients.Discovery().ServerVersion()
	if err != nil {
		return source, fmt.Errorf("reach the cluster: %w", err)
	}
	source.Reader, err = newReader(cluster, 0)
	if err != nil {
		return source, err
	}
	source.Install = clusterinfo.Read(ctx, source.Reader)
	source.Install.ServerVersion = server.GitVersion
	source.Report = doctor.Examine(source.Install, version.Version, time.Now())
	source.Logs = func(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error) {
		return clients.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
	}
	return source, ctx.Err()
}
