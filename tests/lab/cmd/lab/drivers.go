package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"rbln-npu-operator/tests/lab"
)

const (
	// The nodes without a driver claim this kernel, because the name of a driver's image contains it.
	kernelLabel   = "feature.node.kubernetes.io/kernel-version.full"
	standInKernel = "6.8.0-lab"

	standInRegistry = "example.com"
)

func driversCommand(clusterName *string) *cobra.Command {
	cmd := &cobra.Command{Use: "drivers VERSION...", Short: "Load stand-ins for the vendor's driver images on every node", Args: cobra.MinimumNArgs(1)}
	broken := cmd.Flags().Bool("broken", false, "make the module fail to load")
	older := cmd.Flags().Bool("older", false, "make images that cannot start over a loaded module")
	cmd.RunE = func(cmd *cobra.Command, versions []string) error {
		cluster, err := lab.Open(*clusterName)
		if err != nil {
			return err
		}
		var releases []lab.DriverRelease
		for _, version := range versions {
			release := standInRelease(version)
			release.Broken, release.KeepsState = *broken, !*older
			releases = append(releases, release)
		}
		if err := cluster.ImportDrivers(cmd.Context(), releases...); err != nil {
			return err
		}
		fmt.Printf(`To run the first of them on the nodes without a driver, give Helm these values:

  --set driver.enabled=true,operator.driverImageCheck=false \
  --set driver.image.registry=%[1]s,driver.smd.image.registry=%[1]s \
  --set-string driver.image.tag=%[2]s
`, standInRegistry, versions[0])
		return nil
	}
	return cmd
}

// standInRelease names a version's images as the chart will ask for them.
func standInRelease(version string) lab.DriverRelease {
	release := lab.DriverRelease{Version: version, SMDImage: standInRegistry + "/rebellions/rbln-smd:" + version}
	for _, family := range []string{"atom", "rebel100"} {
		image := fmt.Sprintf("%s/rebellions/%s/rbln-driver:%s-%s-ubuntu22.04", standInRegistry, family, version, standInKernel)
		release.DriverImages = append(release.DriverImages, image)
	}
	return release
}
