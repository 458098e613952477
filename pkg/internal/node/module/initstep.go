package module

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/ledger"
	"rbln-npu-operator/pkg/internal/node/usage"
	"rbln-npu-operator/pkg/internal/rbln"
)

// maxStackedMounts bounds the loop that unmounts the driver root, in case something keeps mounting it again.
const maxStackedMounts = 10_000

// Step is the init step of a driver or RSMD pod.
type Step struct {
	Module
	Driver Driver
	// Mounted is a prefix for the host paths below /run/rbln. It is empty in a pod, which mounts them at the same
	// paths.
	Mounted  string
	Interval time.Duration
}

// Clear returns once the node is ready for the driver's container. It waits rather than fails, since
// a crash loop's back-off would only delay the upgrade.
func (s Step) Clear(ctx context.Context) error {
	// If the file cannot be removed, the agent ignores it after waitingMaxAge.
	defer func() { _ = host.RemoveFile(s.path(waitingFile)) }()
	var lastReason string
	return wait.PollUntilContextCancel(ctx, s.Interval, true, func(ctx context.Context) (bool, error) {
		blocker := s.tryClear(ctx)
		if blocker == nil {
			return true, nil
		}
		if blocker.Error() != lastReason {
			lastReason = blocker.Error()
			klog.FromContext(ctx).Info("Waiting", "reason", lastReason)
		}
		// The file only lets the agent show the reason in the node's status, and the log has the reason too.
		_ = s.write(waitingFile, []byte(lastReason))
		return false, nil
	})
}

// tryClear makes one attempt to prepare the node for the driver's container, and returns what stands in the way.
func (s Step) tryClear(ctx context.Context) error {
	unlock, err := s.lock()
	if err != nil {
		return err
	}
	defer unlock()
	state := s.State()
	switch {
	case state.Source == v1alpha1.DriverFromHost:
		return errors.New("the host has a driver of its own, which is left alone: " +
			"uninstall it, with its rbln-smi, to use this one")
	case state.Source == v1alpha1.DriverFromContainer && s.canStartOver(state):
		// The image that loaded the module may have had another operator's digest for the same driver.
		if err := host.WriteFile(s.stateFile(), []byte(s.Driver.ID), 0o644); err != nil {
			return err
		}
	case state.Source == v1alpha1.DriverFromContainer:
		if err := s.unloadIfPermitted(ctx, state); err != nil {
			return err
		}
		fallthrough
	default:
		if err := host.RemoveFile(s.stateFile()); err != nil {
			return err
		}
	}
	if err := s.removeRoot(); err != nil {
		return err
	}
	data, err := json.Marshal(s.Driver)
	if err != nil {
		return err
	}
	return errors.Join(s.write(loadedFile, data), host.RemoveFile(s.path(reloadFile)))
}

func (s Step) stateFile() string { return filepath.Join(s.Mounted, rbln.DriverStateFile) }

// canStartOver reports whether the image may start while the module stays loaded. Its entry point updates firmware, which
// is not safe over a busy module, so only an image that has left its state file may.
func (s Step) canStartOver(state v1alpha1.NodeDriver) bool {
	content, _ := os.ReadFile(s.stateFile()) // An unreadable file promises nothing.
	digest := strings.TrimSpace(string(content))
	if state.ID == "" {
		// Another operator's pod has its own digest, and nothing says that it has bound this step's drives.
		return s.isLoaded(state) && digest != "" && !s.Driver.RDS
	}
	return s.isLoaded(state) && digest == s.Driver.ID
}

func (s Step) unloadIfPermitted(ctx context.Context, state v1alpha1.NodeDriver) error {
	isOwn := s.isLoaded(state)
	if isOwn && !state.NeedsReload {
		// The controller sees nothing to upgrade, so it must be told to withdraw the node.
		if err := s.write(reloadFile, nil); err != nil {
			return err
		}
	}
	if s.Permitted() != s.Driver.ID || !ledger.IsEmpty(s.RunDir) {
		cause := fmt.Sprintf("another driver (%s) is loaded and", cmp.Or(state.Version, s.moduleVersion(), "unknown version"))
		if isOwn {
			cause = "the driver's image has not said that it can start over a loaded module, so the module"
		}
		return errors.New(cause + " stays until the node is withdrawn and its last holder has gone")
	}
	if err := s.unload(ctx); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Unloaded the kernel module", "version", state.Version)
	return nil
}

func (s Step) moduleVersion() string {
	version, _ := s.Root.Text(host.ModuleDir + "/version")
	return version
}

// isLoaded reports whether the loaded module is this step's driver. A module that another operator's pod loaded has
// no ID, so only its version can be compared.
func (s Step) isLoaded(state v1alpha1.NodeDriver) bool {
	if state.ID != "" {
		return state.ID == s.Driver.ID
	}
	return s.moduleVersion() == s.Driver.Version
}

func (s Step) unload(ctx context.Context) error {
	// Modules that depend on ours must be unloaded with it. Most drivers have none.
	dependents, _ := s.Root.List(host.ModuleDir + "/holders")
	err := s.Root.RunTool(ctx, "rmmod", append(dependents, host.Module)...)
	if errors.Is(err, host.ErrNoTool) {
		err = s.Root.RunTool(ctx, "modprobe", "-r", host.Module)
	}
	if !s.Root.Exists(host.ModuleDir) {
		return nil
	}
	if users := usage.ModuleUsers(ctx, s.Root); len(users) > 0 {
		return fmt.Errorf("the module cannot be unloaded while it is in use by %s", strings.Join(users, ", "))
	}
	return fmt.Errorf("the module cannot be unloaded: %w", cmp.Or(err, errors.New("rmmod left it in place")))
}

// removeRoot unmounts the last driver container's root. That mount outlives its pod and is always busy, and each
// restart of the container stacks another on top, so the unmount is lazy and repeated.
func (s Step) removeRoot() error {
	for _, marker := range []string{rbln.DriverReadyMarker, rbln.DriverMountedMarker, rbln.DriverAdoptedMarker} {
		if err := host.RemoveFile(filepath.Join(s.Mounted, marker)); err != nil {
			return err
		}
	}
	root := filepath.Join(s.Mounted, rbln.ContainerDriverRoot)
	for range maxStackedMounts {
		err := syscall.Unmount(root, syscall.MNT_DETACH)
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENOENT) {
			return os.MkdirAll(root, 0o755) // An older image expects its mount point to exist.
		} else if err != nil {
			return fmt.Errorf("unmount %s: %w", rbln.ContainerDriverRoot, err)
		}
	}
	return fmt.Errorf("%s keeps being mounted again", rbln.ContainerDriverRoot)
}

// Await returns once a driver of this version is ready on the node. A ready driver from the vendor's pod also
// counts, because that pod records no version.
func (s Step) Await(ctx context.Context) error {
	klog.FromContext(ctx).Info("Waiting for the node's driver", "version", s.Driver.Version)
	return wait.PollUntilContextCancel(ctx, s.Interval, true, func(context.Context) (bool, error) {
		_, err := os.Stat(filepath.Join(s.Mounted, rbln.DriverReadyMarker))
		lastLoaded := s.lastLoaded()
		isWanted := lastLoaded.Version == s.Driver.Version || lastLoaded == Driver{}
		return err == nil && isWanted, nil
	})
}
