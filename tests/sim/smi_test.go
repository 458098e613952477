package sim_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"rbln-npu-operator/tests/sim"
)

func TestJSONAsCaptured(t *testing.T) {
	h := sim.NewHost(t, sim.Cards("1220", 1))
	chip := h.Spec().Chips[0]
	want := `{"KMD_version":"3.2.2","devices":[{"npu":0,"name":"RBLN-CA22","sid":"` + chip.Serial + `","uuid":"` + chip.UUID + `",` +
		`"device":"rbln0","status":"normal","fw_ver":"3.2.2","group_id":"0",` +
		`"pci":{"dev":"0x1220","bus_id":"0000:03:00.0","numa_node":"0","link_speed":"32.0GT/s","link_width":"16"},` +
		`"temperature":"31C","card_power":"18500000uW","pstate":"P14","memory":{"used":"0","total":"16877879296"},` +
		`"util":"0.0","board_info":"0005000c","location":5}],"contexts":[]}` + "\n"
	bothWays(t, func(t *testing.T, run runner) {
		check(t, h.ResetCalls())
		equal(t, "-g -j", run.exits(t, h, "-g -j", 0), result{Stdout: want})
		equal(t, "--json", run.exits(t, h, "--json", 0).Stdout, strings.Replace(want, `"group_id":"0",`, "", 1))
		equal(t, "--version", run.exits(t, h, "--version", 0).Stdout, "rbln-smi 3.2.2\n")
		run.exits(t, h, "--nonsense", 2)
		equal(t, "calls", h.Calls(), []string{"-g -j", "--json", "--version", "--nonsense"})
		for _, line := range []string{"", "-g", "--topo"} {
			equal(t, line+" names the device", strings.Contains(run.exits(t, h, line, 0).Stdout, "rbln0"), true)
		}
		equal(t, "-L has the uuid", strings.Contains(run.exits(t, h, "-L", 0).Stdout, chip.UUID), true)
	})
}

func TestDialects(t *testing.T) {
	for _, tt := range []struct {
		dialect           sim.Dialect
		line, field, want string
	}{
		{sim.Dialect{}, "-j", "npu", `0 0 1`},
		{sim.Dialect{GlobalIndex: true}, "-j", "npu", `0 1 2`},
		{sim.Dialect{GlobalIndex: true}, "-g -j", "npu", `0 0 1`},
		{sim.Dialect{Unordered: true}, "-j", "device", `"rbln2" "rbln1" "rbln0"`},
		{sim.Dialect{Scalars: sim.ScalarsStrings}, "-j", "npu", `"0" "0" "1"`},
		{sim.Dialect{Scalars: sim.ScalarsNumbers}, "-g -j", "group_id", `7 0 0`},
	} {
		spec := sim.Cards("1220", 3)
		spec.SMI = tt.dialect
		h := sim.NewHost(t, spec)
		check(t, h.CreateGroup(7, npu0))
		equal(t, fmt.Sprintf("%+v: %s", tt.dialect, tt.field), column(query(t, h, tt.line).Devices, tt.field), tt.want)
	}

	h := newHost(t, func(s *sim.Spec) { s.SMI.StderrNoise, s.Chips[0].NUMA = true, -1 })
	r := runner(executable).exits(t, h, "-j", 0)
	if r.Stderr == "" || !json.Valid([]byte(r.Stdout)) || !strings.Contains(r.Stdout, `"numa_node":"N/A"`) {
		t.Errorf("want noise on stderr, and JSON with no NUMA node: %+v", r)
	}
}

func TestUnpacking(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.SMI.Unpacks = true })
	t.Setenv("TMPDIR", "/scratch")
	if r := runner(executable).exits(t, h, "-j", 255); !strings.Contains(r.Stderr, "/scratch") {
		t.Errorf("the error does not name the missing TMPDIR: %s", r.Stderr)
	}

	scratch := filepath.Join(h.Root(), "scratch")
	check(t, os.Mkdir(scratch, 0o700))
	equal(t, "the output", runner(executable).exits(t, h, "-j", 0), runner(inProcess).exits(t, h, "-j", 0))
	runner(executable).exits(t, h, "--no-such-flag", 2)
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("TMPDIR holds %v (error %v)", left, err)
	}
}

func TestSelectors(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		for _, pci := range []bool{false, true} {
			h := newHost(t, func(s *sim.Spec) { s.SMI.PCISelectors = pci })
			help := strings.Join(strings.Fields(strings.ToLower(run.exits(t, h, "group --help", 0).Stdout)), " ")
			equal(t, "help names addresses", strings.Contains(help, "pci address"), pci)
			equal(t, "help names indexes", strings.Contains(help, "attach npu ids"), !pci)
			right, wrong, exit := "1,2", npu1, 2
			if pci {
				right, wrong, exit = npu1+","+npu2, "1", 1
			}
			run.exits(t, h, "group -c 1 -a "+wrong, exit)
			run.exits(t, h, "group -c 1 -a "+right, 0)
			equal(t, "groups", h.Groups(), groups{1: {npu1, npu2}})
		}
	})
}

func TestGroups(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		run.exits(t, h, "group -c 1 -a 0,1", 0)
		run.exits(t, h, "group -c 63 -a 0", 0)
		want := groups{1: {npu0, npu1}, 63: {npu2}}
		equal(t, "groups, with group 0 renumbered", h.Groups(), want)
		equal(t, "rsd_group", strings.Split(read(t, h, "sys/class/rebellions/rsd/rsd_group"), "\n")[:5],
			[]string{"GROUP,NPU ID,DEVICE", "1,0,rbln0", "1,1,rbln1", "63,0,rbln2", "0,0,rbln3"})
		for _, refused := range []string{"-c 64 -a 0", "-c 0 -a 0", "-c 1 -a 0", "-c 2 -a 5", "-c 2 -a 0,0", "-d 0", "-d 2"} {
			run.exits(t, h, "group "+refused, 1)
		}
		for _, malformed := range []string{"", "-c 2", "-a 0", "-c 2,3 -a 0", "-c 2 -a 0 -d 1", "-d x"} {
			run.exits(t, h, "group "+malformed, 2)
		}
		equal(t, "groups after refusals", h.Groups(), want)

		old := nodeNumber(t, h, "dev/rsd1")
		id, ok := h.GroupOf(old)
		equal(t, "GroupOf", fmt.Sprint(id, ok), "1 true")
		run.exits(t, h, "group -d 1,63", 0)
		equal(t, "groups after the destroy", h.Groups(), groups{})
		equal(t, "node exists", exists(h, "dev/rsd1"), false)
		run.exits(t, h, "group -c 1 -a 0,1", 0)
		_, ok = h.GroupOf(old)
		equal(t, "the old node still names a group", ok, false)
	})
}

func TestDriverSwitches(t *testing.T) {
	spec := sim.Cards("1220", 2)
	spec.ReuseNumbers = true
	h, run := sim.NewHost(t, spec), runner(inProcess)
	check(t, h.SetFaults(sim.Faults{NoRenumbering: true, RefuseBusy: true,
		HideEmptyGroupZero: true, MaxGroupID: 2, LeftoverGroups: groups{2: {npu0}}}))
	run.exits(t, h, "group -c 3 -a 1", 1)
	run.exits(t, h, "group -c 1 -a 1", 0)
	equal(t, "groups", h.Groups(), groups{1: {npu1}, 2: {npu0}})
	equal(t, "rsd0 exists", exists(h, "dev/rsd0"), false)

	old := nodeNumber(t, h, "dev/rsd1")
	run.exits(t, h, "group -d 1", 0)
	run.exits(t, h, "group -c 1 -a 1", 0)
	equal(t, "number", nodeNumber(t, h, "dev/rsd1"), old)

	check(t, h.StartProcess(npu1, 7))
	run.exits(t, h, "group -d 1", 1)

	chip := nodeNumber(t, h, "dev/rbln0")
	check(t, errors.Join(h.StopProcess(7), h.UnloadModule(), h.LoadModule()))
	equal(t, "number after a reload", nodeNumber(t, h, "dev/rbln0"), chip)
}

func TestCA02HasNoRSD(t *testing.T) {
	h := sim.NewHost(t, sim.Cards("1020", 1))
	runner(inProcess).exits(t, h, "group -c 1 -a 0", 1)
	equal(t, "rsd0 exists", exists(h, "dev/rsd0"), false)
}

func TestAdministratorWinsTheRace(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		check(t, h.SetFaults(sim.Faults{BeforeCreate: []sim.AdminChange{{Create: 9, Members: []string{npu0}}}}))
		equal(t, "index of rbln1", string(query(t, h, "-g -j").Devices[1]["npu"]), "1")
		run.exits(t, h, "group -c 1 -a 1", 0)
		equal(t, "groups", h.Groups(), groups{9: {npu0}, 1: {npu2}})
	})
}

func TestCommandFaults(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		for _, tt := range []struct {
			mode         sim.Mode
			exit, effect int
		}{{sim.Fail, 1, 0}, {sim.FailExitZero, 0, 0}, {sim.FailAfterEffect, 1, 1}, {sim.Hang, 1, 0}, {sim.HangAfterEffect, 1, 1}} {
			fault := sim.CommandFault{Mode: tt.mode, HangFor: time.Millisecond}
			check(t, h.SetFaults(sim.Faults{Create: fault, Destroy: fault}))
			run.exits(t, h, "group -c 1 -a 0", tt.exit)
			equal(t, string(tt.mode)+": groups made", len(h.Groups()), tt.effect)
			if tt.effect == 0 {
				check(t, h.CreateGroup(1, npu0))
			}
			run.exits(t, h, "group -d 1", tt.exit)
			equal(t, string(tt.mode)+": groups left", len(h.Groups()), 1-tt.effect)
			check(t, h.Reboot())
		}

		check(t, h.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.Fail, Times: 2, Device: npu0}}))
		run.exits(t, h, "group -c 1 -a 0", 1)
		run.exits(t, h, "group -c 2 -a 1", 0)
		run.exits(t, h, "group -c 1 -a 0", 1)
		run.exits(t, h, "group -c 1 -a 0", 0)
	})
}

func TestHangEndsWithKillOrNewFaults(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		check(t, h.SetFaults(sim.Faults{Create: sim.CommandFault{Mode: sim.HangAfterEffect}}))
		ctx, kill := context.WithCancel(t.Context())
		defer kill()
		exits := make(chan int, 2)
		go func() { exits <- run(ctx, h, "group -c 1 -a 0").Exit }()
		go func() { exits <- run(t.Context(), h, "group -c 2 -a 0").Exit }()
		eventually(t, "both took effect", func() bool { return len(h.Groups()) == 2 })
		run.exits(t, h, "-j", 0)
		kill()
		equal(t, "exit when killed", <-exits, -1)
		check(t, h.SetFaults(sim.Faults{}))
		equal(t, "exit when released", <-exits, 1)
	})
}

func TestBadQueryOutput(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		for _, mode := range []sim.Mode{sim.Garbage, sim.Truncated, sim.FailExitZero, sim.Oversized} {
			check(t, h.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: mode, Times: 1}}))
			if out := run.exits(t, h, "-j", 0).Stdout; mode == sim.Oversized {
				equal(t, "over 64 MiB", len(out) > 64<<20, true)
			} else {
				equal(t, string(mode)+" is JSON", json.Valid([]byte(out)), false)
			}
			equal(t, "devices afterwards", len(query(t, h, "-j").Devices), 8)
		}
	})
}

func TestSlowGroupsAndLaggingNodes(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		h := newHost(t, nil)
		const delay, lag = 30 * time.Millisecond, 100 * time.Millisecond
		check(t, h.SetFaults(sim.Faults{GroupDelay: delay, NodeLag: lag}))
		start := time.Now()
		run.exits(t, h, "group -c 1 -a 0", 0)
		equal(t, "the command was slow", time.Since(start) >= delay, true)
		// Only the file is watched: the node must come without another call.
		eventually(t, "the node appears", func() bool { return exists(h, "dev/rsd1") })
		equal(t, "the node lagged", time.Since(start) >= delay+lag, true)
	})
}

func TestConcurrentCreates(t *testing.T) {
	h := newHost(t, nil)
	var wg sync.WaitGroup
	for i := range 16 {
		run := []runner{executable, inProcess}[i%2]
		wg.Go(func() { run(t.Context(), h, fmt.Sprintf("group -c %d -a 0", i+1)) })
	}
	wg.Wait()
	equal(t, "groups", len(h.Groups()), 8)
	equal(t, "calls", len(h.Calls()), 16)
}

func TestKilledCommandsLeaveNodesMatchingGroups(t *testing.T) {
	h := newHost(t, nil)
	for i := range 200 {
		line := "group -c 1 -a 0"
		if len(h.Groups()) > 0 {
			line = "group -d 1"
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*25*time.Microsecond)
		executable(ctx, h, line)
		cancel()
		grouped := len(h.Groups()) > 0
		equal(t, "node exists", exists(h, "dev/rsd1"), grouped)
	}
}

func BenchmarkQuery(b *testing.B) {
	h := sim.NewHost(b, sim.CA25x8())
	for name, run := range map[string]runner{"executable": executable, "in process": inProcess} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if r := run(b.Context(), h, "-g -j"); r.Exit != 0 {
					b.Fatal(r.Stderr)
				}
			}
		})
	}
}
