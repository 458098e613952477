// Command rbln-node is the agent that runs on each NPU node.
package main

import (
	"os"

	"rbln-npu-operator/pkg/cli/node"
)

func main() {
	os.Exit(node.Main())
}
