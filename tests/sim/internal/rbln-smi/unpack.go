package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// unpackedName is the name of the copy that a build with Dialect.Unpacks runs.
const unpackedName = "rbln-smi-unpacked"

func mustUnpack(k kernel.Kernel) bool {
	if filepath.Base(os.Args[0]) == unpackedName {
		return false
	}
	state, err := k.Read()
	return err == nil && state.Spec.SMI.Unpacks
}

// runUnpacked runs a copy of this program from TMPDIR, and returns its exit status.
func runUnpacked(args []string) int {
	err := runCopy(args)
	if exit, ran := errors.AsType[*exec.ExitError](err); ran {
		return exit.ExitCode()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error: cannot unpack:", err)
		return 255
	}
	return 0
}

func runCopy(args []string) error {
	program, err := os.ReadFile(self())
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "rbln-smi-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	unpacked := filepath.Join(dir, unpackedName)
	if err := os.WriteFile(unpacked, program, 0o700); err != nil {
		return err
	}
	cmd := exec.Command(unpacked, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
