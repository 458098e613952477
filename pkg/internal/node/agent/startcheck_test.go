package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/tests/sim"
)

func TestStartCheckNeedsNoAgent(t *testing.T) {
	t.Parallel()
	for reason, harm := range map[string]func(r *rig) error{
		"the driver reports a fault": func(r *rig) error { return r.host.SetStatus(r.address(1), sim.Fault) },
		"it is being reset":          func(r *rig) error { return r.host.SetStatus(r.address(1), sim.Busy) },
		"its status cannot be read":  func(r *rig) error { return r.host.FailReads(r.address(1)) },
		"it has left the PCI bus":    func(r *rig) error { return r.host.Remove(r.address(1)) },
		"has gone or leads":          func(r *rig) error { return r.host.Unbind(r.address(1)) },
		"has been unbound":           func(r *rig) error { return r.host.Rename(r.address(1), 5) },
		"has been destroyed":         func(r *rig) error { return r.host.DestroyGroup(1) },
		"it does not answer": func(r *rig) error {
			r.t.Cleanup(func() { must(r.t, r.host.RestoreReads(r.address(1))) })
			return r.host.HangReads(r.address(1))
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := readyRig(t, sim.CA22x8())
			harmed, bystander := r.hold(0, 1), r.hold(2)
			r.stop()
			must(t, harmed.check())
			must(t, harm(r))
			wantError(t, harmed.check(), reason)
			must(t, bystander.check())
		})
	}
}

func TestStartCheckKnowsAFaultThatOnlySMIShows(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.OmitAttributes = []string{"status"}
	r := readyRig(t, hardware)
	h := r.hold(0)
	must(t, r.host.SetStatus(r.address(0), sim.Fault))
	eventually(t, func() error {
		if err := h.check(); err == nil || !strings.Contains(err.Error(), "rbln-smi reports the status") {
			return fmt.Errorf("a start gives %w", err)
		}
		return nil
	})
}

// The runtime reads the CDI spec when it creates a container, and runs the hook when it starts it.
func TestContainerThatWasCreatedBeforeAReloadDoesNotStart(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	devices := r.prepare(r.claim(0, 1))
	created, err := r.create("", "", devices)
	must(t, err)
	must(t, errors.Join(r.host.UnloadModule(), r.host.LoadModule()))
	r.awaitExactly(devices, 0, 1)
	wantError(t, created.Start(), "other device numbers")
}

func TestMonitorStartsBesideADeadChip(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	monitor := r.prepare(r.claimOf(request{name: "all", chips: []int{0, 1}, admin: true}))
	must(t, r.host.SetStatus(r.address(1), sim.Fault))
	must(t, r.check(monitor, []int{0, 1}, nil))
}

func TestHookRefusesWhatWouldGiveTheHostsGroup(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	devices := r.prepare(r.claim(0))
	for reason, change := range map[string]func(*oci.Spec){
		"mounts a volume at /dev,": func(s *oci.Spec) { s.Mounts = append(s.Mounts, oci.Mount{Destination: "/dev/", Type: "bind"}) },
		"mounts a volume at /dev/rsd0": func(s *oci.Spec) {
			s.Mounts = append(s.Mounts, oci.Mount{Destination: "/dev/rsd0", Options: []string{"rbind"}})
		},
		"hostUsers: false": func(s *oci.Spec) { s.Linux.Namespaces = []oci.LinuxNamespace{{Type: oci.UserNamespace}} },
	} {
		created, err := r.create("", "", devices)
		must(t, err)
		change(created.Spec)
		wantError(t, created.Start(), reason)
	}
}

func TestDevicePluginRefusesWhatWouldGiveTheHostsGroup(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	for reason, change := range map[string]func(*corev1.PodSpec){
		"mounts a volume at /dev": func(s *corev1.PodSpec) { s.Containers[0].VolumeMounts[0].MountPath = "/dev/" },
		"hostUsers: false":        func(s *corev1.PodSpec) { s.HostUsers = new(false) },
		"":                        func(*corev1.PodSpec) {},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: r.name, GenerateName: "pod"},
			Spec: corev1.PodSpec{
				NodeName: r.name, Volumes: []corev1.Volume{{Name: "v"}},
				Containers: []corev1.Container{{Name: "c0", Image: "none", VolumeMounts: []corev1.VolumeMount{{Name: "v", MountPath: "/dev/shm"}}}},
			},
		}
		change(&pod.Spec)
		must(t, r.Create(t.Context(), pod))
		r.checkpoint(r.booking(pod, r.deviceNames(0), r.allocate(0).ContainerAllocateResponse))
		if reason == "" {
			must(t, r.preStart(0))
		} else {
			wantError(t, r.preStart(0), reason)
		}
	}
}

func TestDevicePluginExplainsWhatCRIORefuses(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	for _, test := range []struct {
		runtime, privileged string
		refused             bool
	}{
		{"cri-o://1.34.0", "c0", true},
		{"cri-o://1.34.0", "without-npus", false},
		{"containerd://2.2.0", "c0", false},
	} {
		r.setRuntime(test.runtime)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.name, GenerateName: "pod"}, Spec: corev1.PodSpec{NodeName: r.name}}
		for _, name := range []string{"c0", "without-npus"} {
			security := &corev1.SecurityContext{Privileged: new(name == test.privileged)}
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: "none", SecurityContext: security})
		}
		must(t, r.Create(t.Context(), pod))
		r.checkpoint(r.booking(pod, r.deviceNames(0), r.allocate(0).ContainerAllocateResponse))
		if test.refused {
			wantError(t, r.preStart(0), "CRI-O", "/dev/rbln0", "remove privileged: true")
		} else {
			must(t, r.preStart(0))
		}
	}
}

func TestHookGoesWhereItCanRun(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	for _, dir := range []string{r.config.StateDir, r.config.RunDir} {
		must(t, os.Mkdir(dir, 0o755))
		must(t, syscall.Mount("tmpfs", dir, "tmpfs", syscall.MS_NOEXEC, ""))
		t.Cleanup(func() { must(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	}
	r.start()
	r.awaitWorkload(forContainers, "CDIUnavailable", "noexec")
	r.awaitOffered()

	must(t, syscall.Mount("", r.config.RunDir, "", syscall.MS_REMOUNT, ""))
	r.awaitOffered(upTo(8)...)
	h := r.hold(0)
	must(t, os.Remove(filepath.Join(r.config.RunDir, "rbln-hook")))
	eventually(t, h.check)
}

// The rig's containers cannot be killed, so these stand for ones that are stuck in the driver.
func TestChipThatAContainerCanReachGoesToNobodyElse(t *testing.T) {
	t.Parallel()
	for _, agent := range []string{"running", "down"} {
		t.Run(agent, func(t *testing.T) {
			inBothAPIs(t, nil, func(t *testing.T, r *rig) {
				p, q := r.hold(1), r.hold(2, 3)
				if !r.usesDRA() {
					r.checkpoint(p.booking, q.booking)
				}
				exit := q.run()
				if agent == "down" {
					r.stop()
				}
				must(t, errors.Join(r.host.Unbind(r.address(1)), r.host.Unbind(r.address(3)), r.host.Bind(r.address(3)), r.host.Bind(r.address(1))))
				if agent == "down" {
					r.start()
				}
				r.awaitStatus("the failure to stop the container", func(s v1alpha1.RBLNNodeStatus) bool {
					degraded := meta.FindStatusCondition(s.Conditions, v1alpha1.NodeDegraded)
					return strings.Contains(degraded.Message, "its device nodes now lead to "+r.deviceName(1))
				})
				p.end()
				r.deletePod(p.pod)
				r.awaitAvailable(allBut(1)...)
				next := r.newHolder(1)
				wantError(t, next.start(), "in use by", "trainer")

				exit()
				r.awaitAvailable(upTo(8)...)
				must(t, next.start())
				must(t, next.check())
				eventually(t, q.check)
			})
		})
	}
}

func TestBusyVendorLockStopsNoHolder(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(0, 1)
		r.stop()
		root := host.Root(r.host.Root())
		file, err := root.Path(rsd.VendorLock)
		must(t, errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755)))
		unlock, _, err := rsd.Lock(t.Context(), root, r.config.Timeouts.DeviceReady)
		must(t, err)
		defer unlock()
		r.restart()
		if message := r.awaitReason(v1alpha1.NodeDegraded, "RepairPending"); !strings.Contains(message, rsd.VendorLock) {
			t.Errorf("message = %q", message)
		}
		must(t, h.check())
	})
}

func TestPodIsToldWhyNoContainerCanStart(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	h := r.hold(0)
	must(t, r.host.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Fail}}))
	must(t, r.host.DestroyGroup(1))
	// A repair that has read the groups just before may first report the missing node.
	r.awaitEventWith(h.pod, "NPUUnavailable", "rbln-smi group -c")
}

// rebind unbinds and binds a chip that still has the name it booted with.
func (r *rig) rebind(chip int) {
	r.t.Helper()
	// The kernel never uses an inode number twice in sysfs. This keeps the test's file system from doing so.
	entry, err := os.Open(fmt.Sprintf("%s/sys/class/rebellions/rbln%d", r.host.Root(), chip))
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, entry.Close()) })
	must(r.t, errors.Join(r.host.Unbind(r.address(chip)), r.host.Bind(r.address(chip))))
}

// A chip that is bound anew may get its name and number back, but it has left its group.
func TestHookSeesARebindThatKeepsTheNumbers(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	h := r.hold(0, 1)
	r.stop()
	r.rebind(1)
	wantError(t, h.check(), "has been unbound")
}

func TestRebindWhileTheAgentIsDownIsSeenWithoutSMI(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	h := r.hold(0, 1)
	r.stop()
	r.rebind(1)
	must(t, r.host.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: sim.Fail}}))
	r.restart()
	r.awaitReason(v1alpha1.NodeDegraded, "RepairPending")
	if _, err := h.see(); err == nil {
		t.Error("a container started in a group that lacks one of its chips")
	}
	must(t, r.host.SetFaults(sim.Faults{}))
	eventually(t, h.check)
}

// The rig's containers cannot be killed, so this one stands for a container that is stuck in the driver.
func TestNewGroupDoesNotGetTheNumberThatAContainerStillHas(t *testing.T) {
	hardware := sim.CA22x8()
	hardware.ReuseNumbers = true
	r := readyRig(t, hardware)
	stuck := r.hold(0)
	itsGroup, _ := r.host.GroupNumber(1)
	defer stuck.run()()
	must(t, r.host.Remove(r.address(0))) // Its group ends with its only chip.
	r.awaitAvailable(allBut(0)...)
	stuck.end()

	must(t, r.hold(1).check())
	if id, revived := r.host.GroupOf(itsGroup); revived {
		t.Errorf("the container's /dev/rsd0 now leads to group %d, which has %v", id, r.host.Groups()[id])
	}
}
