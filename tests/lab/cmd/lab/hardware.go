package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/sim"
)

// hardwareCommands returns the commands that change a node's simulated NPUs.
func hardwareCommands(clusterName *string) []*cobra.Command {
	return []*cobra.Command{
		{
			Use: "fault NODE CHIP", Short: "Give a chip a lasting fault", Args: cobra.ExactArgs(2),
			RunE: onChip(clusterName, func(host *sim.Host, address string) error { return host.SetStatus(address, sim.Fault) }),
		},
		{
			Use: "unplug NODE CHIP", Short: "Take a chip off the PCI bus", Args: cobra.ExactArgs(2),
			RunE: onChip(clusterName, (*sim.Host).Remove),
		},
		{
			Use: "heal NODE", Short: "End a node's faults, and plug its chips back in", Args: cobra.ExactArgs(1),
			RunE: func(_ *cobra.Command, args []string) error {
				host, err := openHardware(*clusterName, args[0])
				if err != nil {
					return err
				}
				return heal(host)
			},
		},
		loadCommand(clusterName),
	}
}

func loadCommand(clusterName *string) *cobra.Command {
	cmd := &cobra.Command{Use: "load NODE CHIP", Short: "Set what a chip's sensors say", Args: cobra.ExactArgs(2)}
	var readings sim.Readings
	memory := resource.QuantityValue{Quantity: resource.MustParse("12Gi")}
	cmd.Flags().Float64Var(&readings.Utilization, "utilization", 90, "how busy the chip is, in percent")
	cmd.Flags().Float64Var(&readings.Celsius, "celsius", 70, "the chip's temperature")
	cmd.Flags().Float64Var(&readings.Watts, "watts", 120, "the card's power")
	cmd.Flags().Var(&memory, "memory", "the chip's memory in use")
	cmd.RunE = onChip(clusterName, func(host *sim.Host, address string) error {
		readings.MemoryUsed = memory.Value()
		return host.SetReadings(address, readings)
	})
	return cmd
}

// onChip runs change on the chip that the arguments NODE and CHIP name.
func onChip(clusterName *string, change func(host *sim.Host, address string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		host, err := openHardware(*clusterName, args[0])
		if err != nil {
			return err
		}
		address, err := findChip(host, args[1])
		if err != nil {
			return err
		}
		return change(host, address)
	}
}

func openHardware(clusterName, nodeName string) (*sim.Host, error) {
	cluster, err := lab.Open(clusterName)
	if err != nil {
		return nil, err
	}
	node, err := findNode(cluster, nodeName)
	if err != nil {
		return nil, err
	}
	if !node.HasNPUs() {
		return nil, fmt.Errorf("node %s has no NPUs", nodeName)
	}
	return node.Hardware()
}

// findChip returns the PCI address of a chip, given that address or the driver's name for it.
func findChip(host *sim.Host, chip string) (string, error) {
	var names []string
	for _, device := range host.Devices() {
		if strings.EqualFold(chip, device.Name) || strings.EqualFold(chip, device.Address) {
			return device.Address, nil
		}
		names = append(names, device.Name)
	}
	if len(names) == 0 {
		return "", fmt.Errorf("there is no chip %q: no chip of the node is bound to a driver", chip)
	}
	return "", fmt.Errorf("there is no chip %q: give a PCI address, or one of %s", chip, strings.Join(names, ", "))
}

func heal(host *sim.Host) error {
	for _, address := range host.Removed() {
		if err := host.Return(address); err != nil {
			return err
		}
	}
	working := func(device sim.Device) bool { return device.Status != sim.Fault }
	for _, device := range slices.DeleteFunc(host.Devices(), working) {
		if err := host.SetStatus(device.Address, sim.Ready); err != nil {
			return err
		}
	}
	return nil
}
