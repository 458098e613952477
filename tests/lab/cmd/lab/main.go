// Command lab runs a real Kubernetes cluster with simulated NPUs on this machine.
// See docs/develop/development.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

// exitCode is that of a program that ran on the user's behalf, and has had its say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand().ExecuteContext(ctx)
	stop()
	if code, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "lab",
		Short: "Run a real Kubernetes cluster with simulated NPUs on this machine",
		// Our flags are read before the subcommand, so that kubectl's and Helm's can follow it.
		TraverseChildren:  true,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		Args:              cobra.NoArgs,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	name := root.PersistentFlags().String("name", lab.DefaultName, "the cluster's name")
	onCluster := func(cmd *cobra.Command, run func(context.Context, *lab.Cluster, []string) error) *cobra.Command {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			cluster, err := lab.Open(*name)
			if err != nil {
				return err
			}
			return run(cmd.Context(), cluster, args)
		}
		return cmd
	}
	root.AddCommand(
		upCommand(name),
		demoCommand(name),
		driversCommand(name),
		&cobra.Command{
			Use: "down", Short: "Remove the cluster", Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error { return lab.Down(*name) },
		},
		&cobra.Command{
			Use: "check", Short: "Say what this machine lacks to run a cluster", Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error { return lab.Check() },
		},
		&cobra.Command{Use: "fetch", Short: "Fetch or build every program that the tests run", Args: cobra.NoArgs, RunE: fetchAll},
		&cobra.Command{Use: "tool NAME", Short: "Fetch a program and print its path", Args: cobra.ExactArgs(1), RunE: printTool},
		onCluster(&cobra.Command{Use: "kubectl ARGS...", Short: "Run kubectl on the cluster", DisableFlagParsing: true}, kubectl),
		onCluster(&cobra.Command{Use: "helm ARGS...", Short: "Run Helm on the cluster", DisableFlagParsing: true}, helm),
		onCluster(&cobra.Command{Use: "on NODE COMMAND...", Short: "Run a command on a node", DisableFlagParsing: true, Args: cobra.MinimumNArgs(2)}, on),
		onCluster(&cobra.Command{Use: "reboot NODE", Short: "Cut a node's power and boot it", Args: cobra.ExactArgs(1)}, reboot),
		onCluster(&cobra.Command{Use: "import ARCHIVE", Short: "Load an image archive on every node", Args: cobra.ExactArgs(1)}, importImage),
	)
	root.AddCommand(hardwareCommands(name)...)
	return root
}

func kubectl(ctx context.Context, cluster *lab.Cluster, args []string) error {
	return attach(cluster.KubectlCommand(ctx, args...))
}

func helm(ctx context.Context, cluster *lab.Cluster, args []string) error {
	cmd, err := cluster.HelmCommand(ctx, args...)
	if err != nil {
		return err
	}
	return attach(cmd)
}

func on(ctx context.Context, cluster *lab.Cluster, args []string) error {
	node, err := findNode(cluster, args[0])
	if err != nil {
		return err
	}
	return passExitCode(node.Stream(ctx, os.Stdin, os.Stdout, os.Stderr, args[1:]...))
}

func reboot(ctx context.Context, cluster *lab.Cluster, args []string) error {
	node, err := findNode(cluster, args[0])
	if err != nil {
		return err
	}
	return node.Reboot(ctx)
}

func importImage(ctx context.Context, cluster *lab.Cluster, args []string) error {
	return cluster.ImportImage(ctx, args[0])
}

func findNode(cluster *lab.Cluster, name string) (*lab.Node, error) {
	if node := cluster.Node(name); node != nil {
		return node, nil
	}
	var names []string
	for _, node := range cluster.Nodes() {
		names = append(names, node.Name())
	}
	return nil, fmt.Errorf("there is no node %q: the cluster has %s", name, strings.Join(names, ", "))
}

func attach(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return passExitCode(cmd.Run())
}

func passExitCode(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exitCode(exit.ExitCode())
	}
	return err
}

func printTool(cmd *cobra.Command, args []string) error {
	fetchers := map[string]func(context.Context) (string, error){
		"etcd": tools.Etcd, "golangci-lint": tools.GolangciLint, "helm": tools.Helm,
		"kubectl": func(ctx context.Context) (string, error) {
			dir, err := tools.Kubernetes(ctx, tools.DefaultKubernetes)
			return filepath.Join(dir, "kubectl"), err
		},
	}
	fetch, ok := fetchers[args[0]]
	if !ok {
		return fmt.Errorf("there is no tool %q: choose from %s", args[0], strings.Join(slices.Sorted(maps.Keys(fetchers)), ", "))
	}
	path, err := fetch(cmd.Context())
	if err == nil {
		fmt.Println(path)
	}
	return err
}
