// Command kubectl-rbln is the kubectl plugin for Rebellions NPUs.
package main

import (
	"os"

	"rbln-npu-operator/pkg/cli/kubectl"
)

func main() {
	os.Exit(kubectl.Main())
}
