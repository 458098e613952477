package preflight

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"rbln-npu-operator/pkg/internal/node/smi"
	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/tests/sim"
)

func captureOf(t *testing.T, s *NodeInfo) []byte {
	var data bytes.Buffer
	must(t, s.WriteCapture(&data))
	return data.Bytes()
}

// cardsOf gives each device the position of its card's first chip.
func cardsOf(devices []npu.Device) (cards []int) {
	for _, d := range devices {
		cards = append(cards, slices.IndexFunc(devices, func(other npu.Device) bool { return other.Card() == d.Card() }))
	}
	return cards
}

func TestRoundTrip(t *testing.T) {
	for name, vary := range map[string]func(*sim.Spec){
		"plain": func(*sim.Spec) {},
		"accel": func(s *sim.Spec) {
			s.Layout, s.SMI = sim.LayoutAccel, sim.Dialect{PCISelectors: true, Scalars: sim.ScalarsNumbers, GlobalIndex: true}
		},
		"both in a container": func(s *sim.Spec) { s.Layout, s.Driver, s.Distro = sim.LayoutBoth, sim.DriverContainer, sim.RHEL },
		"bare accel and VFs": func(s *sim.Spec) {
			*s = sim.Cards("2130", 5)
			s.Layout, s.Chips[4].VFs = sim.LayoutBareAccel, 4
		},
		"old driver": func(s *sim.Spec) {
			s.DriverVersion, s.NoDeviceLink, s.NoPCIAddr = "1.2.79-6d00b56-release", true, true
			s.OmitAttributes = []string{"status", "card_name", "unique_id", "serial_id", "fw_ver", "dram_total", "rsd_group"}
			s.SMI = sim.Dialect{Scalars: sim.ScalarsStrings, Unordered: true, StderrNoise: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			spec := sim.Cards("1250", 2)
			vary(&spec)
			h := newHost(t, spec)
			d := h.Devices()
			must(t, h.Rename(d[0].Address, 1), h.CreateGroup(4, d[1].Address, d[2].Address), h.StartProcess(d[2].Address, 9),
				h.CreateGroup(5, d[4].Address), h.StartProcess(d[1].Address, 10), h.StartProcess(d[4].Address, 11), h.SetStatus(d[3].Address, sim.Fault),
				write(h, "/sys/bus/pci/devices/"+d[0].Address+"/current_link_width", "8"))
			original := take(t, h)
			data := captureOf(t, original)
			for _, chip := range spec.Chips {
				for _, secret := range []string{strings.TrimLeft(chip.Serial, "0"), chip.UUID, "python3"} {
					if bytes.Contains(data, []byte(secret)) {
						t.Errorf("the capture has %s", secret)
					}
				}
			}

			replayed := sim.Replay(t, data)
			again := take(t, replayed)
			diff := cmp.Diff(original.snapshot.Devices, again.snapshot.Devices, cmpopts.IgnoreFields(npu.Device{}, "Serial", "UUID")) +
				cmp.Diff(cardsOf(original.snapshot.Devices), cardsOf(again.snapshot.Devices)) +
				cmp.Diff(original.grouped, again.grouped, cmpopts.IgnoreFields(smi.Device{}, "Serial", "UUID")) +
				cmp.Diff(h.Spec(), replayed.Spec(), cmpopts.IgnoreFields(sim.Spec{}, "Chips", "Foreign", "Recorded"))
			if diff != "" {
				t.Errorf("the replay differs:\n%s", diff)
			}
			if name != "old driver" {
				expectVerdicts(t, again.Report(), map[string]Verdict{"identifiers": Confirmed})
			}
		})
	}
}

func TestReplayKeepsAHungDevice(t *testing.T) {
	t.Parallel()
	h := newHost(t, sim.Cards("1220", 2))
	must(t, h.HangReads(second))
	replayed := sim.Replay(t, captureOf(t, take(t, h)))
	expectText(t, strings.Join(take(t, replayed).Report().Warnings, "\n"), "npu-0000-04-00-0 would not be offered: it does not answer")
}

func TestCaptureHidesIdentifiersWhereverTheyAre(t *testing.T) {
	h := newHost(t, sim.Cards("1220", 1))
	must(t, write(h, "/etc/hostname", "rack7.example.com\n"))
	s, chip := take(t, h), h.Spec().Chips[0]
	s.commands = []command{
		{Args: "-j", Stdout: `{"devices": [{"sid": 77001234, "hostname": "other-name"}, {"sid": "N/A"}], "contexts": [{"process": "secret-model"}, {"sid": "00005512`},
		{Args: "-g -j", Error: "rack7: secret-model has board " + strings.TrimLeft(chip.Serial, "0") + ", " + strings.ToUpper(chip.UUID)},
		{Args: "group --help", Stdout: "rack7: give a PCI address"},
		{Args: "--version", Stderr: "on rack7.example.com, 12345678-aaaa-bbbb-cccc-123456789012 " + strings.ReplaceAll(chip.UUID, "-", "")},
	}
	text := strings.ToLower(string(captureOf(t, s)))
	for _, secret := range []string{"77001234", "5512", "other-name", "secret-model", "rack7", "example.com", "aaaa", chip.UUID[24:], strings.TrimLeft(chip.Serial, "0")} {
		if strings.Contains(text, secret) {
			t.Errorf("the capture has %s", secret)
		}
	}
	expectText(t, text, "n/a", "has board 9000000001", "give a pci address")
}

// TestStoredCaptures runs the product against each server in testdata. What it must find there is
// taken from the recorded output of that server's own rbln-smi.
func TestStoredCaptures(t *testing.T) {
	names, err := filepath.Glob("testdata/*.json")
	if must(t, err); len(names) == 0 {
		t.Fatal("testdata has no capture")
	}
	for _, name := range names {
		t.Run(path.Base(name), func(t *testing.T) {
			data, err := os.ReadFile(name)
			var c capture
			if must(t, err, json.Unmarshal(data, &c)); c.Note == "" {
				t.Error(`say in "note" where the capture is from`)
			}
			client := smi.Client{Runner: &recorder{commands: c.Commands}}
			recorded, err := client.Groups(t.Context())
			dialect, dialectErr := client.Dialect(t.Context())
			must(t, err, dialectErr)

			h := sim.Replay(t, data)
			s := take(t, h)
			if r := s.Report(); !r.Servable || s.dialect != dialect || !cmp.Equal(recorded.Groups(), s.grouped.Groups()) {
				t.Errorf("blockers %q, dialect %v, groups %v; want dialect %v, groups %v", r.Blockers, s.dialect, r.Groups, dialect, recorded.Groups())
			}
			checkIdle := ""
			for _, fromSMI := range recorded.Devices {
				d, found := s.snapshot.Device(fromSMI.Address)
				if !found && slices.ContainsFunc(s.snapshot.Devices, func(vf npu.Device) bool { return vf.Parent == fromSMI.Address }) {
					continue
				}
				if d.Name != fromSMI.Name || d.Product() != fromSMI.CardName || d.Serial != fromSMI.Serial || d.Memory != fromSMI.Memory || (d.Problem == "") != (fromSMI.Status == "normal") {
					t.Errorf("the inventory has %+v, and the server said %+v", d, fromSMI)
				}
				if fromSMI.Group == 0 && d.Problem == "" && d.NeedsGroup() && len(s.holders.of[d.Address]) == 0 {
					checkIdle = d.Name
				}
			}
			if checkIdle != "" {
				must(t, s.Exercise(t.Context(), checkIdle, io.Discard))
			}
		})
	}
}

func TestReplayRefusesWhatItWouldMend(t *testing.T) {
	h := newHost(t, sim.Cards("1220", 2))
	spoil := func(args string) func(*NodeInfo) {
		return func(s *NodeInfo) {
			s.commands[slices.IndexFunc(s.commands, func(c command) bool { return c.Args == args })].Stdout = "?"
		}
	}
	for want, harm := range map[string]func(*NodeInfo){
		"-g -j does not":  spoil("-g -j"),
		"unknown dialect": spoil("group --help"),
		"has no entry":    func(s *NodeInfo) { s.sysfs.Entries = s.sysfs.Entries[1:] },
	} {
		s := take(t, h)
		harm(s)
		if _, err := sim.FromCapture(captureOf(t, s)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %q", err, want)
		}
	}
}

func TestReplayRefusesOtherFiles(t *testing.T) {
	for file, want := range map[string]string{
		`{"servable": true}`:                          "--capture",
		`{"kind": "rbln-node-capture", "version": 2}`: "version 2",
		`{"kind": "rbln-node-capture"`:                "must be all",
	} {
		if _, err := sim.FromCapture([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: error = %v, want %q", file, err, want)
		}
	}
}
