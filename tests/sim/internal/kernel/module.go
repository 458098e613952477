package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Hold keeps the module from being unloaded until the file is closed. It is a lock on the
// module's directory, so it ends with its process and needs only a read-only /sys.
func (k Kernel) Hold() (*os.File, error) { return k.lockModule(syscall.LOCK_SH) }

// Unload unloads the module, unless a process uses a device or holds it.
func (k Kernel) Unload() error {
	dir, err := k.lockModule(syscall.LOCK_EX)
	if err != nil {
		return err
	}
	return errors.Join(k.Change((*State).unload), dir.Close())
}

func (k Kernel) lockModule(how int) (*os.File, error) {
	dir, err := os.Open(filepath.Join(k.Root, moduleDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotLoaded
	} else if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(dir.Fd()), how|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = fmt.Errorf("the module is %w", ErrInUse)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
