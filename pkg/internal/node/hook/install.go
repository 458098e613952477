package hook

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/rbln"
)

// Installer keeps a copy of the hook on the host, where the container runtime can run it.
// It is safe for concurrent use.
type Installer struct {
	// Source is the program in the agent's image.
	Source string
	// Dirs are host directories, which the agent sees at the same paths. The first that can hold a program gets the
	// copy. There are several because hardened hosts mount /var with noexec, and many other hosts do that to /run.
	Dirs []string

	// mu guards installed, and is held while the copy is written.
	mu        sync.Mutex
	installed string
}

// Path returns the host path of the copy. It makes the copy at the first call, and again if it has gone.
func (i *Installer) Path() (string, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.installed != "" && unix.Access(i.installed, unix.X_OK) == nil {
		return i.installed, nil
	}
	program, err := os.ReadFile(i.Source)
	if err != nil {
		return "", fmt.Errorf("read the container hook; check HOOK_PROGRAM (--hook-program): %w", err)
	}
	var errs []error
	for _, dir := range i.Dirs {
		path := filepath.Join(dir, rbln.Hook)
		if err := install(path, program); err != nil {
			errs = append(errs, err)
			continue
		}
		i.installed = path
		return path, nil
	}
	return "", fmt.Errorf("cannot put the container hook on the host; one of %v must be writable, have free space "+
		"and be mounted without noexec: %w", i.Dirs, errors.Join(errs...))
}

func install(path string, program []byte) error {
	dir := filepath.Dir(path)
	var mount unix.Statfs_t
	if err := unix.Statfs(dir, &mount); err == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("%s is mounted with noexec", dir)
	}
	// A copy that cannot be read is simply written again.
	present, _ := os.ReadFile(path)
	if bytes.Equal(present, program) && unix.Access(path, unix.X_OK) == nil {
		return nil
	}
	// Glob fails only for a malformed pattern.
	leftovers, _ := filepath.Glob(filepath.Join(dir, "."+rbln.Hook+"*"))
	for _, leftover := range leftovers {
		// A crash left this temporary file behind. It does no harm if it cannot be removed.
		_ = os.Remove(leftover)
	}
	// Renaming leaves a hook that is running untouched.
	return renameio.WriteFile(path, program, 0o755, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o755))
}
