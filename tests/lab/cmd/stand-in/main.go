// Command stand-in is rbln-driver, rbln-smd, reboot or systemctl, by the name it runs under. See package standin.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"rbln-npu-operator/tests/lab/internal/standin"
)

func main() {
	name := filepath.Base(os.Args[0])
	if err := standin.Main(name, os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}
