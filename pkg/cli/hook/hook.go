// Package hook is the command line of rbln-hook.
package hook

import (
	"fmt"
	"os"
	"time"

	"rbln-npu-operator/pkg/internal/node/hook"
	"rbln-npu-operator/pkg/internal/rbln"
)

// Main runs the program and returns its exit status. The runtime passes what it prints on to the pod's status.
func Main() int {
	onHost := hook.Hook{Root: "/", DeviceWait: 5 * time.Second, AgentWait: 30 * time.Second}
	if err := onHost.Run(os.Args, os.Stdin); err != nil {
		fmt.Fprintln(os.Stderr, rbln.HookRefusal+err.Error())
		return 1
	}
	return 0
}
