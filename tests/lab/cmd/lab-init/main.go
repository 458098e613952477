// Command lab-init is the first process of the lab's control plane and of each node.
package main

import (
	"context"
	"fmt"
	"os"

	"rbln-npu-operator/tests/lab/internal/boot"
	"rbln-npu-operator/tests/sim"
)

func main() {
	err := boot.Main(func(root string) error {
		host, err := sim.Open(root)
		if err != nil {
			return err
		}
		return host.Boot()
	}, func() {
		host, err := sim.Open("/")
		if err == nil {
			err = host.ServeBinding(context.Background())
		}
		fmt.Fprintln(os.Stderr, "lab-init: the node's NPUs can no longer be rebound:", err)
	})
	fmt.Fprintln(os.Stderr, "lab-init:", err)
	os.Exit(1)
}
