package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/module"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/sim"
)

var oldDriver, newDriver = module.Driver{ID: "old", Version: sim.CA22x8().DriverVersion}, module.Driver{ID: "new", Version: "9.0.0"}

func (r *rig) step(driver module.Driver) module.Step {
	return module.Step{
		Module: module.Module{Root: host.Root(r.host.Root()), RunDir: r.config.RunDir},
		Driver: driver, Mounted: r.host.Root(), Interval: 50 * time.Millisecond,
	}
}

// startDriverPod runs a driver pod's init step, and then the probe that marks its container ready.
// load stands for the container's entrypoint.
func (r *rig) startDriverPod(driver module.Driver, load func() error) (ready func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		if err = r.step(driver).Clear(ctx); err == nil {
			err = errors.Join(load(), r.keepState(driver.ID), r.mark(rbln.DriverMountedMarker), r.mark(rbln.DriverReadyMarker))
		}
	}()
	r.t.Cleanup(func() {
		cancel()
		<-done
	})
	return func() error {
		select {
		case <-done:
			return err
		default:
			return errors.New("the init step is waiting")
		}
	}
}

// keepState writes the state file, as a newer image does.
func (r *rig) keepState(digest string) error {
	return host.WriteFile(filepath.Join(r.host.Root(), rbln.DriverStateFile), []byte(digest+"\n"), 0o644)
}

func (r *rig) mark(marker string) error {
	return os.WriteFile(filepath.Join(r.host.Root(), marker), nil, 0o644)
}

func (r *rig) deleteDriverPod() {
	must(r.t, os.Remove(filepath.Join(r.host.Root(), rbln.DriverReadyMarker)))
}

func (r *rig) setFence(withdrawal, permitted string) {
	r.t.Helper()
	patch := fmt.Appendf(nil, `{"spec":{"withdrawal":%q,"permittedDriver":%q}}`, withdrawal, permitted)
	must(r.t, r.Patch(r.t.Context(), r.object(), client.RawPatch(types.MergePatchType, patch)))
}

func (r *rig) awaitInitWaiting(part string) {
	r.t.Helper()
	r.awaitStatus("an init step that waits for "+part, func(s v1alpha1.RBLNNodeStatus) bool { return strings.Contains(s.Driver.Waiting, part) })
}

func (r *rig) deleteWorkloads() {
	r.t.Helper()
	for _, kind := range []client.Object{&corev1.Pod{}, &claim{}} {
		must(r.t, r.DeleteAllOf(r.t.Context(), kind, client.InNamespace(r.name)))
	}
}

func alreadyLoaded() error { return nil }

// driverRig is a running node whose old driver comes from a container.
func driverRig(t *testing.T, api v1alpha1.API) *rig {
	t.Helper()
	t.Parallel()
	hardware := sim.CA22x8()
	hardware.Driver = sim.DriverContainer
	r := newRig(t, defaultServer, hardware)
	r.setAPI(api)
	r.start()
	must(t, r.keepState("the vendor's digest"))
	eventually(t, r.startDriverPod(oldDriver, alreadyLoaded))
	r.awaitStatus("the old driver, adopted by its version", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.Driver == v1alpha1.NodeDriver{Source: v1alpha1.DriverFromContainer, ID: "old", Version: oldDriver.Version} && s.OS.ID == "ubuntu" && s.OS.VersionID == "22.04"
	})
	r.awaitAvailable(upTo(8)...)
	return r
}

func TestAnotherDriverWaitsForTheFence(t *testing.T) {
	t.Parallel()
	for _, api := range []v1alpha1.API{v1alpha1.APIDRA, v1alpha1.APIDevicePlugin} {
		t.Run(string(api), func(t *testing.T) {
			r := driverRig(t, api)
			h := r.hold(0, 1)
			r.deleteDriverPod()
			ready := r.startDriverPod(newDriver, r.host.LoadModule)
			r.awaitReason(v1alpha1.NodeReady, "DriverPodDown")
			r.awaitInitWaiting("until the node is withdrawn")

			r.setFence("driver upgrade", "new")
			r.awaitReason(v1alpha1.NodeWithdrawn, "Draining")
			r.restart()
			if api == v1alpha1.APIDevicePlugin {
				r.awaitHealthy(resourceName) // registered again, with nothing on offer
			}
			must(t, h.start())
			must(t, h.check())
			if ready() == nil || r.step(newDriver).Permitted() != "" {
				t.Fatal("the module could be unloaded under a holder")
			}

			// With the holder gone, a permit for some other driver is still none for this one.
			r.setFence("driver upgrade", "other")
			h.end()
			r.deleteWorkloads()
			r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
			r.awaitReason(v1alpha1.NodeValidated, "DriverChanging")
			wantError(t, r.newHolder(2).start(), "driver is being replaced")
			r.restart()
			r.awaitReason(v1alpha1.NodeWithdrawn, "Draining") // for the pod that was just refused
			r.deleteWorkloads()
			r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
			r.awaitReason(v1alpha1.NodeValidated, "DriverChanging")
			if ready() == nil {
				t.Fatal("the module was unloaded for a driver that is not permitted")
			}

			must(t, r.host.StartProcess(r.address(7), 4242))
			r.setFence("driver upgrade", "new")
			r.awaitInitWaiting("in use by process 4242")
			must(t, r.host.StopProcess(4242))
			eventually(t, ready)
			r.awaitReason(v1alpha1.NodeValidated, "Passed")
			if s := r.object().Status; s.Driver.ID != "new" || s.Healthy != 8 || s.Free != 0 {
				t.Errorf("status = %+v, want the new driver, validated and still withdrawn", s)
			}
			r.setFence("", "")
			r.awaitAvailable(upTo(8)...)
			r.hold(0)
		})
	}
}

func TestWithdrawalNamesAdminAccessAndOtherUsers(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	monitor := r.claimOf(request{name: "all", chips: []int{0}, admin: true})
	r.prepare(monitor)
	must(t, errors.Join(r.host.CreateGroup(9, r.addresses(3, 4)...), r.host.StartProcess(r.address(4), 4242)))
	r.awaitOffered(allBut(3, 4)...)
	r.setFence("driver upgrade", "new")
	if message := r.awaitReason(v1alpha1.NodeWithdrawn, "Draining"); !strings.Contains(message, monitor.Name) || !strings.Contains(message, "process 4242") {
		t.Errorf("message = %q", message)
	}
	r.setFence("", "")
	r.awaitOffered(allBut(3, 4)...)
}

// Such a claim has no ledger record, so only the API server tells of it.
func TestNoEarlyPermitWhileAClaimAwaitsItsPrepare(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	allocated := r.claim(0)
	r.setFence("driver upgrade", "new")
	r.awaitStatus("a wait for the claim", func(s v1alpha1.RBLNNodeStatus) bool {
		withdrawn := meta.FindStatusCondition(s.Conditions, v1alpha1.NodeWithdrawn)
		return withdrawn != nil && strings.Contains(withdrawn.Message, allocated.Name)
	})
	if permit := r.step(newDriver).Permitted(); permit != "" {
		t.Errorf("the driver %q may unload the module", permit)
	}
}

func TestNoPermitOverAHostDriver(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	r.setFence("driver upgrade", "new")
	r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
	if permit := r.step(newDriver).Permitted(); permit != "" {
		t.Errorf("the driver %q may unload the host's module", permit)
	}
}

func TestSameDriverRestartsUnderAHolder(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	h := r.hold(0, 1)
	before, err := h.see()
	must(t, err)
	r.deleteDriverPod()
	r.awaitOffered(0, 1)
	must(t, h.check())

	// The old container had restarted twice.
	root := filepath.Join(r.host.Root(), rbln.ContainerDriverRoot)
	for range 3 {
		must(t, syscall.Mount(root, root, "", syscall.MS_BIND|syscall.MS_REC, ""))
	}
	eventually(t, r.startDriverPod(oldDriver, alreadyLoaded))
	if err := syscall.Unmount(root, syscall.MNT_DETACH); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("a root was still mounted (%v)", err)
	}
	r.awaitOffered(upTo(8)...)
	eventually(t, h.check)
	if after, _ := h.see(); after.groupNumber != before.groupNumber {
		t.Errorf("the group moved from %s to %s", before.groupNumber, after.groupNumber)
	}
}

func TestOlderImageIsNotStartedOverItsModule(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	h, loads := r.hold(0, 1), r.host.ModuleLoads()
	must(t, os.Remove(filepath.Join(r.host.Root(), rbln.DriverStateFile)))
	r.deleteDriverPod()
	ready := r.startDriverPod(oldDriver, r.host.LoadModule)
	r.awaitInitWaiting("has not said that it can start over a loaded module")
	r.awaitStatus("a request for a reload", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.NeedsReload })
	r.setFence("driver upgrade", "old")
	r.awaitReason(v1alpha1.NodeWithdrawn, "Draining")
	must(t, h.check())
	if ready() == nil {
		t.Fatal("the image could start under a holder")
	}
	h.end()
	r.deleteWorkloads()
	eventually(t, ready)
	r.awaitStatus("the reloaded driver", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.ID == "old" && !s.Driver.NeedsReload })
	if got := r.host.ModuleLoads(); got != loads+1 {
		t.Errorf("the module has been loaded %d times, want %d", got, loads+1)
	}
}

func TestPackedSMIGetsATmpOfItsOwn(t *testing.T) {
	t.Parallel()
	hardware := sim.CA22x8()
	hardware.SMI.Unpacks = true
	r := newRig(t, defaultServer, hardware)
	tmp := filepath.Join(r.host.Root(), "tmp")
	must(t, os.MkdirAll(tmp, 0o755))
	must(t, syscall.Mount("tmpfs", tmp, "tmpfs", syscall.MS_RDONLY|syscall.MS_NOEXEC, ""))
	r.start()
	r.awaitOffered(upTo(8)...)
	r.hold(0, 1)
	must(t, syscall.Unmount(tmp, syscall.MNT_DETACH))
	if err := syscall.Unmount(tmp, syscall.MNT_DETACH); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("the agent has left a mount at the host's /tmp (%v)", err)
	}
}

func TestNoModuleNeedsNoPermit(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	h := r.hold(0) // still terminating when the node reboots
	r.deleteDriverPod()
	must(t, r.host.UnloadModule())
	eventually(t, r.startDriverPod(newDriver, r.host.LoadModule))
	h.end()
	r.awaitClean()
	r.awaitOffered(upTo(8)...)
}

func TestHostDriverIsLeftAlone(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	r.setFence("driver upgrade", "new")
	ready := r.startDriverPod(newDriver, alreadyLoaded)
	r.awaitReason(v1alpha1.NodeWithdrawn, "Withdrawn")
	r.awaitInitWaiting("a driver of its own")
	if s := r.object().Status; ready() == nil || s.Driver.Source != v1alpha1.DriverFromHost || len(r.host.Devices()) != 8 {
		t.Errorf("status = %+v", s)
	}
}

func TestHostDriverTakesOverFromADriverPod(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	r.deleteDriverPod()
	r.awaitReason(v1alpha1.NodeReady, "DriverPodDown")
	must(t, os.MkdirAll(r.host.Root()+"/usr/bin", 0o755))
	must(t, os.Link(r.host.Root()+sim.DriverRoot+"/usr/bin/rbln-smi", r.host.Root()+"/usr/bin/rbln-smi"))
	r.awaitStatus("the host's driver", func(s v1alpha1.RBLNNodeStatus) bool { return s.Driver.Source == v1alpha1.DriverFromHost })
	r.awaitReason(v1alpha1.NodeReady, "LibrariesMissing") // so the old root is no longer used
}

func TestHostModuleWithoutItsToolsIsLeftAlone(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	release, err := host.Root(r.host.Root()).Text("/proc/sys/kernel/osrelease")
	must(t, err)
	modules := filepath.Join(r.host.Root(), "lib/modules", release)
	must(t, errors.Join(os.MkdirAll(modules, 0o755), os.WriteFile(modules+"/modules.dep", []byte("updates/dkms/rebellions.ko.zst:\n"), 0o644)))
	must(t, errors.Join(os.Remove(r.host.Root()+"/usr/bin/rbln-smi"), os.Remove(r.host.Root()+"/usr/bin/rbln-stat")))
	r.awaitReason(v1alpha1.NodeReady, "DriverMissing")
	if source := r.object().Status.Driver.Source; source != v1alpha1.DriverFromHost {
		t.Errorf("source = %s", source)
	}
}

func TestRSMDWaitsForItsOwnVersion(t *testing.T) {
	r := driverRig(t, v1alpha1.APIDRA)
	started := func(driver module.Driver) bool {
		ctx, cancel := context.WithCancel(t.Context())
		cancel() // only the first look
		return r.step(driver).Await(ctx) == nil
	}
	if !started(oldDriver) || started(newDriver) {
		t.Error("RSMD should start at the loaded version, and only at that")
	}
	r.deleteDriverPod()
	if started(oldDriver) {
		t.Error("RSMD started with no driver pod, and would keep the module busy")
	}
}
