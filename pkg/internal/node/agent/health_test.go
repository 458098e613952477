package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	healthpb "k8s.io/kubelet/pkg/apis/dra-health/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/tests/sim"
)

// failures are the ways in which one device stops working, each with its cure and its reason.
var failures = map[string]struct {
	cause, cure func(*sim.Host, string) error
	reason      string
}{
	"faulty": {
		func(h *sim.Host, a string) error { return h.SetStatus(a, sim.Fault) },
		func(h *sim.Host, a string) error { return h.SetStatus(a, sim.Ready) }, "fault",
	},
	"vanished":   {(*sim.Host).Remove, (*sim.Host).Return, "left the PCI bus"},
	"unreadable": {(*sim.Host).FailReads, (*sim.Host).RestoreReads, "cannot be read"},
	"hung":       {(*sim.Host).HangReads, (*sim.Host).RestoreReads, "does not answer"},
}

func TestFailedDeviceGoesAndComesBack(t *testing.T) {
	t.Parallel()
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			inBothAPIs(t, nil, func(t *testing.T, r *rig) {
				victim, bystander := r.hold(2, 3), r.hold(4)
				r.awaitStatus("two named holders", func(s v1alpha1.RBLNNodeStatus) bool {
					return len(s.Holders) == 2 && s.Holders[0].Name != "" && s.Holders[1].Name != ""
				})
				must(t, failure.cause(r.host, r.address(2)))
				r.awaitAvailable(allBut(2)...)
				r.awaitStatus("a dead device with its reason", func(s v1alpha1.RBLNNodeStatus) bool {
					return s.Healthy == 7 && strings.Contains(s.Devices[2].Reason, failure.reason) && s.Devices[2].DeadSince != nil
				})
				for _, object := range []string{r.name, victim.pod} {
					if message := r.awaitEvent(object, "NPUUnhealthy"); !strings.Contains(message, r.deviceName(2)) {
						t.Errorf("the event on %s says %q", object, message)
					}
				}
				must(t, bystander.check())
				r.hold(5)

				must(t, failure.cure(r.host, r.address(2)))
				r.awaitAvailable(upTo(8)...)
				r.awaitEvent(r.name, "NPURecovered")
				eventually(t, victim.check)
			})
		})
	}
}

func TestFaultOutlastsARestartAndItsHoldDown(t *testing.T) {
	inBothAPIs(t, func(r *rig) { r.config.HoldDown = time.Hour }, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		scheduled := r.newHolder(1)
		must(t, r.host.SetStatus(r.address(1), sim.Fault))
		wantError(t, scheduled.start(), r.deviceName(1), "fault")
		r.awaitAvailable(allBut(1)...)
		for _, status := range []sim.Status{sim.Fault, sim.Ready} {
			must(t, r.host.SetStatus(r.address(1), status))
			r.restart()
			r.awaitReason(v1alpha1.NodeReady, "Ready")
			if device := r.object().Status.Devices[1]; device.Healthy {
				t.Errorf("after a restart with the status %v: %+v", status, device)
			}
			r.awaitAvailable(allBut(1)...)
		}
	})
}

func TestFlappingCostsNoFurtherWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t, gatedServer, sim.CA22x8())
	r.config.HoldDown, r.config.ScanInterval = time.Hour, 5*time.Millisecond
	link := r.tap()
	r.start()
	r.awaitReason(v1alpha1.NodeReady, "Ready")
	before := link.writes.Load()
	for range 20 {
		for _, status := range []sim.Status{sim.Busy, sim.Fault, sim.Ready} {
			must(t, r.host.SetStatus(r.address(0), status))
			time.Sleep(30 * time.Millisecond) // the pace of the flapping
		}
	}
	r.awaitOffered(allBut(0)...)
	r.awaitReason(v1alpha1.NodeDegraded, "NPUUnhealthy")
	if writes := link.writes.Load() - before; writes > 5 {
		t.Errorf("60 changes of status cost %d writes; one each for the slice, the status and the event is enough", writes)
	}
}

type oneClass struct{}

func (oneClass) List() ([]*resourceapi.DeviceClass, error) {
	return []*resourceapi.DeviceClass{{}}, nil
}
func (oneClass) Get(string) (*resourceapi.DeviceClass, error) { return &resourceapi.DeviceClass{}, nil }

// schedulable asks the scheduler's own allocator whether the node can meet a claim for count devices.
func (r *rig) schedulable(count int64, features structured.Features) bool {
	r.t.Helper()
	slice := r.slices()[0]
	allocator, err := structured.NewAllocator(r.t.Context(), features, structured.AllocatedState{AllocatedDevices: sets.New[structured.DeviceID]()},
		oneClass{}, []*resourceapi.ResourceSlice{&slice}, cel.NewCache(1, cel.Features{}))
	must(r.t, err)
	wanted := &claim{}
	wanted.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "npu", Exactly: &resourceapi.ExactDeviceRequest{
		DeviceClassName: driverName, AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count,
	}}}
	results, err := allocator.Allocate(r.t.Context(), r.node(), []*claim{wanted})
	must(r.t, err)
	return len(results) > 0
}

func TestTheSchedulerCannotPickAFaultyDevice(t *testing.T) {
	t.Parallel()
	for how, test := range map[string]struct {
		server  *apiServer
		inSlice int
	}{"leaves the slice": {defaultServer, 3}, "is tainted": {gatedServer, 4}} {
		r := newRig(t, test.server, sim.CR13x4())
		features := structured.Features{DeviceTaints: test.server == gatedServer}
		r.start()
		if message := r.awaitReason(v1alpha1.NodeReady, "Ready"); !strings.Contains(message, how) || !r.schedulable(4, features) {
			t.Errorf("a healthy node where a faulty device %s says %q, or cannot meet a claim for 4", how, message)
		}
		must(t, r.host.SetStatus(r.address(0), sim.Fault))
		if slice := r.awaitOffered(1, 2, 3); len(slice.Spec.Devices) != test.inSlice || r.schedulable(4, features) || !r.schedulable(3, features) {
			t.Errorf("where a faulty device %s, the slice has %d devices, or the allocator does not find exactly 3", how, len(slice.Spec.Devices))
		}
	}
}

func TestKubeletIsToldTheHealthOfClaimedDevices(t *testing.T) {
	r := readyRig(t, sim.CR13x4())
	must(t, r.callDRA(func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := healthpb.NewDRAResourceHealthClient(conn).NodeWatchResources(ctx, &healthpb.NodeWatchResourcesRequest{})
		must(t, err)
		for _, want := range []healthpb.HealthStatus{healthpb.HealthStatus_HEALTHY, healthpb.HealthStatus_UNHEALTHY} {
			for {
				report, err := stream.Recv()
				must(t, err)
				if len(report.Devices) != 4 || report.Devices[1].Device.DeviceName != r.deviceName(1) || report.Devices[1].Device.PoolName != r.name {
					return fmt.Errorf("report = %v", report)
				}
				if report.Devices[1].Health == want && report.Devices[0].Health == healthpb.HealthStatus_HEALTHY {
					break
				}
			}
			must(t, r.host.SetStatus(r.address(1), sim.Fault))
		}
		return nil
	}))
}

func TestOutOfService(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		set := func(list string) {
			must(t, r.Patch(t.Context(), r.object(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"outOfService":%q}}`, list))))
		}
		running := r.hold(0, 1)
		must(t, r.host.ResetCalls())
		set(r.deviceName(0) + ", " + r.host.Spec().Chips[6].Serial + ", rbln7")
		r.awaitAvailable(allBut(0, 6)...)
		if message := r.awaitReason(v1alpha1.NodeDegraded, "InvalidAnnotation"); !strings.Contains(message, `"rbln7"`) {
			t.Errorf("message = %q", message)
		}
		if s := r.object().Status; s.Healthy != 8 || s.Free != 5 || !strings.Contains(s.Devices[6].Reason, "out of service") {
			t.Errorf("status = %+v", s)
		}
		must(t, running.start())
		must(t, running.check())
		if changes := r.groupChanges(); len(changes) > 0 {
			t.Errorf("the holder was disturbed by %v", changes)
		}
		set("")
		r.awaitAvailable(upTo(8)...)
	})
}

func TestDevicesAppearOneAtATime(t *testing.T) {
	inBothAPIs(t, func(r *rig) {
		r.config.HoldDown = time.Hour
		must(r.t, r.host.UnloadModule())
	}, func(t *testing.T, r *rig) {
		r.awaitReason(v1alpha1.NodeReady, "NoHealthyNPU")
		r.awaitAvailable()
		r.stop() // the simulator binds all at once, so undo that unseen
		must(t, r.host.LoadModule())
		for chip := range 8 {
			must(t, r.host.Unbind(r.address(chip)))
		}
		r.restart()
		for chip := range 8 {
			must(t, r.host.Bind(r.address(chip)))
			r.awaitAvailable(upTo(chip + 1)...)
		}
		r.hold(7)
	})
}

func TestNamesSurviveTheLossOfTheFirstDevice(t *testing.T) {
	inBothAPIs(t, nil, func(t *testing.T, r *rig) {
		r.awaitAvailable(upTo(8)...)
		r.stop()
		must(t, r.host.Remove(r.address(0)))
		must(t, r.host.UnloadModule())
		must(t, r.host.LoadModule()) // every rblnN has moved down by one
		r.restart()
		r.awaitAvailable(allBut(0)...)
		r.hold(1)
	})
}

func TestVanishedDeviceIsRememberedAcrossRestarts(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	r.hold(1)
	eventually(t, func() error { _, err := os.Stat(r.config.StateDir + "/devices.json"); return err })
	vanish := func() {
		must(t, errors.Join(r.host.Remove(r.address(1)), r.host.Remove(r.address(5))))
		r.restart()
	}
	r.stop()
	vanish()
	r.awaitStatus("both as dead, in their places", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.NPUs == 8 && s.Healthy == 6 && s.Devices[1].DeadSince != nil && s.Devices[7].Position == 7
	})

	// A card may be taken out while the node is off, but not from under its holder.
	r.stop()
	must(t, r.host.Reboot())
	r.clearRunDirs()
	vanish()
	r.awaitStatus("only the held one as dead", func(s v1alpha1.RBLNNodeStatus) bool {
		return s.NPUs == 7 && s.Devices[1].DeadSince != nil && s.Devices[6].Position == 7
	})
}
