package node

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/internal/logging"
	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/module"
)

func newDriverInitCommand() *cobra.Command {
	command, step := newStepCommand("driver-init", "Clear the way for a driver pod's container", func(ctx context.Context, step module.Step) error {
		if step.Driver.ID == "" {
			return errors.New("set DRIVER_ID (--driver-id), as the controller does in a driver pod")
		}
		return step.Clear(ctx)
	})
	command.Flags().StringVar(&step.Driver.ID, "driver-id", "", "what identifies the pod's driver")
	command.Flags().BoolVar(&step.Driver.RDS, "driver-rds", false, "the pod binds drives for Rebellions Direct Storage")
	command.Flags().StringVar((*string)(&step.Root), "host-root", agent.Defaults().HostRoot, "where the host's root is mounted")
	return command
}

func newDriverWaitCommand() *cobra.Command {
	command, _ := newStepCommand("driver-wait", "Wait until a driver of a version is ready on the node", func(ctx context.Context, step module.Step) error {
		return step.Await(ctx)
	})
	return command
}

func newStepCommand(use, short string, run func(context.Context, module.Step) error) (*cobra.Command, *module.Step) {
	step := &module.Step{Interval: time.Second}
	command := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if step.Driver.Version == "" {
				return errors.New("set DRIVER_VERSION (--driver-version) to the RBLNDriver's version")
			}
			return run(klog.NewContext(command.Context(), logging.Setup("info", "json")), *step)
		},
	}
	command.Flags().StringVar(&step.Driver.Version, "driver-version", "", "version of the pod's driver")
	command.Flags().StringVar(&step.RunDir, "run-dir", agent.Defaults().RunDir, "the agent's run directory")
	return command, step
}

func newRebootCommand() *cobra.Command {
	var root, bootID string
	command := &cobra.Command{
		Use: "reboot", Short: "Reboot the node, as a step of a driver upgrade", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if bootID == "" {
				return errors.New("set BOOT_ID (--boot-id) to the boot that is to end")
			}
			return host.Root(root).Reboot(command.Context(), bootID)
		},
	}
	command.Flags().StringVar(&bootID, "boot-id", "", "the boot to end; during any other, nothing is done")
	command.Flags().StringVar(&root, "host-root", agent.Defaults().HostRoot, "where the host's root is mounted")
	return command
}
