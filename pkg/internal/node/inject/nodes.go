package inject

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/pkg/internal/npu"
)

// nodeMode lets any user of a container open its devices. The runtime copies the mode and owner of the
// node that it is given, and the host's own nodes may be for root alone.
const nodeMode = unix.S_IFCHR | 0o666

// makeNodes makes these device nodes the only files in dir. Only root can enter dir, so the nodes give
// the host's other users no access.
func makeNodes(dir string, nodes map[string]npu.DeviceNode) (changed bool, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return false, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, wanted := nodes[path]; !wanted {
			if err := os.Remove(path); err != nil {
				return false, err
			}
		}
	}
	for path, node := range nodes {
		number := unix.Mkdev(node.Major, node.Minor)
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil && stat.Mode == nodeMode && stat.Rdev == number {
			continue
		}
		if err := replaceNode(path, number); err != nil {
			return changed, fmt.Errorf("make the device node %s: %w", path, err)
		}
		changed = true
	}
	return changed, nil
}

func replaceNode(path string, number uint64) error {
	dir := filepath.Dir(path)
	if err := os.Chmod(dir, 0o700); err != nil {
		return err
	}
	// The next makeNodes removes this name if a crash leaves it.
	temporary := filepath.Join(dir, ".new")
	if err := unix.Mknod(temporary, nodeMode, int(number)); err != nil {
		return err
	}
	if err := os.Chmod(temporary, nodeMode&os.ModePerm); err != nil { // Mknod has applied the umask
		return err
	}
	return os.Rename(temporary, path)
}
