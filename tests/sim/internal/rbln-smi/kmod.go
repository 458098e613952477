package main

import (
	"errors"
	"fmt"
	"strings"

	"rbln-npu-operator/tests/sim/internal/kernel"
)

// rmmod words its errors as kmod's does, which never says who uses a module.
func rmmod(k kernel.Kernel, modules []string) error {
	if len(modules) == 0 {
		return errors.New("missing module name")
	}
	for _, name := range modules {
		err := kernel.ErrNotLoaded
		if name == "rebellions" {
			err = k.Unload()
		}
		problem := ""
		switch {
		case err == nil:
			continue
		case errors.Is(err, kernel.ErrNotLoaded):
			problem = "is not currently loaded"
		case errors.Is(err, kernel.ErrInUse):
			problem = "is in use"
		default:
			return err
		}
		return fmt.Errorf("Module %s %s", name, problem) //nolint:staticcheck // kmod's wording
	}
	return nil
}

// modprobe loads only vfio-pci: a host's own rebellions module is loaded at boot.
func modprobe(k kernel.Kernel, args []string) error {
	if len(args) > 0 && args[0] == "-r" {
		return rmmod(k, args[1:])
	}
	if len(args) != 1 || args[0] != "vfio-pci" && args[0] != "vfio_pci" || k.Change((*kernel.State).LoadVFIO) != nil {
		return fmt.Errorf("Module %s not found", strings.Join(args, " ")) //nolint:staticcheck // kmod's wording
	}
	return nil
}
