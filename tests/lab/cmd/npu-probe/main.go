// Command npu-probe tells what a container sees of its NPUs. See package probe.
package main

import (
	"fmt"
	"os"

	"rbln-npu-operator/tests/lab/probe"
)

func main() {
	if err := probe.Main(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "npu-probe:", err)
		os.Exit(1)
	}
}
