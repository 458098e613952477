package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/tests/sim"
)

func TestRestartTouchesNoGroup(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(1, 2)
		h.run()
		must(t, r.host.ResetCalls())
		for _, lost := range []string{"", r.config.RunDir + "/groups.json"} {
			r.stop()
			must(t, os.RemoveAll(lost))
			r.restart()
			r.awaitAvailable(upTo(8)...)
			r.hold(5).end() // waits for its turn behind the first repair
			must(t, h.check())
		}
		if changes := r.groupChanges(); slices.ContainsFunc(changes, func(c string) bool { return strings.Contains(c, "-c 1 ") || c == "group -d 1" }) {
			t.Errorf("the holder's group was changed: %v", changes)
		}
	})
}

func TestReboot(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		kept, ended := r.hold(1, 2), r.hold(3)
		r.reboot()
		r.awaitAvailable(upTo(8)...)
		ended.end()
		must(t, kept.start())
		must(t, kept.check())
		kept.end()
		r.awaitClean()
	})
}

func TestEachBootsAnswerHasItsOwnIDsAndAllResolve(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claim(1, 2)
	remembered := r.prepare(c) // as in the kubelet's checkpoint
	for range 2 {
		r.reboot()
		answer := r.prepare(c)
		if again := r.prepare(c); again[0].CdiDeviceIds[0] != answer[0].CdiDeviceIds[0] {
			t.Errorf("in one boot, the IDs %v and then %v", answer[0].CdiDeviceIds, again[0].CdiDeviceIds)
		}
		remembered = append(remembered, answer...)
	}
	ids := map[string]bool{}
	for _, device := range remembered {
		ids[device.CdiDeviceIds[0]] = true
	}
	if len(ids) != 6 {
		t.Errorf("first CDI IDs = %v; one that repeats makes the pod's status invalid", ids)
	}
	r.wantExactly(remembered, 1, 2)
}

func TestLostSpecsAndLinksAreRestoredUnasked(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(1, 2)
		lose := func() {
			for _, pattern := range []string{r.config.CDIDir + "/*", r.config.RunDir + "/devices/*/*", r.config.RunDir + "/files/*"} {
				files, _ := filepath.Glob(pattern)
				for _, file := range files {
					must(t, os.RemoveAll(file))
				}
			}
		}
		lose()
		eventually(t, h.check)
		r.stop()
		lose()
		if h.check() == nil {
			t.Fatal("nothing was lost")
		}
		r.start()
		eventually(t, h.check)
	})
}

func TestModuleReload(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		first, second := r.hold(1), r.hold(2, 3)
		ids := r.host.Groups()
		must(t, r.host.UnloadModule())
		r.awaitAvailable()
		r.awaitReason(v1alpha1.NodeDegraded, "RepairPending")
		if _, err := first.see(); err == nil {
			t.Error("a container could start with no module")
		}
		must(t, r.host.LoadModule())
		eventually(t, first.check)
		eventually(t, second.check)
		if got := r.host.Groups(); fmt.Sprint(got) != fmt.Sprint(ids) {
			t.Errorf("groups = %v, want the same IDs as before: %v", got, ids)
		}
		r.awaitAvailable(upTo(8)...)
	})
}

func TestGroupDestroyedByAnAdministratorIsRebuilt(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(1, 2)
		must(t, r.host.DestroyGroup(1))
		eventually(t, h.check)
	})
}

func TestDamagedRecordIsRestoredFromItsCopy(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(1, 2)
		file := records(t, r.config.StateDir)[0]
		restored := func() error {
			if data, _ := os.ReadFile(file); !strings.Contains(string(data), r.address(2)) {
				return fmt.Errorf("the record is %q", data)
			}
			return h.check()
		}
		must(t, os.Truncate(file, 20))
		eventually(t, restored)
		r.stop()
		must(t, os.Remove(file))
		r.start()
		eventually(t, restored)
	})
}

func TestLostRecordIsHeldInDoubtAndThenRebuilt(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(string) error{
		"garbled": func(file string) error { return os.WriteFile(file, []byte("\x00\x00{"), 0o600) },
		"deleted": os.Remove,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, defaultServer, sim.CA22x8())
			api := r.tap()
			r.start()
			h, ended, intruder := r.hold(1, 2), r.claim(3), r.newHolder(2)
			r.prepare(ended)
			must(t, h.check())
			r.stop()
			must(t, r.Delete(t.Context(), ended))
			for _, file := range slices.Concat(records(t, r.config.StateDir), records(t, r.config.RunDir)) {
				must(t, lose(file))
			}

			// While the claims cannot be listed, nothing can settle the doubt.
			api.noClaimList.Store(true)
			r.restart()
			if message := r.awaitReason(v1alpha1.NodeDegraded, "RepairPending"); !strings.Contains(message, string(ended.UID)) {
				t.Errorf("message = %q", message)
			}
			r.awaitOffered(allBut(1, 2, 3)...)
			wantError(t, intruder.start(), "record was lost")
			must(t, h.check())
			r.hold(4)

			api.noClaimList.Store(false)
			r.awaitOffered(upTo(8)...)
			r.awaitReason(v1alpha1.NodeDegraded, "AsExpected")
			wantError(t, intruder.start(), "held by")
			must(t, h.check())
			r.hold(3)
		})
	}
}

func TestLostRecordOfALimitsPodIsRebuilt(t *testing.T) {
	r := pluginRig(t, sim.CA22x8())
	running, ended := r.hold(1, 2), r.hold(3)
	exit := running.run()
	r.stop()
	ended.end()
	must(t, errors.Join(os.RemoveAll(r.config.StateDir+"/ledger"), os.RemoveAll(r.config.RunDir+"/ledger")))
	r.restart()
	r.awaitStatus("the pod as the only holder", func(s v1alpha1.RBLNNodeStatus) bool {
		return len(s.Holders) == 1 && s.Holders[0].Name == running.pod && s.Free == 6
	})
	must(t, running.check())
	exit()
	running.end()
	r.awaitClean()
}

func TestContainerOutlivesTheLossOfAllState(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		h := r.hold(1, 2)
		exit := h.run()
		r.stop()
		must(t, os.RemoveAll(r.config.StateDir))
		r.clearRunDirs()
		r.restart()
		r.awaitStatus("a holder", func(s v1alpha1.RBLNNodeStatus) bool { return len(s.Holders) == 1 && s.Free == 6 })
		if err := r.newHolder(2).start(); err == nil {
			t.Error("another pod was given the running container's device")
		}
		if groups := r.host.Groups(); !slices.Equal(groups[1], r.addresses(1, 2)) {
			t.Errorf("groups = %v", groups)
		}
		exit()
	})
}

func TestAbandonedClaimIsReleased(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	busy, idle := r.claim(0), r.claim(1)
	devices := r.prepare(busy)
	sight, err := r.inject(devices)
	must(t, err)
	exit := r.runContainer(sight.groupNumber)
	r.prepare(idle)
	must(t, errors.Join(r.Delete(t.Context(), busy), r.Delete(t.Context(), idle)))
	r.awaitStatus("only the claim whose container runs", func(s v1alpha1.RBLNNodeStatus) bool { return len(s.Holders) == 1 && s.Holders[0].Name == busy.Name })
	r.wantExactly(devices, 0)
	exit()
	r.awaitClean()
}

func TestUnprepareWithNoAPIServerAndNoModule(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	api := r.tap()
	r.start()
	c := r.claim(0, 1)
	r.prepare(c)
	r.stop()
	api.cut.Store(true)
	must(t, r.host.UnloadModule())
	r.start()
	r.unprepare(c)
	r.unprepare(c)
	r.awaitClean()

	api.cut.Store(false)
	must(t, r.host.LoadModule())
	r.awaitOffered(upTo(8)...)
}

func TestLimitsPodRestartsAfterARebootWithNoAPIServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, defaultServer, sim.CA22x8())
	api := r.tap()
	r.setAPI(v1alpha1.APIDevicePlugin)
	r.start()
	h := r.hold(1, 2)
	r.stop()
	api.cut.Store(true)
	must(t, r.host.Reboot())
	r.clearRunDirs()
	r.startKubelet()
	r.start()
	r.awaitHealthy(resourceName, 1, 2)
	must(t, h.start())
	must(t, h.check())
}

func TestMissingNodeIsWaitedForBriefly(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.config.Timeouts = timeouts.Scaled(0.4) }, func(t *testing.T, r *rig) {
		h := r.newHolder(3)
		must(t, r.host.RemoveNode(r.address(3)))
		wantError(t, h.start(), r.deviceName(3), "/dev/rbln3")
		must(t, r.host.RestoreNode(r.address(3)))
		must(t, h.start())
		must(t, h.check())
	})
}

func TestDriverRootIsFollowed(t *testing.T) {
	t.Parallel()
	hardware := sim.CR13x4()
	hardware.Driver = sim.DriverContainer
	r := newRig(t, defaultServer, hardware)
	r.start()
	running := r.hold(0)
	marker := r.host.Root() + "/run/rbln/validations/.driver-ctr-ready"
	must(t, os.Remove(marker))
	r.awaitReason(v1alpha1.NodeReady, "DriverMissing")
	r.awaitOffered()
	next := r.newHolder(1)
	wantError(t, next.start(), "install the Rebellions driver")

	// The new root has another version of a library.
	dir := filepath.Join(r.host.Root(), sim.DriverRoot, sim.LibraryDir(hardware.Distro))
	library, err := os.ReadFile(dir + "/librbln-ml.so.1")
	must(t, err)
	must(t, errors.Join(os.WriteFile(dir+"/librbln-ml.so.1.9.9", library, 0o755), os.WriteFile(marker, nil, 0o644)))
	must(t, next.start())
	for _, h := range []*holder{next, running} {
		eventually(t, func() error {
			if s, err := h.see(); !slices.Contains(s.mounts, "/usr/local/lib/rbln/librbln-ml.so.1.9.9") {
				return fmt.Errorf("mounts = %v (%w)", s.mounts, err)
			}
			return h.check()
		})
	}
}

func TestUnreadableSMIIsReportedAndStopsNoHolder(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]sim.Mode{"garbage": sim.Garbage, "truncated": sim.Truncated, "oversized": sim.Oversized, "silent": sim.FailExitZero} {
		t.Run(name, func(t *testing.T) {
			r := readyRig(t, sim.CA22x8())
			running := r.hold(0)
			must(t, r.host.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: mode}}))
			wantError(t, r.newHolder(1).start(), "rbln-smi -g -j")
			r.awaitReason(v1alpha1.NodeReady, "SMIFailed")
			r.restart()
			r.awaitReason(v1alpha1.NodeDegraded, "RepairPending")
			if s := r.object().Status; s.NPUs != 8 || s.Healthy != 8 {
				t.Errorf("status = %+v, want all 8 NPUs", s)
			}
			must(t, running.check())
			must(t, r.host.SetFaults(sim.Faults{}))
			r.hold(2)
		})
	}
}
