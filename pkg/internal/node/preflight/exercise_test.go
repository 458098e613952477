package preflight

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/pkg/internal/node/rsd"
	"rbln-npu-operator/tests/sim"
)

func changes(h *sim.Host) []string {
	return slices.DeleteFunc(h.Calls(), func(call string) bool {
		return !strings.HasPrefix(call, "group -c") && !strings.HasPrefix(call, "group -d")
	})
}

// lockedHost has the file of the vendor's lock, which an exercise would leave.
func lockedHost(t *testing.T, spec sim.Spec) *sim.Host {
	h := newHost(t, spec)
	must(t, write(h, rsd.VendorLock, ""))
	return h
}

func TestExercise(t *testing.T) {
	once := func(mode sim.Mode) sim.CommandFault { return sim.CommandFault{Mode: mode, Times: 1} }
	for name, test := range map[string]struct {
		device    string
		byAddress bool
		faults    sim.Faults
		calls     []string
		facts     map[string]Verdict
		err       string
	}{
		"by index":   {device: "rbln2", faults: sim.Faults{NodeLag: 50 * time.Millisecond}, calls: []string{"group -c 63 -a 1", "group -d 63"}, facts: map[string]Verdict{"group-id-limit": Confirmed, "group-timing": Observed}},
		"by address": {device: " NPU-0000-05-00-0", byAddress: true, calls: []string{"group -c 63 -a " + third, "group -d 63"}},
		"low limit":  {device: third, faults: sim.Faults{MaxGroupID: 15}, calls: []string{"group -c 63 -a 1", "group -c 2 -a 1", "group -d 2"}, facts: map[string]Verdict{"group-id-limit": Observed}},
		"false exit codes": {device: third, faults: sim.Faults{Create: once(sim.FailAfterEffect), Destroy: once(sim.FailExitZero)},
			calls: []string{"group -c 63 -a 1", "group -d 63", "group -d 63"}, facts: map[string]Verdict{"group-exit-zero": Confirmed}},
		"never made": {device: third, faults: sim.Faults{Create: sim.CommandFault{Mode: sim.Fail}}, calls: []string{"group -c 63 -a 1", "group -c 2 -a 1"}, err: "was not made"},
	} {
		t.Run(name, func(t *testing.T) {
			spec := sim.Cards("1220", 4)
			spec.SMI.PCISelectors = test.byAddress
			h := lockedHost(t, spec)
			must(t, h.CreateGroup(1, first), h.SetFaults(test.faults))
			before, s := files(t, h), take(t, h)
			if err := s.Exercise(t.Context(), test.device, io.Discard); (err == nil) != (test.err == "") || err != nil && !strings.Contains(err.Error(), test.err) {
				t.Errorf("error = %v, want %q", err, test.err)
			}
			if diff := cmp.Diff(test.calls, changes(h)) + cmp.Diff(before, files(t, h)); diff != "" {
				t.Error(diff)
			}
			expectVerdicts(t, s.Report(), test.facts)
		})
	}
}

func TestExerciseRefuses(t *testing.T) {
	h := newHost(t, sim.Cards("1220", 8))
	d := h.Devices()
	kubelet := serve(t, h, limitsPod("serve", "rbln1"), claimPod("train", "rbln2"))
	must(t, h.CreateGroup(1, d[0].Address), h.StartProcess(d[3].Address, 9), openNode(h, "8", "/dev/rbln4"), h.SetStatus(d[5].Address, sim.Fault))
	s := take(t, h)
	refuses := func(ctx context.Context, device, want string) {
		t.Helper()
		if err := s.Exercise(ctx, device, io.Discard); err == nil || !strings.Contains(err.Error(), want) || len(changes(h)) > 0 {
			t.Errorf("%s: error = %v, want %q; changes: %q", device, err, want, changes(h))
		}
	}
	for device, want := range map[string]string{
		"rbln0": "in RSD group 1", "rbln1": "pod team/serve", "rbln2": "pod team/train", "rbln3": "process 9", "rbln4": "process 8",
		"rbln5": "fault", "rbln9": "has no device",
	} {
		refuses(t.Context(), device, want)
	}

	kubelet.give(limitsPod("odd", "chip-1"))
	refuses(t.Context(), "rbln7", "cannot tell whether it is idle")
	kubelet.give()

	lock, err := os.Create(h.Root() + rsd.VendorLock)
	must(t, err, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	defer lock.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	refuses(ctx, "rbln7", "another program on the node holds")
}

func TestExerciseIsDisturbed(t *testing.T) {
	// disturb runs once the group exists. Its node lags, so the exercise is still under way.
	run := func(t *testing.T, h *sim.Host, disturb func()) error {
		must(t, h.SetFaults(sim.Faults{NodeLag: 4 * time.Second}))
		s := take(t, h)
		ctx, interrupt := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- s.Exercise(ctx, third, io.Discard) }()
		_ = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return len(h.Groups()) > 0, nil })
		disturb()
		interrupt()
		return <-done
	}
	t.Run("signal", func(t *testing.T) {
		h := lockedHost(t, sim.Cards("1220", 4))
		before := files(t, h)
		if err := run(t, h, func() {}); err == nil || !strings.Contains(err.Error(), "interrupted") {
			t.Errorf("error = %v", err)
		}
		if diff := cmp.Diff(before, files(t, h)); diff != "" {
			t.Errorf("left behind:\n%s", diff)
		}
	})
	for name, disturb := range map[string]func(*sim.Host, *daemons){
		"pod":            func(_ *sim.Host, kubelet *daemons) { kubelet.give(limitsPod("late", "rbln2")) },
		"unknown holder": func(_ *sim.Host, kubelet *daemons) { kubelet.give(limitsPod("late", "chip-2")) },
		"process":        func(h *sim.Host, _ *daemons) { must(t, openNode(h, "8", "/dev/rbln2")) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, sim.Cards("1220", 4))
			kubelet := serve(t, h)
			if err := run(t, h, func() { disturb(h, kubelet) }); err == nil || len(h.Groups()) != 1 {
				t.Errorf("the group was taken away: error = %v, groups = %v", err, h.Groups())
			}
		})
	}
	t.Run("low ID is taken", func(t *testing.T) {
		h := newHost(t, sim.Cards("1220", 4))
		must(t, h.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.FailExitZero}, BeforeCreate: []sim.AdminChange{{}, {Create: 1, Members: []string{fourth}}}}))
		if err := take(t, h).Exercise(t.Context(), third, io.Discard); err == nil || !slices.Equal(h.Groups()[1], []string{fourth}) {
			t.Errorf("another's group was taken away: error = %v, groups = %v", err, h.Groups())
		}
	})
	for name, admin := range map[string]sim.AdminChange{"index shifts": {Create: 1, Members: []string{first}}, "ID is taken": {Create: 63, Members: []string{fourth}}} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, sim.Cards("1220", 4))
			must(t, h.SetFaults(sim.Faults{BeforeCreate: []sim.AdminChange{admin}}))
			err := take(t, h).Exercise(t.Context(), third, io.Discard)
			if diff := cmp.Diff(map[int][]string{admin.Create: admin.Members}, h.Groups()); err == nil || diff != "" {
				t.Errorf("error = %v; only the administrator's group must stay:\n%s", err, diff)
			}
		})
	}
}
