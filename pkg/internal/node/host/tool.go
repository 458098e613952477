package host

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"time"

	"rbln-npu-operator/pkg/internal/rbln"
)

// toolTimeout allows for a module that takes its time to shut 32 chips down.
const toolTimeout = 5 * time.Minute

var toolDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// ErrNoTool means that neither the host nor a driver container's root has the program.
var ErrNoTool = errors.New("it is not installed on the host")

// RunTool runs one of the host's programs, chrooted into the host's root. If the host lacks the program, RunTool
// looks for it in the driver container's root and runs it there.
func (r Root) RunTool(ctx context.Context, name string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	for _, hostPath := range []string{"/", rbln.ContainerDriverRoot} {
		root, err := r.Path(hostPath)
		if err != nil {
			return err
		}
		for _, dir := range toolDirs {
			if !Root(root).Exists(path.Join(dir, name)) {
				continue
			}
			cmd := exec.CommandContext(ctx, path.Join(dir, name), args...)
			cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{"PATH=" + strings.Join(toolDirs, ":")}, time.Second
			// From a container, systemctl reaches the host's systemd only over the system bus.
			cmd.Env = append(cmd.Env, "SYSTEMD_IGNORE_CHROOT=1", "SYSTEMCTL_FORCE_BUS=1")
			cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %.*s", name, err, maxMessage, strings.TrimSpace(string(output)))
			}
			return nil
		}
	}
	return fmt.Errorf("%s: %w", name, ErrNoTool)
}

// Reboot restarts the host in an orderly way, if it is still in the given boot. The caller must be
// in the host's PID namespace.
func (r Root) Reboot(ctx context.Context, bootID string) error {
	// The kubelet may run the pod again after the reboot, and that run must not reboot the host a second time.
	current, err := r.BootID()
	if err != nil || current != bootID {
		return err
	}
	if err := r.RunTool(ctx, "systemctl", "reboot"); !errors.Is(err, ErrNoTool) {
		return err
	}
	return r.RunTool(ctx, "reboot")
}
