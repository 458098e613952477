package module

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/rbln"
)

// maxStackedMounts only ends a loop that would otherwise never end.
const maxStackedMounts = 10_000

// Step is the init step of a driver or RSMD pod.
type Step struct {
	Module
	Driver Driver
	// Mounted is put before the host paths below /run/rbln. In a pod it is empty: they are mounted in place.
	Mounted  string
	Interval time.Duration
}

// Clear returns once the node is ready for the driver's container. It waits rather than fails, since
// a crash loop's back-off would only delay the upgrade.
func (s Step) Clear(ctx context.Context) error {
	defer func() { _ = host.RemoveFile(s.path(waitingFile)) }() // it expires anyway
	var said string
	return wait.PollUntilContextCancel(ctx, s.Interval, true, func(ctx context.Context) (bool, error) {
		blocker := s.clear(ctx)
		if blocker == nil {
			return true, nil
		}
		if blocker.Error() != said {
			said = blocker.Error()
			klog.FromContext(ctx).Info("Waiting", "reason", said)
		}
		_ = s.write(waitingFile, []byte(said)) // the log has it too
		return false, nil
	})
}

func (s Step) clear(ctx context.Context) error {
	unlock, err := s.lock()
	if err != nil {
		return err
	}
	defer unlock()
	switch state := s.State(); {
	case state.Source == v1alpha1.DriverFromHost:
		return errors.New("the host has a driver of its own, which is left alone: uninstall it, with its rbln-smi, to use this one")
	case state.Source == v1alpha1.DriverFromContainer && !s.isLoaded(state):
		if s.Permitted() != s.Driver.ID || !ledger.IsEmpty(s.RunDir) {
			return fmt.Errorf("another driver (%s) is loaded and stays until the node is withdrawn and its last holder has gone",
				cmp.Or(state.Version, s.moduleVersion(), "unknown version"))
		}
		if err := s.unload(ctx); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Unloaded the kernel module", "version", state.Version)
	}
	if err := s.removeRoot(); err != nil {
		return err
	}
	data, err := json.Marshal(s.Driver)
	if err != nil {
		return err
	}
	return s.write(loadedFile, data)
}

func (s Step) moduleVersion() string {
	version, _ := s.Root.Text(host.ModuleDir + "/version")
	return version
}

// isLoaded reports whether the loaded module is this driver. One that someone else's pod loaded is
// known only by its version.
func (s Step) isLoaded(state v1alpha1.NodeDriver) bool {
	if state.ID != "" {
		return state.ID == s.Driver.ID
	}
	return s.moduleVersion() == s.Driver.Version
}

func (s Step) unload(ctx context.Context) error {
	dependents, _ := s.Root.List(host.ModuleDir + "/holders") // most drivers have none
	err := s.Root.RunTool(ctx, "rmmod", append(dependents, host.Module)...)
	if errors.Is(err, host.ErrNoTool) {
		err = s.Root.RunTool(ctx, "modprobe", "-r", host.Module)
	}
	if !s.Root.Exists(host.ModuleDir) {
		return nil
	}
	if users := s.users(ctx); len(users) > 0 {
		return fmt.Errorf("the module cannot be unloaded while it is in use by %s", strings.Join(users, ", "))
	}
	return fmt.Errorf("the module cannot be unloaded: %w", cmp.Or(err, errors.New("rmmod left it in place")))
}

// users names what keeps the module busy, from both sources that know. Either may fail.
func (s Step) users(ctx context.Context) []string {
	var names []string
	processes, _ := s.Root.Users()
	for _, process := range processes {
		if process.HasOpen() {
			names = append(names, process.String())
		}
	}
	report, _ := smi.Client{Runner: &host.SMI{Root: s.Root}}.Inventory(ctx)
	for _, context := range report.Contexts {
		names = append(names, context.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// removeRoot takes away the last driver container's root. It outlives its pod, each restart of the
// container stacks another on top, and it is always busy, hence the repeated lazy unmount.
func (s Step) removeRoot() error {
	for _, marker := range []string{rbln.DriverReadyMarker, rbln.DriverMountedMarker, rbln.DriverAdoptedMarker} {
		if err := host.RemoveFile(filepath.Join(s.Mounted, marker)); err != nil {
			return err
		}
	}
	for range maxStackedMounts {
		err := syscall.Unmount(filepath.Join(s.Mounted, rbln.ContainerDriverRoot), syscall.MNT_DETACH)
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENOENT) {
			return nil
		} else if err != nil {
			return fmt.Errorf("unmount %s: %w", rbln.ContainerDriverRoot, err)
		}
	}
	return fmt.Errorf("%s keeps being mounted again", rbln.ContainerDriverRoot)
}

// Await returns once a driver of this version is ready on the node, or one from the vendor's pod, which names no version.
func (s Step) Await(ctx context.Context) error {
	klog.FromContext(ctx).Info("Waiting for the node's driver", "version", s.Driver.Version)
	return wait.PollUntilContextCancel(ctx, s.Interval, true, func(context.Context) (bool, error) {
		_, err := os.Stat(filepath.Join(s.Mounted, rbln.DriverReadyMarker))
		last := s.last()
		return err == nil && (last.Version == s.Driver.Version || last == Driver{}), nil
	})
}
