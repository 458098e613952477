package standin

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/sim"
)

// module is the driver's kernel module. It is no error to load one that is loaded, or to unload one that is not.
type module interface {
	ensureLoaded(version string) error
	unload() error
	// hold keeps the module busy until the result is closed.
	hold() (io.Closer, error)
}

func imageModule() module {
	if exists(KernelModuleFile) {
		return realModule{}
	}
	return simulatedModule{}
}

type simulatedModule struct{}

func (simulatedModule) ensureLoaded(version string) error { return sim.EnsureModule("/", version) }
func (simulatedModule) unload() error                     { return sim.RemoveModule("/") }
func (simulatedModule) hold() (io.Closer, error)          { return sim.HoldModule("/") }

// realModule is KernelModuleFile, which has its version built in.
type realModule struct{}

func (realModule) ensureLoaded(string) error {
	code, err := os.ReadFile(KernelModuleFile)
	if err != nil {
		return err
	}
	if err := unix.InitModule(code, ""); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

func (realModule) unload() error {
	if err := unix.DeleteModule("rebellions", unix.O_NONBLOCK); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func (realModule) hold() (io.Closer, error) { return os.Open("/dev/rsd0") }
