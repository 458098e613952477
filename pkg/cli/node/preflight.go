package node

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/preflight"
)

func newPreflightCommand() *cobra.Command {
	var root, podResources, capture, exercise string
	command := &cobra.Command{
		Use:   "preflight",
		Short: "Show what the agent would find, publish and change on this server",
		Long: "Shows what the agent would find, publish and change on this server, and fails if it could not serve it.\n" +
			"It needs root and no cluster. Without --exercise it changes nothing.",
		Args: cobra.NoArgs,
		// A stray EXERCISE in the environment must not change a group.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(command *cobra.Command, _ []string) error {
			survey, err := preflight.Look(command.Context(), host.Root(root), podResources)
			if err != nil {
				return err
			}
			out := command.OutOrStdout()
			if capture == "-" {
				out = command.ErrOrStderr()
			}
			err = survey.Print(out)
			if err == nil && capture != "" {
				var data []byte
				if data, err = survey.Capture(); err == nil && capture == "-" {
					_, err = command.OutOrStdout().Write(data)
				} else if err == nil {
					err = os.WriteFile(capture, data, 0o644)
				}
			}
			if err == nil && command.Flags().Changed("exercise") {
				err = survey.Exercise(command.Context(), exercise, out)
			}
			return errors.Join(err, survey.Err())
		},
	}
	flags := command.Flags()
	flags.StringVar(&root, "host-root", "/", "where the host's root is mounted")
	flags.StringVar(&podResources, "kubelet-pod-resources-directory-path", agent.Defaults().PodResourcesDir, "host path of the directory of the kubelet's PodResources socket")
	flags.StringVar(&capture, "capture", "", "save the sysfs values and rbln-smi's output, without serials, to this file; - for standard output")
	flags.StringVar(&exercise, "exercise", "", "create and destroy one group on this idle device, such as rbln3")
	return command
}
