// Command rbln-smi is the simulated vendor tool, and under those names rmmod and modprobe.
// It acts on the simulated kernel of its root directory.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"rbln-npu-operator/tests/sim/internal/kernel"
	"rbln-npu-operator/tests/sim/internal/smi"
)

// udev is the name under which this program outlives a command to create a lagging node.
const udev = "npu-sim-udev"

var version = smi.VersionPlaceholder

func main() {
	k := kernel.Kernel{Root: "/"}
	switch filepath.Base(os.Args[0]) {
	case udev:
		delay, _ := time.ParseDuration(os.Args[1])
		time.Sleep(delay)
		_, _ = k.Read() // fails only if the machine has gone meanwhile
	case "rmmod":
		if err := rmmod(k, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, "rmmod: ERROR:", err)
			os.Exit(1)
		}
	case "modprobe":
		if err := modprobe(k, os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, "modprobe: FATAL:", err)
			os.Exit(1)
		}
	case "rblnBandwidthLatencyTest":
		fmt.Println("rblnBandwidthLatencyTest: simulated NPUs move no data")
	default:
		if mustUnpack(k) {
			os.Exit(runUnpacked(os.Args[1:]))
		}
		cmd := smi.Command{Kernel: k, Version: strings.TrimSpace(version), Stdout: os.Stdout, Stderr: os.Stderr, Later: later}
		os.Exit(cmd.Run(context.Background(), os.Args[1:]))
	}
}

// self returns the path of this program.
func self() string {
	path, err := os.Executable()
	if err != nil {
		return "/usr/bin/rbln-smi" // a chroot may have no /proc
	}
	return path
}

func later(delay time.Duration) error {
	// The child must not hold our caller's pipes, and /dev/null may not be usable.
	null, err := os.Open("/")
	if err != nil {
		return err
	}
	_, err = os.StartProcess(self(), []string{udev, delay.String()}, &os.ProcAttr{
		Files: []*os.File{null, null, null},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	return errors.Join(err, null.Close())
}
