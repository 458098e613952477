package main

import (
	"errors"
	"fmt"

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
