// Package node is the command line of rbln-node.
package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"rbln-npu-operator/pkg/internal/version"
)

// Main runs the program and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if newCommand().ExecuteContext(ctx) != nil {
		return 1
	}
	return 0
}

func newCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "rbln-node",
		Short:             "The node agent for Rebellions NPUs",
		Version:           version.Version,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return applyEnvironment(command.Flags()) },
	}
	command.AddCommand(newRunCommand(), newDriverInitCommand(), newDriverWaitCommand(), newRebootCommand(), newPreflightCommand())
	return command
}

// applyEnvironment gives each flag that was not set the value of its variable: NODE_NAME for --node-name.
func applyEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(variable))
		if flag.Changed || value == "" || flag.Name == "help" || flag.Name == "kubeconfig" {
			return
		}
		if err := flag.Value.Set(value); err != nil {
			errs = append(errs, fmt.Errorf("%s=%q is not a valid %s: %w", variable, value, flag.Value.Type(), err))
		}
	})
	return errors.Join(errs...)
}
