package agent_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"rbln-npu-operator/pkg/internal/node/timeouts"
	"rbln-npu-operator/tests/sim"
)

func TestEveryDialectGroupsTheRightDevices(t *testing.T) {
	t.Parallel()
	for name, dialect := range map[string]sim.Dialect{
		"indexes":                {},
		"indexes as strings":     {Scalars: sim.ScalarsStrings, Unordered: true, StderrNoise: true},
		"global indexes":         {GlobalIndex: true, Scalars: sim.ScalarsNumbers},
		"addresses with numbers": {PCISelectors: true, Scalars: sim.ScalarsNumbers, Unordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := sim.CA25x8()
			hardware.SMI = dialect
			r := readyRig(t, hardware)
			// At once, so that each change renumbers the devices under the others.
			var claims []*claim
			for chip := range 16 {
				claims = append(claims, r.claim(chip, 31-chip))
			}
			results, errs := make([]prepared, 16), make([]error, 16)
			var all sync.WaitGroup
			for i := range claims {
				all.Go(func() { results[i], errs[i] = r.tryPrepare(claims[i]) })
			}
			all.Wait()
			for chip := range 16 {
				must(t, errs[chip])
				r.wantExactly(results[chip], chip, 31-chip)
			}
			if changes := r.groupChanges(); len(changes) != 16 {
				t.Errorf("16 claims took %d group changes: %v", len(changes), changes)
			}
			r.unprepare(claims...)
			r.awaitClean()
		})
	}
}

func TestGroupCommandsThatMisbehave(t *testing.T) {
	t.Parallel()
	chips := sim.CA22x8().Chips
	for name, test := range map[string]struct {
		faults sim.Faults
		// others is the number of other people's groups that must be left.
		others int
	}{
		"fails once":             {faults: sim.Faults{Create: sim.CommandFault{Mode: sim.Fail, Times: 1}}},
		"fails with exit 0":      {faults: sim.Faults{Create: sim.CommandFault{Mode: sim.FailExitZero, Times: 2}}},
		"fails after its effect": {faults: sim.Faults{Create: sim.CommandFault{Mode: sim.FailAfterEffect}}},
		"node lags":              {faults: sim.Faults{NodeLag: 100 * time.Millisecond}},
		"indexes shift after the read": {others: 1, faults: sim.Faults{
			BeforeCreate: []sim.AdminChange{{Create: 9, Members: []string{chips[0].Address}}},
		}},
		"the ID is taken after the read": {others: 1, faults: sim.Faults{
			BeforeCreate: []sim.AdminChange{{Create: 1, Members: []string{chips[7].Address}}},
		}},
		"leftovers are in the way": {others: 1, faults: sim.Faults{
			LeftoverGroups: map[int][]string{1: {chips[0].Address, chips[2].Address}, 2: {chips[3].Address}, 3: {chips[7].Address}},
			Destroy:        sim.CommandFault{Mode: sim.FailExitZero, Times: 1},
		}},
		"a leftover fits": {faults: sim.Faults{LeftoverGroups: map[int][]string{5: {chips[2].Address, chips[3].Address}}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, defaultServer, sim.CA22x8())
			r.config.Timeouts = timeouts.Scaled(6)
			r.start()
			must(t, r.host.SetFaults(test.faults))
			c := r.claim(2, 3)
			r.wantExactly(r.prepare(c), 2, 3)
			r.unprepare(c)
			if groups := r.host.Groups(); len(groups) != test.others {
				t.Errorf("groups afterwards = %v, want %d of other people's", groups, test.others)
			}
		})
	}
}

func TestNoGroupMeansNoPod(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	must(t, r.host.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Fail}}))
	c := r.claim(1)
	_, err := r.tryPrepare(c)
	wantError(t, err, "RSD group", r.deviceName(1), "rbln-smi group -c")
	r.awaitClean()

	must(t, r.host.SetFaults(sim.Faults{}))
	r.wantExactly(r.prepare(c), 1)
}

func TestUndestroyableGroupDoesNotKeepAPodTerminating(t *testing.T) {
	r := readyRig(t, sim.CA22x8())
	c := r.claim(1)
	r.prepare(c)
	must(t, r.host.SetFaults(sim.Faults{Destroy: sim.CommandFault{Mode: sim.Fail}}))
	r.unprepare(c)
	if !slices.Equal(r.host.Groups()[1], r.addresses(1)) {
		t.Fatalf("groups = %v; the fault should have kept group 1", r.host.Groups())
	}
	must(t, r.host.SetFaults(sim.Faults{}))
	r.awaitClean()
}
