package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
	"rbln-npu-operator/tests/sim"
)

func upCommand(name *string) *cobra.Command {
	cmd := &cobra.Command{Use: "up", Short: "Start a cluster", Args: cobra.NoArgs}
	flags := cmd.Flags()
	kubernetes := flags.String("kubernetes", tools.DefaultKubernetes, "the Kubernetes release")
	servers := flags.StringSlice("nodes", []string{"ca25", "cr13"}, "each node's NPUs: ca22, ca25, cr13 or none; ca25:no-driver starts without a kernel driver")
	gates := flags.StringToString("feature-gates", nil, "feature gates for every component, as NAME=true,...")
	apis := flags.StringToString("runtime-config", nil, "APIs to turn on or off, as GROUP/VERSION=true,...")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config := lab.Config{Name: *name, Kubernetes: *kubernetes, Progress: os.Stderr}
		if config.Nodes, err = nodesWith(*servers...); err != nil {
			return err
		}
		if config.FeatureGates, err = parseSwitches(*gates); err != nil {
			return fmt.Errorf("--feature-gates: %w", err)
		}
		if config.RuntimeConfig, err = parseSwitches(*apis); err != nil {
			return fmt.Errorf("--runtime-config: %w", err)
		}
		cluster, err := lab.Up(cmd.Context(), config)
		if err != nil {
			return err
		}
		printHowToUse(cluster, lab.CommandLine(*name, "down"))
		return nil
	}
	return cmd
}

func nodesWith(servers ...string) ([]lab.NodeConfig, error) {
	nodes := make([]lab.NodeConfig, len(servers))
	for i, server := range servers {
		model, noDriver := strings.CutSuffix(strings.ToLower(strings.TrimSpace(server)), ":no-driver")
		switch model {
		case "ca22":
			nodes[i].Hardware = new(sim.CA22x8())
		case "ca25":
			nodes[i].Hardware = new(sim.CA25x8())
		case "cr13":
			nodes[i].Hardware = new(sim.CR13x4())
		case "none":
		default:
			return nil, fmt.Errorf("--nodes: %q is not ca22, ca25, cr13 or none, with or without :no-driver", server)
		}
		if noDriver && nodes[i].Hardware == nil {
			return nil, fmt.Errorf("--nodes: %q has no NPUs, so leave out :no-driver", server)
		}
		if noDriver {
			nodes[i].Hardware.Driver = sim.DriverNone
			nodes[i].Labels = map[string]string{kernelLabel: standInKernel}
		}
	}
	return nodes, nil
}

func parseSwitches(texts map[string]string) (map[string]bool, error) {
	values := map[string]bool{}
	for key, text := range texts {
		value, err := strconv.ParseBool(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s must be true or false, not %q", key, text)
		}
		values[strings.TrimSpace(key)] = value
	}
	return values, nil
}

func printHowToUse(cluster *lab.Cluster, down string) {
	kubectl := cluster.KubectlCommand(context.Background()).Path
	fmt.Printf("\nThe cluster stays up until `%s`. To use it, as root:\n\n", down)
	fmt.Printf("  export KUBECONFIG=%s\n  %s get nodes\n\n", cluster.Kubeconfig(), kubectl)
	fmt.Println("Any other kubectl, and any user with a copy of that kubeconfig, will do too.")
}
