// Command rbln-hook is the check that the container runtime runs before it starts a container with a claim.
package main

import (
	"os"

	"rbln-npu-operator/pkg/cli/hook"
)

func main() {
	os.Exit(hook.Main())
}
