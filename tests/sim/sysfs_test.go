package sim_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"rbln-npu-operator/tests/sim"
)

func TestRealServers(t *testing.T) {
	for _, tt := range []struct {
		product, id, memory, buses  string
		spec                        sim.Spec
		onNUMA0, chipsPerCard, path int
	}{
		{"RBLN-CA25", "0x1250", "16877879296", "05 06 07 08 0c 0d 0e 0f 46 47 48 49 4d 4e 4f 50 85 86 87 88 8c 8d 8e 8f c5 c6 c7 c8 cc cd ce cf", sim.CA25x8(), 16, 4, 6},
		{"RBLN-CA22", "0x1220", "16877879296", "03 04 63 64 83 84 e3 e4", sim.CA22x8(), 4, 1, 4},
		{"RBLN-CR13", "0x2130", "150323855360", "f3 f4 fd fe", sim.CR13x4(), 4, 1, 4},
	} {
		t.Run(tt.product, func(t *testing.T) {
			h := sim.NewHost(t, tt.spec)
			buses := strings.Fields(tt.buses)
			equal(t, "devices", len(h.Devices()), len(buses))
			cards, uuids := map[string]string{}, map[string]bool{}
			for i, bus := range buses {
				address, name := "0000:"+bus+":00.0", "rbln"+strconv.Itoa(i)
				pci, class := "sys/bus/pci/devices/"+address, "sys/class/rebellions/"+name
				for path, want := range map[string]string{
					pci + "/vendor": "0x1eff", pci + "/device": tt.id, pci + "/class": "0x120000",
					pci + "/numa_node": strconv.Itoa(i / tt.onNUMA0), class + "/status": "0",
					class + "/card_name": tt.product, class + "/dram_total": tt.memory, class + "/pci_addr": address,
					class + "/dev": nodeNumber(t, h, "dev/"+name).String(), class + "/dram_used": "0",
				} {
					equal(t, path, read(t, h, path), want)
				}
				equal(t, "device link", resolve(t, h, class+"/device"), resolve(t, h, pci))
				equal(t, "driver link", resolve(t, h, pci+"/driver"), "/sys/bus/pci/drivers/rebellions")
				equal(t, "pools", strings.Fields(read(t, h, "sys/bus/pci/drivers/rebellions/"+address+"/pools"))[:4], []string{"poolinfo", "-", "0.1", name})

				path := strings.Split(resolve(t, h, pci), "/")[4:]
				equal(t, "path length", len(path), tt.path)
				serial := read(t, h, class+"/serial_id")
				equal(t, "serial length", len(serial), 16)
				if bridge, seen := cards[serial]; seen {
					equal(t, "the card's bridge", path[2], bridge)
				}
				cards[serial], uuids[read(t, h, class+"/unique_id")] = path[2], true
			}
			equal(t, "cards", len(cards), len(buses)/tt.chipsPerCard)
			equal(t, "uuids", len(uuids), len(buses))
			for _, node := range []string{"dev/rbln0", "dev/rsd0", "dev/rblnfs0"} {
				if _, err := os.Open(filepath.Join(h.Root(), node)); !errors.Is(err, syscall.ENXIO) {
					t.Errorf("open %s: %v, want ENXIO", node, err)
				}
			}
		})
	}
}

func TestCards(t *testing.T) {
	for id, want := range map[string]int{"1020": 70, "0x1250": 280, "2030": 70, "ABCD": 70} {
		spec := sim.Cards(id, 70)
		check(t, spec.Validate())
		equal(t, id+" chips", len(spec.Chips), want)
		serials := map[string]bool{}
		for _, c := range spec.Chips {
			serials[c.Serial] = true
		}
		equal(t, id+" cards", len(serials), 70)
	}
	equal(t, "unknown product", sim.Cards("abcd", 1).Chips[0].Product, sim.UnknownProduct)
	equal(t, "no cards", len(sim.NewHost(t, sim.Cards("1220", 0)).Devices()), 0)
}

func TestBadSpecsAreRefused(t *testing.T) {
	for want, edit := range map[string]func(*sim.Spec){
		"layout":        func(s *sim.Spec) { s.Layout = "acel" },
		"cardname":      func(s *sim.Spec) { s.OmitAttributes = []string{"cardname"} },
		"twice":         func(s *sim.Spec) { s.Chips[1] = s.Chips[0] },
		"PCI address":   func(s *sim.Spec) { s.Chips[0].Address = "03:00.0" },
		"device ID":     func(s *sim.Spec) { s.Chips[0].DeviceID = "CA22" },
		"driverVersion": func(s *sim.Spec) { s.DriverVersion = "" },
	} {
		spec := sim.CA22x8()
		edit(&spec)
		if _, err := sim.Install(t.TempDir(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want one naming %q", err, want)
		}
	}
}

func TestLayouts(t *testing.T) {
	for _, tt := range []struct {
		layout                         sim.Layout
		node                           string
		rebellions, accel, accelStatus bool
	}{
		{sim.LayoutRebellions, "/dev/rbln0", true, false, false},
		{sim.LayoutAccel, "/dev/accel/accel1", false, true, true},
		{sim.LayoutBoth, "/dev/accel/accel1", true, true, true},
		{sim.LayoutBareAccel, "/dev/rbln0", true, true, false},
	} {
		t.Run(string(tt.layout), func(t *testing.T) {
			h := newHost(t, func(s *sim.Spec) { s.Layout = tt.layout })
			d := h.Devices()[0]
			equal(t, "node", d.Node, tt.node)
			equal(t, "number", nodeNumber(t, h, d.Node), d.Number)
			equal(t, "rebellions entry", exists(h, "sys/class/rebellions/rbln0/status"), tt.rebellions)
			equal(t, "accel entry", exists(h, "sys/class/accel/accel1/dev"), tt.accel)
			equal(t, "accel attributes", exists(h, "sys/class/accel/accel1/status"), tt.accelStatus)
			if tt.accel {
				equal(t, "accel0's vendor", read(t, h, "sys/class/accel/accel0/device/vendor"), "0x1da3")
			}
			if tt.accelStatus {
				equal(t, "name", read(t, h, "sys/class/accel/accel1/name"), "rbln0")
				equal(t, "uevent", strings.Fields(read(t, h, "sys/class/accel/accel1/uevent"))[2], "DEVNAME=accel/accel1")
			}
		})
	}
}

func TestOlderDriver(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) {
		s.OmitAttributes, s.NoDeviceLink, s.NoPCIAddr = []string{"card_name"}, true, true
	})
	for name, want := range map[string]bool{"card_name": false, "device": false, "pci_addr": false, "status": true} {
		equal(t, name, exists(h, "sys/class/rebellions/rbln0/"+name), want)
	}
}

func TestStatus(t *testing.T) {
	six, five := newHost(t, nil), newHost(t, func(s *sim.Spec) { s.FiveStates = true })
	for status, want := range map[sim.Status]string{
		sim.Ready: `0 0 "normal"`, sim.Busy: `1 1 "in_reset"`, sim.Init: `3 2 "in_reset"`, sim.Fault: `4 3 "fault"`, sim.Finish: `5 4 "fault"`,
	} {
		check(t, errors.Join(six.SetStatus(npu0, status), five.SetStatus(npu0, status)))
		const path = "sys/class/rebellions/rbln0/status"
		equal(t, string(status), fmt.Sprintf("%s %s %s", read(t, six, path), read(t, five, path), query(t, six, "-j").Devices[0]["status"]), want)
	}
	check(t, six.SetStatus(npu0, sim.Probing))
	if five.SetStatus(npu0, sim.Probing) == nil {
		t.Error("a five-state driver accepted PROBING")
	}
}

func TestRemovalAndRebinding(t *testing.T) {
	h := newHost(t, nil)
	check(t, errors.Join(h.CreateGroup(1, npu0), h.CreateGroup(2, npu1, npu2), h.Remove(npu0), h.Unbind(npu1)))
	for path, want := range map[string]bool{
		"sys/bus/pci/devices/" + npu0: false, "sys/bus/pci/devices/" + npu1 + "/vendor": true,
		"sys/bus/pci/devices/" + npu1 + "/driver": false, "sys/class/rebellions/rbln1": false,
		"dev/rbln0": false, "dev/rbln1": false, "dev/rbln2": true, "dev/rsd1": false, "dev/rsd2": true,
	} {
		equal(t, path, exists(h, path), want)
	}
	equal(t, "groups", h.Groups(), groups{2: {npu2}})

	check(t, errors.Join(h.Bind(npu1), h.Return(npu0)))
	equal(t, "rbln0 after the rebind", read(t, h, "sys/class/rebellions/rbln0/pci_addr"), npu1)
	check(t, h.Rename(npu0, 0))
	equal(t, "rbln0 after the rename", read(t, h, "sys/class/rebellions/rbln0/pci_addr"), npu0)
	equal(t, "rbln1 after the rename", read(t, h, "sys/class/rebellions/rbln1/pci_addr"), npu1)
}

func TestNodeTrouble(t *testing.T) {
	h := newHost(t, nil)
	want := h.Devices()[0].Number
	check(t, h.StaleNode(npu0))
	equal(t, "dev", read(t, h, "sys/class/rebellions/rbln0/dev"), want.String())
	equal(t, "stale node matches", nodeNumber(t, h, "dev/rbln0") == want, false)
	check(t, h.RemoveNode(npu0))
	equal(t, "node exists", exists(h, "dev/rbln0"), false)
	check(t, h.RestoreNode(npu0))
	equal(t, "restored node", nodeNumber(t, h, "dev/rbln0"), want)
}

func TestReadTrouble(t *testing.T) {
	h := newHost(t, nil)
	status := filepath.Join(h.Root(), "sys/class/rebellions/rbln0/status")
	check(t, h.FailReads(npu0))
	if _, err := os.ReadFile(status); err == nil || errors.Is(err, os.ErrNotExist) {
		t.Errorf("read = %v, want a failure that does not look like an absent attribute", err)
	}

	check(t, h.HangReads(npu0))
	done := make(chan error, 1)
	go func() { _, err := os.ReadFile(status); done <- err }()
	equal(t, "another device", read(t, h, "sys/class/rebellions/rbln1/status"), "0")
	select {
	case err := <-done:
		t.Fatalf("the read did not hang: %v", err)
	case <-time.After(100 * time.Millisecond):
	}
	check(t, h.RestoreReads(npu0))
	check(t, <-done)
	equal(t, "status", read(t, h, "sys/class/rebellions/rbln0/status"), "0")
}

func TestModuleReload(t *testing.T) {
	h := newHost(t, nil)
	before := h.Devices()[0].Number
	check(t, errors.Join(h.CreateGroup(1, npu1), h.StartProcess(npu1, 4242)))
	equal(t, "refcnt", read(t, h, "sys/module/rebellions/refcnt"), "1")
	contexts := query(t, h, "-j").Contexts
	equal(t, "context", column(contexts, "pid")+column(contexts, "npu"), `"4242"0`)
	if h.UnloadModule() == nil {
		t.Fatal("unloaded a module that is in use")
	}

	check(t, errors.Join(h.StopProcess(4242), h.UnloadModule()))
	for _, path := range []string{"sys/module/rebellions", "sys/class/rebellions", "sys/bus/pci/drivers/rebellions", "dev/rbln0", "dev/rsd0", "dev/rsd1"} {
		equal(t, path, exists(h, path), false)
	}
	runner(executable).exits(t, h, "", 1)

	check(t, errors.Join(h.Remove(npu0), h.LoadModule()))
	runner(executable).exits(t, h, "", 0)
	equal(t, "groups", h.Groups(), groups{})
	equal(t, "rbln0", read(t, h, "sys/class/rebellions/rbln0/pci_addr"), npu1)
	equal(t, "same number", nodeNumber(t, h, "dev/rbln0") == before, false)
}

func TestReboot(t *testing.T) {
	h := newHost(t, nil)
	const bootID = "proc/sys/kernel/random/boot_id"
	before := read(t, h, bootID)
	check(t, errors.Join(h.CreateGroup(1, npu0), h.Rename(npu1, 20), h.HangReads(npu2), os.Mkdir(h.Root()+"/run/cdi", 0o755)))
	check(t, errors.Join(os.MkdirAll(h.Root()+"/sys/devices/system/cpu", 0o755), os.MkdirAll(h.Root()+"/sys/class/net/lo", 0o755)))
	check(t, h.Reboot())
	equal(t, "same boot ID", read(t, h, bootID) == before, false)
	equal(t, "groups", h.Groups(), groups{})
	equal(t, "status", read(t, h, "sys/class/rebellions/rbln2/status"), "0")
	for path, want := range map[string]bool{
		"run/cdi": false, "dev/rsd1": false, "dev/rbln20": false,
		"dev/rbln1": true, "sys/devices/system/cpu": true, "sys/class/net/lo": true,
	} {
		equal(t, path, exists(h, path), want)
	}
}

func TestOpenSharesTheMachine(t *testing.T) {
	h := newHost(t, func(s *sim.Spec) { s.SMI.PCISelectors, s.Distro = true, sim.RHEL })
	other, err := sim.Open(h.Root())
	check(t, err)
	check(t, other.CreateGroup(5, npu3))
	equal(t, "groups", h.Groups(), groups{5: {npu3}})

	want := sim.CA22x8()
	check(t, json.Unmarshal([]byte(`{"distro": "rhel", "smi": {"pciSelectors": true}}`), &want))
	equal(t, "spec", other.Spec(), want)
}
