package preflight_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/preflight"
	"rbln-npu-operator/tests/sim"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func look(t *testing.T, machine *sim.Host) (survey *preflight.Survey, report string) {
	t.Helper()
	survey, err := preflight.Look(t.Context(), host.Root(machine.Root()), "/var/lib/kubelet/pod-resources")
	must(t, err)
	var out strings.Builder
	must(t, survey.Print(&out))
	return survey, regexp.MustCompile(` +`).ReplaceAllString(out.String(), " ")
}

func capture(t *testing.T, machine *sim.Host) string {
	t.Helper()
	survey, _ := look(t, machine)
	data, err := survey.Capture()
	must(t, err)
	return string(data)
}

// files lists the host's files with their times, apart from the simulator's own.
func files(t *testing.T, machine *sim.Host) (all []string) {
	must(t, filepath.WalkDir(machine.Root(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == ".npu-sim" {
			return fs.SkipDir
		}
		info, err := entry.Info()
		all = append(all, fmt.Sprint(path, info.ModTime()))
		return err
	}))
	return all
}

func TestReportChangesNothing(t *testing.T) {
	machine := sim.NewHost(t, sim.Cards("1250", 1))
	chips := machine.Spec().Chips
	must(t, machine.CreateGroup(3, chips[0].Address, chips[1].Address))
	must(t, machine.CreateGroup(4, chips[2].Address))
	must(t, machine.StartProcess(chips[1].Address, 4242))
	must(t, machine.SetStatus(chips[3].Address, sim.Fault))
	before := files(t, machine)
	survey, report := look(t, machine)
	_, err := survey.Capture()
	must(t, err)
	must(t, survey.Err())
	for _, want := range []string{
		"npu-0000-06-00-0 rbln1 RBLN-CA25 " + chips[1].Serial + " 0 1 3 ok process 4242",
		"Group 3 (npu-0000-05-00-0, npu-0000-06-00-0) would stay", "Group 4 (npu-0000-07-00-0) is idle", "librbln-ml.so", "block4 0",
		"confirmed An RBLN-CA25 card has 4 chips", "confirmed -g -j counts npu from 0", "refuted rbln-smi group takes PCI addresses",
		"unknown /dev/rsd0 exists while", "The kubelet does not answer",
	} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is missing from:\n%s", want, report)
		}
	}
	if diff := cmp.Diff(before, files(t, machine)); diff != "" {
		t.Errorf("files (-before +after):\n%s", diff)
	}
	if calls := slices.Compact(slices.Sorted(slices.Values(machine.Calls()))); !slices.Equal(calls, []string{"-g -j", "-j", "group --help"}) {
		t.Errorf("it ran rbln-smi with %q", calls)
	}
}

func TestObstaclesAreNamed(t *testing.T) {
	bare := sim.CR13x4()
	bare.Driver = sim.DriverNone
	broken := sim.NewHost(t, sim.CR13x4())
	must(t, broken.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: sim.Garbage}}))
	for want, machine := range map[string]*sim.Host{"install the Rebellions driver": sim.NewHost(t, bare), "cannot parse": broken} {
		survey, report := look(t, machine)
		if err := survey.Err(); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(report, "npu-0000-f3-00-0") {
			t.Errorf("got %v, want %q, and the devices in:\n%s", err, want, report)
		}
		if err := survey.Exercise(t.Context(), "rbln0", t.Output()); err == nil || !strings.Contains(err.Error(), "no group was made") {
			t.Errorf("an exercise on such a node gives %v", err)
		}
	}
}

func TestCaptureReplays(t *testing.T) {
	for name, change := range map[string]func(*sim.Spec){
		"plain": func(*sim.Spec) {},
		"accel": func(s *sim.Spec) {
			s.Layout, s.SMI = sim.LayoutAccel, sim.Dialect{PCISelectors: true, Scalars: sim.ScalarsNumbers}
		},
		"bare accel": func(s *sim.Spec) { s.Layout, s.SMI.Scalars = sim.LayoutBareAccel, sim.ScalarsStrings },
		"old": func(s *sim.Spec) {
			s.NoDeviceLink, s.OmitAttributes = true, []string{"serial_id", "unique_id", "status"}
		},
	} {
		spec := sim.Cards("1250", 2)
		change(&spec)
		first := capture(t, sim.NewHost(t, spec))
		for _, chip := range spec.Chips {
			if strings.Contains(first, chip.Serial) || strings.Contains(first, chip.UUID) {
				t.Errorf("%s: the capture has the serial or UUID of %s", name, chip.Address)
			}
		}
		replayed, err := sim.FromCapture([]byte(first))
		must(t, err)
		if c := replayed.Chips; c[0].Serial != c[3].Serial || c[3].Serial == c[4].Serial {
			t.Errorf("%s: the serials no longer tell the cards apart", name)
		}
		location := regexp.MustCompile(`"location\\": ?\d`) // the replay does not keep it
		if diff := cmp.Diff(location.ReplaceAllString(first, ""), location.ReplaceAllString(capture(t, sim.NewHost(t, replayed)), "")); diff != "" {
			t.Errorf("%s: the replay's capture differs:\n%s", name, diff)
		}
	}
}

func TestCapturedServersCanBeServed(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.json")
	if len(paths) == 0 {
		t.Fatal("there is no capture")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		spec, err := sim.FromCapture(data)
		must(t, err)
		survey, _ := look(t, sim.NewHost(t, spec))
		must(t, survey.Err())
		must(t, survey.Exercise(t.Context(), spec.Chips[0].Address, t.Output()))
	}
}

func TestExercise(t *testing.T) {
	machine := sim.NewHost(t, sim.CA22x8())
	chips := machine.Spec().Chips
	must(t, machine.CreateGroup(1, chips[0].Address))
	must(t, machine.StartProcess(chips[3].Address, 4242))
	survey, _ := look(t, machine)
	for name, want := range map[string]string{"rbln0": "is in group 1", chips[3].Address: "in use by process 4242", "rbln9": "no NPU is called", "": "no NPU is called"} {
		if err := survey.Exercise(t.Context(), name, t.Output()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", name, err, want)
		}
	}
	var out strings.Builder
	must(t, survey.Exercise(t.Context(), " RBLN5\r", &out))
	changes := slices.DeleteFunc(machine.Calls(), func(call string) bool { return !strings.HasPrefix(call, "group -") || call == "group --help" })
	if !slices.Equal(changes, []string{"group -c 2 -a 4", "group -d 2"}) || len(machine.Groups()) != 1 || !strings.Contains(out.String(), "went from 4 to 0") {
		t.Errorf("it ran %q, left %v and said:\n%s", changes, machine.Groups(), &out)
	}
}
