// Command rbln-controller runs the cluster-wide half of the NPU operator.
package main

import (
	"os"

	"rbln-npu-operator/pkg/cli/controller"
)

func main() {
	os.Exit(controller.Main())
}
